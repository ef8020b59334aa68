"""When a model of 16-bit weights gets its 4-bit copy. That takes as long as a few dozen tokens."""

import _thread
import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping

from framework.errors import Error
from framework.formats.tensor import Tensor
from framework.generation.speculation.drafts import CopyDrafter, Draft
from framework.loading.weight_sizes import copy_cost
from framework.native.memory import available_bytes
from framework.runtime.engine import Engine
from framework.runtime.rounded_copy import RoundedCopy, roundable

_MOST_OF_SPARE = 0.25
_FIRST_PASSES = 12  # before which a model may be used for nothing but a word or two
_WORTH_HURRYING = 80  # tokens: those so far, and those that a text may still get
_BUSY_SLICE, _IDLE_SLICE, _IDLE_POLL = 0.25, 0.02, 0.1  # seconds

logger = logging.getLogger(__name__)


class Rounding:
    """The copy is made while the model is idle, or between the tokens of a text that may be long enough."""

    def __init__(
        self, engine: Engine, rounded: Mapping[str, Tensor], cost: float, is_busy: Callable[[], object]
    ) -> None:
        self._engine = engine
        self._rounded = rounded
        self._cost = cost
        self._is_busy = is_busy
        self._n_passes = 0
        self._copy: RoundedCopy | None = None
        self._draft: Draft | None = None
        self._is_over = False
        self._lock = threading.Lock()

    @classmethod
    def if_it_pays(
        cls, engine: Engine, matrices: Mapping[str, Tensor], is_busy: Callable[[], object]
    ) -> "Rounding | None":
        rounded = roundable(engine, matrices)
        cost = copy_cost(matrices, rounded)
        return None if cost is None else cls(engine, rounded, cost, is_busy)

    def draft(self, n_left: float) -> Draft | None:
        """To ask before each pass that could have guesses. With no `n_left`, it returns at once."""
        self._n_passes += 1
        if self._n_passes == _FIRST_PASSES:
            with contextlib.suppress(RuntimeError):  # it can do without the thread
                _thread.start_new_thread(_use_idle_time, (weakref.ref(self),))
        if n_left and self._n_passes >= _FIRST_PASSES and self._n_passes + n_left >= _WORTH_HURRYING:
            self._advance(_BUSY_SLICE)
        return self._draft

    def close(self) -> None:
        self._is_over, self._copy = True, None
        if self._draft:
            self._draft.engine.close()

    def work_if_idle(self) -> float | None:
        """The seconds until the next try, if there is to be one."""
        has_worked = not self._is_busy() and self._advance(_IDLE_SLICE)
        return None if self._is_over else 0 if has_worked else _IDLE_POLL

    def _advance(self, seconds: float) -> bool:
        """False if there was nothing for this thread to do."""
        if self._is_over or self._lock.locked():
            return False
        with self._lock:
            try:
                self._work(seconds)
            except (Error, MemoryError) as error:
                logger.info("there will be no 4-bit copy to guess with: %s", error)
                self._is_over = True
            if not self._engine.is_open:
                self.close()
            if self._is_over:
                self._copy = None
        return True

    def _work(self, seconds: float) -> None:
        if self._is_over:
            return
        if not (copy := self._copy):
            if _size(self._rounded) > _MOST_OF_SPARE * available_bytes():
                raise MemoryError("memory is short")
            copy = self._copy = RoundedCopy(self._engine, self._rounded)
        if engine := copy.advance(seconds):
            self._draft, self._is_over = Draft(engine, self._cost, CopyDrafter), True


def _use_idle_time(find: Callable[[], Rounding | None]) -> None:
    """The reference is weak, so that a model which its user has dropped is freed."""
    while (rounding := find()) and (pause := rounding.work_if_idle()) is not None:
        del rounding
        time.sleep(pause)


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(each.nbytes for each in tensors.values())
