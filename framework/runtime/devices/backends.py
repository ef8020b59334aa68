"""The user's folder of backends: modules that add kinds of device to the installed ggml."""

import functools
import logging
import os
from pathlib import Path

from framework.errors import NotFoundError
from framework.native import library
from framework.native.bindings import native

# The name of each in ggml's build, where an option GGML_<NAME> turns it on.
BACKENDS = ("cann", "cuda", "hip", "metal", "musa", "opencl", "rpc", "sycl", "vulkan")

logger = logging.getLogger(__name__)


def folder() -> Path:
    """A backend fits only the ggml that it was built for, so each version has its own."""
    if chosen := os.environ.get("FRAMEWORK_BACKENDS"):
        return Path(chosen).absolute() / native.ggml_version()
    # A relative XDG_DATA_HOME is invalid, and would let the current directory supply code.
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    if not data.is_absolute():
        data = Path("/", os.path.expanduser("~"), ".local/share")  # noqa: PTH111, which raises without a home
    return data / "framework/backends" / native.ggml_version()


def path_of(name: str) -> Path:
    return folder() / f"libggml-{name}.so"


def installed() -> list[str]:
    try:
        files = {each.name for each in folder().iterdir()}
    except OSError:
        return []
    return [name for name in BACKENDS if path_of(name).name in files]


def remove(name: str) -> None:
    try:
        path_of(name).unlink()
    except OSError as error:
        raise NotFoundError(f"cannot remove {path_of(name)}: {error.strerror}") from None


@functools.cache
def load(path: Path) -> str | None:
    """Makes a backend's devices known to ggml, or says why it cannot."""
    try:
        library.open_library(path)  # ggml would bind it to another package's copy of itself
    except OSError as error:
        return str(error)
    if native.load_backend(str(path)):
        return None
    return " ".join(each.strip() for each in native.take_warnings()) or "this machine cannot run it"


def load_all(with_rpc: bool = False) -> None:
    for name in installed():
        if (with_rpc or name != "rpc") and (problem := load(path_of(name))):
            logger.warning("the %s backend does not load: %s", name, problem)
