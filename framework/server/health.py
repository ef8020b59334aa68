"""Whether a model can compute. One on workers is asked from a thread, so that nobody waits for the answer."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from framework import EngineError, Error, Model, OutOfMemoryError
from framework.server.wire.errors import RequestError, logger

_INTERVAL = 1  # seconds between checks


class Health:
    def __init__(self, name: str, model: Model) -> None:
        self.failure: str | None = None  # why the model is unavailable, while it is
        self._name = name
        self._model = model
        self._has_workers = any(device.startswith("RPC") for device in model.devices.values())
        if self._has_workers:
            ended = threading.Event()
            weakref.finalize(self, ended.set)
            threading.Thread(target=_watch, args=(weakref.ref(self), ended), daemon=True).start()

    def require(self) -> None:
        if (failure := self.failure) is not None:
            raise RequestError(503, failure, "model_unavailable")

    @contextlib.contextmanager
    def noticing(self) -> Iterator[None]:
        """Around a request's use of the model, which may find a worker gone before the next check does."""
        try:
            yield
        except EngineError as error:
            if not self._has_workers or isinstance(error, OutOfMemoryError):
                raise
            self._record(str(error))
            raise RequestError(503, str(error), "model_unavailable") from None

    def check(self) -> None:
        """Blocks. It also loads the model again onto workers that are back."""
        try:
            self._model.check()
        except (Error, MemoryError, OSError) as error:
            self._record(str(error) or repr(error))
        else:
            self._record(None)

    def _record(self, failure: str | None) -> None:
        before, self.failure = self.failure, failure
        if failure and not before:
            logger.warning("%s is unavailable: %s", self._name, failure)
        elif before and not failure:
            logger.warning("%s is available again", self._name)


def _watch(watched: "weakref.ref[Health]", ended: threading.Event) -> None:
    """Holds no reference while it sleeps, so that it ends with the application."""
    while not ended.wait(_INTERVAL) and (health := watched()):
        health.check()
        del health
