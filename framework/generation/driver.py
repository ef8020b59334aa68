"""Lets all of a model's jobs, from all threads, share each forward pass.

Whoever waits for a result drives the steps, for everyone, while the others sleep; so a lone caller pays for
no hand-over. Ctrl-C strikes the main thread in the middle of whatever it does, so that thread drives only its
own jobs. While there are others, or coroutines, a helper thread drives in its place.
"""

import _thread
import collections
import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TypeVar

from framework.errors import OptionError, OutOfMemoryError
from framework.generation.admission import MOST_RUNNING
from framework.generation.budget import Budget
from framework.generation.jobs import Job
from framework.generation.results import Activity
from framework.generation.scheduler import Scheduler
from framework.generation.tracebacks import release_contexts
from framework.runtime.engine import Engine

J = TypeVar("J", bound=Job)
Condition = Callable[[], object]

MOST_SUBMITTED = 2 * MOST_RUNNING  # of one call's jobs at a time
_LONGEST_SLEEP = 0.1  # seconds; an interrupt may keep a driver from waking anyone

_drivers: "weakref.WeakSet[Driver]" = weakref.WeakSet()


def _after_fork() -> None:
    for driver in _drivers:
        driver.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Driver:
    """It uses no lock, since an interrupt can leave one held for ever."""

    def __init__(self, engine: Engine, batch_size: int, budget: Budget) -> None:
        self.budget = budget
        self._engine = engine
        self._scheduler = Scheduler(engine, batch_size, budget)
        # Holds the thread that is stepping. `setdefault` claims it in one move that no interrupt can split.
        self._driver: dict[None, int] = {}
        self._helper: dict[None, object] = {}  # likewise, while the helper thread lives
        self._driven: Job | None = None
        self._only: int | None = None  # the thread whose jobs alone the driver may touch
        self._sleepers: dict[queue.SimpleQueue[None], Condition] = {}
        self.on_progress: Callable[[bool], None] | None = (
            None  # after each step, and with True after the last
        )
        _drivers.add(self)

    def activity(self) -> Activity:
        return self._scheduler.activity(bool(self._helper))

    def submit(self, job: Job) -> None:
        self._engine.require_open()
        if not job.parked:
            self.budget.require_fit(len(job.tokens))
        job.parked = False
        self._scheduler.arrivals.append(job)

    def run(self, jobs: Iterable[J], advance: Callable[[int], None] = lambda _: None) -> list[J]:
        """Finishes the jobs, or raises the first one's error and cancels the rest. `advance` counts them."""
        under_way: collections.deque[J] = collections.deque()
        finished = []
        try:
            for job in jobs:
                job.group = under_way[0].group if under_way else job.group
                under_way.append(job)
                self.submit(job)
                if len(under_way) >= MOST_SUBMITTED:
                    self.wait(under_way[0])
                    finished.append(under_way.popleft())
                    advance(1)
            for job in under_way:
                self.wait(job)
                advance(1)
        finally:
            for job in under_way:
                job.cancelled = True
        return [*finished, *under_way]

    def wait(self, job: Job, has_news: Condition = bool) -> None:
        """Returns once the job is done or `has_news`. Raises its error, if it failed."""
        while not has_news() and not job.done:
            job.thread = threading.get_ident()
            if job.parked:
                self.submit(job)
            self.drive(lambda: has_news() or job.done or job.parked, job)
        if job.error and not has_news():
            raise job.error

    def drive(self, until: Condition, job: Job | None = None) -> None:
        """Steps, or sleeps while another thread does, `until` it holds."""
        me = threading.get_ident()
        if self._driver.get(None) == me:
            raise OptionError("a model cannot be called from inside one of its own callbacks")
        only = me if me == threading.main_thread().ident else None
        while not until():
            if (only and self._helper) or not self._take_turn(until, job, only):
                self._sleep(until, only)

    def delegate(self) -> None:
        """Has the helper thread drive, for as long as there is work."""
        claim = object()
        try:
            if self._helper.setdefault(None, claim) is claim:
                # Unlike `threading`'s, this start waits for nothing, and the thread does not hold up an exit.
                _thread.start_new_thread(self._help, (claim,))
        except BaseException as error:
            if self._helper.get(None) is claim:
                del self._helper[None]
            if isinstance(error, RuntimeError):
                raise OutOfMemoryError(f"cannot start a thread to compute in: {error}") from None
            raise

    def give_back(self) -> None:
        """Returns free memory to the system, unless jobs are running: the last of those to leave does."""
        if self._engine.is_open and not self._driver:
            self._engine.give_back()

    def close(self, why: str = "the model is closed") -> None:
        self._engine.close(why)
        self.budget.prefixes.clear()

    def after_fork(self) -> None:
        self._engine.after_fork(was_in_use=bool(self._driver))
        self._driver, self._helper, self._sleepers = {}, {}, {}
        self.budget.borrowers.clear()

    def _take_turn(self, until: Condition, job: Job | None, only: int | None) -> bool:
        """False if another thread is to drive."""
        me, driver = threading.get_ident(), self._driver
        try:
            if driver.setdefault(None, me) != me:
                return False
            self._driven, self._only = job, only
            while not until():
                if not self._step(only):
                    self.delegate()
                    return False
                if self._sleepers or self.on_progress:
                    self._wake()
            return True
        finally:
            if driver.get(None) == me:
                self._driven = None
                del driver[None]
                for alarm in self._sleepers.copy():
                    alarm.put(None)

    def _step(self, only: int | None) -> bool:
        try:
            self._engine.require_open()
            return self._scheduler.step(self._should_stop, only)
        except BaseException as error:
            release_contexts(error)
            if not isinstance(error, Exception) or (only and self._engine.is_open):
                raise  # a signal handler's, which is no job's fault
            self._scheduler.fail_all(error)
            return True

    def _help(self, claim: object) -> None:
        has_work = self._scheduler.has_work
        while self._helper.setdefault(None, claim) is claim:
            try:
                self.drive(lambda: not has_work())
            finally:
                self._helper.pop(None, None)
                self._wake(is_last=True)
            if not has_work():  # whoever added some meanwhile may have counted on this thread
                return

    def _sleep(self, until: Condition, only: int | None) -> None:
        def may_wake() -> object:
            return until() or not (self._driver or (only and self._helper))

        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._sleepers[alarm] = may_wake
            if not may_wake():
                with contextlib.suppress(queue.Empty):
                    alarm.get(timeout=_LONGEST_SLEEP)
        finally:
            self._sleepers.pop(alarm, None)

    def _wake(self, is_last: bool = False) -> None:
        for alarm, may_wake in self._sleepers.copy().items():
            if may_wake():
                alarm.put(None)
        if on_progress := self.on_progress:
            on_progress(is_last)

    def _should_stop(self) -> bool:
        self._scheduler.answer_cancelled(self._only)
        self._wake()
        return self._scheduler.passes.should_give_up(bool(self._driven and self._driven.done))
