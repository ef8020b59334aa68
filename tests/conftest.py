import signal

import pytest
from support.models import SMOLLM2, TINY_LLAMA, random_checkpoint
from support.stores import isolate, local_hub

import framework
from framework.generation.costs import PassCosts

# A shell starts background jobs with Ctrl-C ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random LLaMA checkpoint whose tokens are bytes."""
    folder = tmp_path_factory.mktemp("tiny")
    random_checkpoint(folder, TINY_LLAMA)
    return folder


@pytest.fixture
def tiny(tiny_folder):
    with framework.load(tiny_folder) as model:
        yield model


@pytest.fixture(scope="session")
def smollm2():
    with framework.load(SMOLLM2) as model:
        yield model


@pytest.fixture(scope="session")
def tiny_gguf(tiny_folder, tmp_path_factory):
    return framework.convert(tiny_folder, tmp_path_factory.mktemp("gguf") / "tiny.gguf")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Where all the stores of models are, empty."""
    return isolate(monkeypatch, tmp_path / "home")


@pytest.fixture
def hub(home, monkeypatch):
    with local_hub(monkeypatch) as running:
        yield running


@pytest.fixture(autouse=True, scope="session")
def steady_costs():
    """Speculation follows the clock, and the passes that a test counts must not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PassCosts, "record", lambda *_: None)
        patch.setattr(PassCosts, "needs_reference", lambda *_: False)
        patch.setattr(PassCosts, "revised", lambda _, cost, seconds: cost)
        yield
