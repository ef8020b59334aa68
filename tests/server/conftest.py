import pytest
from support.models import SMOLLM2
from support.server import serving
from support.thinkers import coder, thinker


@pytest.fixture(scope="session")
def server(tiny_folder):
    with serving(tiny_folder) as running:
        yield running


@pytest.fixture(scope="session")
def roomy(tiny_folder):
    """Its context is too long to fill, so a text runs until something stops it."""
    with serving(tiny_folder, "-c", 131072, "--max-queue", 3) as running:
        yield running


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    parent = tmp_path_factory.mktemp("thinkers")
    names = "talker", "caller", "filler", "agent", "patcher"
    return {name: thinker(parent, name) for name in names} | {"coder": coder(parent)}


@pytest.fixture(scope="session")
def thinkers(folders):
    """Serves the scripted models under their names."""
    with serving(*folders.values()) as running:
        yield running


@pytest.fixture(scope="session")
def real():
    with serving(SMOLLM2) as running:
        yield running
