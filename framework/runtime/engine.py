"""The whole of what generation asks of the runtime. Only plain data crosses, and any thread may call."""

import collections
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framework.errors import CancelledError, EngineError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.native.bindings import native
from framework.runtime.devices.device import CPU
from framework.runtime.devices.hosts import Feed

logger = logging.getLogger("framework.ggml")


class Engine:
    def __init__(self, model: native.Engine, borrowed: list[Bytes], threads: int, kernels: str) -> None:
        """`model` may be a stand-in for one in a child process, and then has a `close` as well."""
        self.devices = {name: device for name, *_, device in model.demands()}  # of each tensor
        self.threads = threads
        self.kernels = kernels
        self.n_vocab = model.result_width(False)
        self.width = model.result_width(True)
        self.is_recurrent = model.is_recurrent
        self._state_bytes = model.saved_size(0)
        self._bytes_per_token = model.saved_size(1) - self._state_bytes
        self._parts: tuple[native.Engine, list[Bytes]] | None = model, borrowed
        self._disconnect: Callable[[], object] = getattr(model, "close", bool)
        self._why_closed: str | None = None
        self._lock = threading.RLock()
        self._busy = False
        # Finalisers can run at any moment, even inside a step, so releasing only leaves a note.
        self._released: collections.deque[int] = collections.deque()

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            self.require_open()
            if self._busy:
                raise EngineError("a model cannot be called from a signal handler that interrupted it")
            parts = self._parts
            assert parts
            try:
                self._busy = True
                while self._released:
                    parts[0].release(self._released.popleft())
                return getattr(parts[0], method)(*arguments)
            finally:
                self._busy = False
                del parts  # a traceback must not keep a closed model's weights alive

    def require_open(self) -> None:
        if self._why_closed:
            raise EngineError(self._why_closed)

    def close(self) -> None:
        """Stops any step under way, and frees the weights and every sequence."""
        self._why_closed = self._why_closed or "the model is closed"
        self._disconnect()  # first, since a call that waits for a worker holds the lock
        with self._lock:
            self._parts = None

    def after_fork(self, was_in_use: bool) -> None:
        """In a child process, whose other threads are gone and may have left things half done."""
        if was_in_use or self._busy:
            self._why_closed = (
                "the process was forked while this model was computing; load it again in the child"
            )
        elif set(self.devices.values()) != {CPU}:
            self._why_closed = "a model on devices does not survive a fork; load it again in the child"
        self._lock = threading.RLock()

    def step(
        self,
        feeds: Sequence[Feed],
        hidden: bool = False,
        should_stop: Callable[[], bool] = bool,
        results: Floats | None = None,
    ) -> Floats:
        """One forward pass: a row of logits, or of hidden states, for each output in order.

        `should_stop` is asked every few milliseconds. If it says yes, or anything is raised (Ctrl-C too), no
        sequence changes. `results` is an array of the right shape to use again.
        """
        if results is None:
            n_rows = sum(feed[2] for feed in feeds)
            results = np.empty((n_rows, self.width if hidden else self.n_vocab), np.float32)
        finished = self._call("step", feeds, hidden, results, lambda: bool(self._why_closed) or should_stop())
        for message in native.take_warnings():
            logger.warning("%s", message.rstrip())
        if not finished:
            self.require_open()
            raise CancelledError("the step was cancelled")
        return results

    def trace(self, tokens: Sequence[int]) -> dict[str, Floats]:
        """For debugging: the input of every norm, [n_tokens, width], by its name and in running order."""
        found = self._call("trace", tokens)
        return {name: np.array(values, np.float32).reshape(len(tokens), -1) for name, values in found}

    def create(self) -> int:
        return int(self._call("create"))

    def copy(self, sequence: int) -> int:
        """A sequence with the same past. Its keys and values are shared, not copied."""
        return int(self._call("copy", sequence))

    def release(self, sequence: int) -> None:
        self._released.append(sequence)

    def length(self, sequence: int) -> int:
        return int(self._call("length", sequence))

    def trim(self, sequence: int, length: int) -> None:
        """A recurrent state can go back only to 0."""
        self._call("trim", sequence, length)

    def erase(self, sequence: int, first: int, count: int) -> None:
        """Forgets `count` positions and moves the later ones down, turning their keys to match."""
        self._call("erase", sequence, first, count)

    def size(self, length: int) -> int:
        """The bytes that a sequence of this length remembers."""
        return self._state_bytes + length * self._bytes_per_token

    def bytes_in_use(self) -> int:
        """Of all sequences, counting what they share once."""
        return int(self._call("bytes_in_use"))

    def save(self, sequence: int) -> Bytes:
        with self._lock:
            saved = np.empty(self.size(self.length(sequence)), np.uint8)
            self._call("save", sequence, saved)
        return saved

    def restore(self, length: int, saved: Bytes) -> int:
        return int(self._call("restore", length, saved))
