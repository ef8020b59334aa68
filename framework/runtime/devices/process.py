"""Starts the child process, and carries requests to it. Whatever happens to it becomes an `EngineError`."""

import logging
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from multiprocessing.connection import Pipe
from typing import Any

from framework.errors import EngineError

Request = tuple[int | None, str, tuple[Any, ...]]

# The child imports what this process would, and nothing from the current directory unless this one does.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from framework.runtime.devices.child import main; main(int(sys.argv[1]))"
)

logger = logging.getLogger("framework.ggml")


def _refuses(address: str) -> bool:
    host, _, port = address.partition(":")
    try:
        socket.create_connection((host, int(port)), timeout=0.5).close()
    except TimeoutError:
        return False  # it may be busy
    except OSError:
        return True
    return False


class ChildProcess:
    """A thread of its own does the talking, so that Ctrl-C can never cut a message in two."""

    def __init__(self, addresses: Sequence[str]) -> None:
        self.failure: str | None = None
        self._addresses = addresses
        self._owner = os.getpid()
        self._requests: queue.SimpleQueue[tuple[Request, float, Future[Any]] | None] = queue.SimpleQueue()
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=self._last_words,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C
                    env={**os.environ, "GGML_NO_BACKTRACE": "1"},
                )
            except OSError as error:
                raise EngineError(f"cannot start a process to talk to the workers: {error}") from None
        threading.Thread(target=self._talk, name="framework-rpc", daemon=True).start()

    @property
    def is_ours(self) -> bool:
        """False after a fork."""
        return os.getpid() == self._owner

    def submit(self, request: Request, timeout: float) -> "Future[Any]":
        """Requests are served in order. If one takes longer than `timeout`, the child is ended."""
        future: Future[Any] = Future()
        self._requests.put((request, timeout, future))
        return future

    def end(self, why: str = "the model is closed") -> None:
        if self.is_ours:
            self.failure = self.failure or why
            self._process.kill()
            self._process.wait()
            self._requests.put(None)

    def _talk(self) -> None:
        assert self._process.stdin
        with self._pipe, self._last_words, self._process.stdin:
            while item := self._requests.get():
                request, timeout, future = item
                try:
                    future.set_result(self._exchange(request, timeout))
                except Exception as error:
                    future.set_exception(error)
                del item, request, future  # they may hold a great deal of memory

    def _exchange(self, request: Request, timeout: float) -> Any:
        try:
            self._pipe.send(request)
            if self._pipe.poll(timeout):
                result, error, warnings = self._pipe.recv()
                for message in warnings:
                    logger.warning("%s", message.rstrip())
                if error:
                    raise error
                return result
            silent = request[2] if request[1] == "connect" else self._addresses
            self.end(
                f"no answer from the worker at {' or '.join(silent)} for {timeout:g} seconds: it hangs, is "
                "cut off, or serves another process. If it is only slow, raise rpc_timeout"
            )
        except (OSError, EOFError):
            self.end(self.failure or self._explain_loss())
        raise EngineError(self.failure)

    def _explain_loss(self) -> str:
        if gone := [address for address in self._addresses if _refuses(address)]:
            return f"lost the worker at {' and '.join(gone)}; start it again, then load the model again"
        self._last_words.seek(0)
        said = self._last_words.read().decode(errors="replace").strip().rpartition("\n")[2]
        return (
            f"lost the connection to the worker at {' or '.join(self._addresses)}"
            f"{f' ({said})' if said else ''}; load the model again"
        )
