import os

import pytest
from support.builds import built_once
from support.cli import run_cli
from support.devices import DEVICE
from support.workers import running_worker

import framework
from framework.runtime.devices import backends


@pytest.fixture(scope="session")
def backends_folder(tmp_path_factory):
    """Holds the RPC backend. Name a folder in FRAMEWORK_BACKENDS to keep the build between runs."""

    def build(folder):
        done = run_cli("backends", "add", "rpc", env={**os.environ, "FRAMEWORK_BACKENDS": str(folder)})
        assert done.returncode == 0, done.stderr

    if not (named := os.environ.get("FRAMEWORK_BACKENDS")):
        return str(built_once(tmp_path_factory, "backends", build))
    if "rpc" not in backends.installed():
        build(named)
    return named


@pytest.fixture(scope="module")
def rpc_backend(backends_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMEWORK_BACKENDS", backends_folder)
        yield


@pytest.fixture(scope="module")
def workers(rpc_backend):
    """The addresses of two."""
    with running_worker() as first, running_worker() as second:
        yield [first.address, second.address]


@pytest.fixture(scope="module")
def shared_workers(workers, tiny_folder):
    """The same, with a model kept open, so that no test waits for a child process to start."""
    with framework.load(tiny_folder, rpc=workers):
        yield workers


@pytest.fixture(scope="module")
def on_devices(request):
    """The options of `load` for the devices under test."""
    return {"device": DEVICE} if DEVICE else {"rpc": request.getfixturevalue("shared_workers")}


@pytest.fixture
def on_one_device(on_devices):
    return {"device": "RPC0"} | on_devices


@pytest.fixture
def worker(rpc_backend):
    """One that a test may harm."""
    with running_worker() as process:
        yield process
