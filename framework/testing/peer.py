"""llama.cpp as an independent reader and writer of GGUF files.

It aborts on some files, so it runs in another process. That is kept, since torch starts slowly.
"""

import atexit
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.errors import Error
from framework.formats.codecs import Floats

SOURCE_VARIABLE = "LLAMA_CPP_SOURCE"
_UNKNOWN_TO_IT = re.compile(
    r"unknown model architecture|unsupported model architecture|NotImplementedError: Arch"
)
_LOG_LINES = 12


class PeerError(Error):
    """llama.cpp failed. The message is the end of its log."""


def converter_source() -> Path | None:
    """The folder of llama.cpp's source, if the environment names one."""
    return Path(folder) if (folder := os.environ.get(SOURCE_VARIABLE)) else None


def llama_cpp_logits(path: Path, ids: Sequence[int], context_length: int) -> Floats | None:
    """For every position. None without llama-cpp-python, or if it lacks the architecture."""
    return _computed("logits", path=path, ids=list(ids), context_length=context_length)


def llama_cpp_states(path: Path, ids: Sequence[int]) -> Floats | None:
    """Likewise, an encoder's final states."""
    return _computed("states", path=path, ids=list(ids))


def _computed(task: str, **arguments: Any) -> Floats | None:
    if not importlib.util.find_spec("llama_cpp"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.npy")
        return np.load(out) if _PEER.run(task, **arguments, out=out) else None


def llama_cpp_convert(folder: Path, out: Path) -> Path | None:
    """An F32 file with no vocabulary. None without llama.cpp's source, or if it lacks the architecture."""
    return out if converter_source() and _PEER.run("convert", folder=folder, out=out) else None


class _Peer:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def run(self, task: str, **arguments: Any) -> bool:
        """False if llama.cpp does not know the architecture."""
        process = self._process or self._start()
        assert process.stdin and process.stdout
        self._log.seek(0)
        self._log.truncate()
        print(json.dumps({"task": task, **arguments}, default=str), file=process.stdin, flush=True)
        try:
            reply = process.stdout.readline().strip()
        except BaseException:
            self._stop()  # or the next request would get this one's reply
            raise
        if reply == "done":
            return True
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if not reply:
            self._stop()
        if _UNKNOWN_TO_IT.search(log):
            return False
        lines = log.splitlines()
        errors = [line for line in lines[:-_LOG_LINES] if re.search("error|ASSERT", line)]
        raise PeerError("\n".join(["llama.cpp failed:", *errors, *lines[-_LOG_LINES:]]))

    def _start(self) -> "subprocess.Popen[str]":
        source = converter_source()
        path = [str(source / "gguf-py"), str(source), *sys.path] if source else sys.path
        command = [sys.executable, str(Path(__file__).with_name("peer_process.py")), json.dumps(path)]
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (it lasts as long as the process)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
        )
        return self._process

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with process, self._log:
                process.kill()


_PEER = _Peer()
