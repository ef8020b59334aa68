"""The child process that holds engines which use workers, since ggml aborts when it loses a connection.

A request is (target, method, arguments). Its reply is (result, error, ggml's warnings).
"""

import logging
import os
import resource
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from framework.errors import EngineError, OutOfMemoryError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.formats.tensor import Shape
from framework.native.bindings import native
from framework.runtime.devices import backends
from framework.runtime.devices.hosts import Feed, Ids, Recipe, ThisProcess


class Engines(ThisProcess):
    """The target of every request that is not for a method of one engine as it stands."""

    def __init__(self) -> None:
        self._by_id: dict[int, native.Engine] = {}

    def __getitem__(self, engine: int) -> native.Engine:
        if engine not in self._by_id:
            raise EngineError("the model is closed")
        return self._by_id[engine]

    def start(self) -> None:
        backends.load_all(with_rpc=True)

    def connect(self, address: str) -> None:
        if not native.add_worker(address):
            reasons = [each.strip() for each in native.take_warnings() if "Failed to connect" not in each]
            raise EngineError(
                f"cannot reach a worker at {address}{''.join(f' ({each})' for each in reasons)}; "
                "start one there with `framework worker`"
            )

    def create(self, engine: int, recipe: Recipe) -> None:
        self._by_id[engine] = self.engine(recipe)

    def drop(self, engine: int) -> None:
        self._by_id.pop(engine, None)

    def step(
        self,
        engine: int,
        feeds: Sequence[Feed],
        n_hidden: Sequence[int],
        n_best: Sequence[int],
        shapes: Sequence[Shape],
    ) -> tuple[Bytes | None, Floats, Floats]:
        """Of narrowed logits, only those that are left cross the pipe, with a bitmap of them."""
        logits, hidden = (np.empty(shape, np.float32) for shape in shapes)
        self[engine].step(feeds, logits, n_hidden, hidden, None, None, n_best)
        if not any(n_best):
            return None, logits, hidden
        left = logits != -np.inf
        return np.packbits(left), logits[left], hidden

    def encode(self, engine: int, tokens: Ids, segments: Ids, lengths: Ids) -> Floats:
        hidden = np.empty((len(tokens), self[engine].width()), np.float32)
        self[engine].encode(tokens, segments, lengths, hidden, None)
        return hidden

    def save_part(self, engine: int, sequence: int, part: int, size: int) -> Bytes:
        saved = np.empty(size, np.uint8)
        self[engine].save_part(sequence, part, saved)
        return saved


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__()
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())


def _exit_with_parent() -> None:
    """Even while the main thread waits for a worker. The parent never writes to this pipe."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    warnings: list[str] = []
    logging.getLogger("framework").addHandler(_Collector(warnings))
    parent, engines = Connection(descriptor), Engines()
    while True:
        target, method, arguments = parent.recv()
        result: Any = None
        failure: Exception | None = None
        try:
            result = getattr(engines if target is None else engines[target], method)(*arguments)
        except MemoryError:
            failure = OutOfMemoryError("out of memory; try a shorter context or a smaller batch_size")
        except Exception as error:
            failure = error
        parent.send((result, failure, warnings + native.take_warnings()))
        warnings.clear()
