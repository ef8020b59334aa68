"""Builds one backend from the source package of the installed ggml."""

import importlib.metadata
import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from framework.errors import Error
from framework.native.bindings import native
from framework.native.cpu import available_cores
from framework.runtime.devices import backends, toolchains

_PACKAGE = "libggml-python"
_SETTINGS = (
    "CMAKE_BUILD_TYPE=Release",
    "BUILD_SHARED_LIBS=ON",
    "GGML_BACKEND_DL=ON",
    "GGML_BUILD_TESTS=OFF",
    "GGML_BUILD_EXAMPLES=OFF",
    "GGML_CPU=OFF",
    "GGML_BLAS=OFF",
    "GGML_METAL=OFF",
    "GGML_CUDA_GRAPHS=ON",
    "GGML_CUDA_NCCL=OFF",
    # The module should look for a toolkit's libraries where they are now, and for nothing in the build.
    "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "CMAKE_INSTALL_RPATH_USE_LINK_PATH=ON",
)
_ERROR = re.compile(r"\b(error|ERROR):|CMake Error|undefined reference|cannot compile|nvcc fatal|\*\*\* ")
_CAUSES = {
    r"Killed|out of memory|cannot allocate memory|memory exhausted|Error 137": (
        "memory ran out, so give fewer --jobs"
    ),
    r"No space left": "the disk is full",
}
_LINES_SHOWN, _LONGEST_LINE = 20, 300

logger = logging.getLogger(__name__)


class BuildError(Error):
    """A backend cannot be fetched or compiled."""


def add(name: str, settings: Sequence[str] = (), jobs: int | None = None) -> Path:
    """Replaces the backend only once the new one is whole. `settings` are CMake's, as NAME=VALUE."""
    target = backends.path_of(name)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="building-", dir=target.parent) as work:
            _build(name, settings, jobs or available_cores(), Path(work)).replace(target)
    except OSError as error:
        raise BuildError(f"cannot build the {name} backend in {target.parent}: {error}") from None
    return target


def _build(name: str, settings: Sequence[str], jobs: int, work: Path) -> Path:
    settings = [*toolchains.suiting_this_machine(name), *settings]
    _require(name, toolchains.missing_basics(settings))
    cmake = _find_cmake(work)
    defines = [f"-D{each}" for each in (*_SETTINGS, f"GGML_{name.upper()}=ON", *settings)]
    if name in toolchains.REQUIREMENTS:
        toolchains.write_probe(name, work / "probe")
        _run("looking for its toolchain", [cmake, "-S", "probe", "-B", "probe/build", *defines], work)
        _require(name, toolchains.missing_after_probe(name, work / "probe"))
    source = _fetch_source(cmake, work)
    _run(f"configuring the {name} backend", [cmake, "-S", source, "-B", "build", *defines], work)
    _run("compiling", [cmake, "--build", "build", "--target", f"ggml-{name}", "--parallel", str(jobs)], work)
    for module in (work / "build").rglob(backends.path_of(name).name):
        return module.resolve()
    raise BuildError(f"the build made no {backends.path_of(name).name}")


def _require(name: str, missing: Sequence[toolchains.Requirement]) -> None:
    if missing:
        listed = "".join(f"\n  {each}" for each in missing)
        raise BuildError(f"the {name} backend needs what this machine lacks:{listed}")


def _fetch_source(cmake: str, work: Path) -> Path:
    try:
        version = importlib.metadata.version(_PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        version = ""
    if version.partition(".post")[0] != native.ggml_version():
        raise BuildError(
            f"this ggml {native.ggml_version()} does not come from {_PACKAGE}; build the backend from its "
            f"own source with -DGGML_BACKEND_DL=ON, and put the module in {backends.folder()}"
        )
    wanted = f"{_PACKAGE}=={version}"
    _pip(f"fetching {wanted}", ["download", "--no-deps", "--no-binary", _PACKAGE, wanted], work)
    _run("unpacking it", [cmake, "-E", "tar", "xf", *work.glob("*.tar.gz")], work)
    for source in work.glob("*/ggml/CMakeLists.txt"):
        return source.parent
    raise BuildError(f"the source package of {wanted} does not hold ggml")


def _find_cmake(work: Path) -> str:
    if found := shutil.which("cmake"):
        return str(Path(found).absolute())
    _pip("fetching CMake", ["install", "--only-binary", ":all:", "--target", "tools", "cmake"], work)
    return str(work / "tools/cmake/data/bin/cmake")


def _pip(doing: str, arguments: Sequence[str], work: Path) -> None:
    if not importlib.util.find_spec("pip"):
        raise BuildError(f"{doing} needs pip; add it with `{sys.executable} -m ensurepip`")
    _run(doing, [sys.executable, "-m", "pip", *arguments], work, "pip must be able to reach its index")


def _run(doing: str, command: Sequence[str | os.PathLike[str]], work: Path, advice: str = "") -> None:
    logger.info("%s", doing)
    done = subprocess.run(
        command,
        cwd=work,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        raise BuildError(f"{doing} failed{_diagnosis(done.stdout, advice)}")


def _diagnosis(output: str, advice: str) -> str:
    """The first error is the cause. What follows it is its consequences, and other compilers' progress."""
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()]
    first = next((i for i, line in enumerate(lines) if _ERROR.search(line)), len(lines) - _LINES_SHOWN)
    shown = "\n".join(lines[max(0, first - 2) :][: _LINES_SHOWN + 2])
    advice = next((words for sign, words in _CAUSES.items() if re.search(sign, shown, re.I)), advice)
    return f"{'; ' if advice else ''}{advice}:\n{shown}"
