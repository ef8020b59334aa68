"""Stand-ins for a host and its engines, which really live in a child process."""

import collections
import concurrent.futures
import contextlib
import copy
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from framework.errors import EngineError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.native.bindings import native
from framework.runtime.devices.device import Device
from framework.runtime.devices.hosts import Feed, Ids, Recipe
from framework.runtime.devices.process import ChildProcess, Request

_POLL_SECONDS = 0.02
_START_SECONDS = 120
_CONNECT_SECONDS = 10

# A worker serves one process at a time, so models on the same workers, such as a draft, share a child.
_children: dict[tuple[str, ...], ChildProcess] = {}
_users: collections.Counter[ChildProcess] = collections.Counter()
_lock = threading.RLock()  # a finaliser may ask for it at any moment
_ids = itertools.count()


def _leave(child: ChildProcess, engine: int | None, timeout: float) -> None:
    if not child.is_ours:
        return
    with _lock:
        _users[child] -= 1
        if _users[child] <= 0:
            del _users[child]
            child.end()
        elif engine is not None:
            child.submit((None, "drop", (engine,)), timeout)


class _Stopped(Exception):
    pass


class _User:
    """Keeps the child alive until it is closed or collected."""

    def __init__(self, child: ChildProcess, timeout: float, engine: int | None = None) -> None:
        self._child = child
        self._timeout = timeout
        with _lock:
            _users[child] += 1
        self.close = weakref.finalize(self, _leave, child, engine, timeout)

    def ask(
        self, request: Request, timeout: float | None = None, should_stop: Callable[[], bool] = bool
    ) -> Any:
        if not self._child.is_ours:
            raise EngineError("a model that uses workers does not survive a fork; load it again in the child")
        future = self._child.submit(request, timeout or self._timeout)
        while not concurrent.futures.wait([future], _POLL_SECONDS).done:
            if should_stop():
                raise _Stopped
            if self._child.failure or not self.close.alive:
                raise EngineError(self._child.failure or "the model is closed")
        if error := future.exception():
            raise copy.copy(error)  # the future's own would keep the callers' contexts alive, in a cycle
        return future.result()

    def tell(self, request: Request) -> None:
        self._child.submit(request, self._timeout)


class RemoteEngine(_User):
    """Has the methods of `native.Engine`."""

    def __init__(self, child: ChildProcess, timeout: float) -> None:
        self._id = next(_ids)
        super().__init__(child, timeout, self._id)

    def start(self, recipe: Recipe) -> None:
        self.ask((None, "create", (self._id, recipe)))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.ask((self._id, method, arguments))

    def release(self, sequence: int) -> None:
        self.tell((self._id, "release", (sequence,)))

    def commit(self) -> None:
        self.tell((self._id, "commit", ()))

    def give_back(self, least: int) -> None:
        self.tell((self._id, "give_back", (least,)))

    def ping(self) -> None:
        self.ask((None, "devices", ()))  # asks each worker for its free memory

    def step(
        self,
        feeds: Sequence[Feed],
        logits: Floats,
        n_hidden: Sequence[int],
        hidden: Floats,
        should_stop: Callable[[], bool],
        _given_states: None,
        n_best: Sequence[int],
    ) -> bool:
        """A worker cannot be interrupted, so a step that nobody waits for runs on, and is never committed."""
        copied = [(sequence, list(tokens), n_logits) for sequence, tokens, n_logits in feeds]
        request = None, "step", (self._id, copied, list(n_hidden), list(n_best), (logits.shape, hidden.shape))
        try:
            left, values, hidden[...] = self.ask(request, should_stop=should_stop)
        except _Stopped:
            return False
        if left is None:
            logits[...] = values
        else:
            logits.fill(-np.inf)
            logits[np.unpackbits(left, count=logits.size).view(bool).reshape(logits.shape)] = values
        return True

    def encode(
        self, tokens: Ids, segments: Ids, lengths: Ids, hidden: Floats, should_stop: Callable[[], bool]
    ) -> bool:
        try:
            hidden[...] = self.ask((None, "encode", (self._id, tokens, segments, lengths)), None, should_stop)
        except _Stopped:
            return False
        return True

    def save_part(self, sequence: int, part: int, out: Bytes) -> None:
        out[...] = self.ask((None, "save_part", (self._id, sequence, part, out.size)))


class RemoteHost(_User):
    def __init__(self, child: ChildProcess, timeout: float) -> None:
        super().__init__(child, timeout)
        self.engines: list[RemoteEngine] = []

    def devices(self) -> list[Device]:
        return cast("list[Device]", self.ask((None, "devices", ())))

    def engine(self, recipe: Recipe) -> native.Engine:
        self.engines.append(engine := RemoteEngine(self._child, self._timeout))
        engine.start(recipe)
        return cast("native.Engine", engine)


@contextlib.contextmanager
def connect(addresses: tuple[str, ...], timeout: float) -> Iterator[RemoteHost]:
    with _lock:
        child = _children.get(addresses)
        if not child or child.failure or not child.is_ours:
            child = _children[addresses] = ChildProcess(addresses)
        host = RemoteHost(child, timeout)
    try:
        host.ask((None, "start", ()), _START_SECONDS)
        for address in addresses:
            host.ask((None, "connect", (address,)), min(timeout, _CONNECT_SECONDS))
        yield host
    except BaseException:
        for engine in host.engines:
            engine.close()
        raise
    finally:
        host.close()
