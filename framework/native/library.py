"""Loads ggml, the runtime and extensions, in that order, even beside another package's ggml."""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from framework.errors import EngineError, PluginError
from framework.native.cpu import missing_features
from framework.system import mapped_files

_CORE = "framework._native"
_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"


def _origin(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None


def _stamp(module: str) -> str | None:
    """What the build wrote beside an extension: the runtime's ABI and ggml's version."""
    origin = _origin(module)
    stamp = origin and origin.with_name(module.rpartition(".")[2] + ".abi")
    return stamp.read_text() if stamp and stamp.is_file() else None


def runtime_folder() -> Path:
    """Holds the core's extension, `lib` and `include`; in an editable install, not with the sources."""
    core = _origin(_CORE)
    if core is None:
        raise EngineError(f"the sources in {Path(__file__).parents[2]} are not built; install them with pip")
    return core.parent


def extension_problem(module: str) -> str | None:
    """Why a plugin's extension cannot be used, found without loading it."""
    theirs, ours = _stamp(module), _stamp(_CORE)
    if ours is None:
        return "framework's own runtime is not built; install the package with pip"
    if theirs is None:
        return f"its extension {module} is not built; install the plugin again"
    if theirs != ours:
        return f"it was built for {theirs}, and this is {ours}; build it again from its source"
    return None


def open_library(path: Path) -> None:
    # Local and bound at once, so that our ggml and a later one leave each other alone. One that is already
    # visible to the whole process, as llama_cpp's is, would take our calls unless our own came first.
    mode = os.RTLD_LOCAL | os.RTLD_NOW
    if hasattr(ctypes.CDLL(None), "ggml_init"):
        mode |= getattr(os, "RTLD_DEEPBIND", 0)
    ctypes.CDLL(str(path), mode)


def _ggml_library(lib: Path) -> Path:
    """The system's ggml if the package was built against that, or else libggml-python's."""
    if (chosen := lib / "system-ggml.txt").exists():
        return Path(chosen.read_text())
    if missing := missing_features():
        raise EngineError(
            f"this CPU lacks {', '.join(missing)}, which the prebuilt ggml needs; "
            "build the package against a ggml compiled for it"
        )
    package = _origin("libggml")
    for library in package.parent.glob(f"lib*/libggml{_SUFFIX}") if package else ():
        return library
    raise ImportError("the package libggml-python is missing")


def _import(module: str) -> ModuleType:
    if origin := _origin(module):
        open_library(origin)
    return importlib.import_module(module)


@functools.cache
def load_runtime() -> None:
    lib = runtime_folder() / "lib"
    others = mapped_files("libggml-base")
    try:
        open_library(_ggml_library(lib))
        open_library(lib / f"libframework_runtime{_SUFFIX}")
        module = _import(_CORE)
        if not str(_stamp(_CORE)).endswith(f"ggml {module.ggml_version()}"):
            raise ImportError(f"it was built for {_stamp(_CORE)}, but got ggml {module.ggml_version()}")
    except (OSError, ImportError) as error:
        # The system's loader knows a library by its name, so an earlier namesake stands in for ours.
        clash = f"another ggml is already in this process ({', '.join(others)}), so use two processes"
        advice = clash if others else "install the package again"
        raise EngineError(f"cannot load the runtime: {error}; {advice}") from error


def load_model_code(extension: str) -> object:
    """The capsule that holds a plugin's forward function."""
    load_runtime()
    if problem := extension_problem(extension):
        raise PluginError(f"the plugin cannot run: {problem}")
    try:
        return _import(extension).forward
    except (OSError, ImportError, AttributeError) as error:
        raise PluginError(f"cannot load the extension {extension}: {error}") from error
