"""Lets all of a model's jobs, from all threads, share each forward pass.

There is no thread of its own. Whoever waits for a result drives the steps, for everyone, while the others
sleep; so a lone caller pays for no hand-over, and Ctrl-C reaches the code that is computing.
"""

import collections
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TypeVar

from framework.errors import OptionError
from framework.generation.jobs import Job
from framework.generation.results import Activity
from framework.generation.scheduler import MOST_RUNNING, Scheduler
from framework.runtime.engine import Engine

J = TypeVar("J", bound=Job)
Condition = Callable[[], object]

_MOST_SUBMITTED = 2 * MOST_RUNNING  # of one call's jobs, so that other callers get a turn
_LONGEST_SLEEP = 0.1  # seconds; an interrupt may keep a driver from waking anyone

_drivers: "weakref.WeakSet[Driver]" = weakref.WeakSet()


def _after_fork() -> None:
    for driver in _drivers:
        driver.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Driver:
    def __init__(self, engine: Engine, batch_size: int, prefix_cache_bytes: int) -> None:
        self._engine = engine
        self._scheduler = Scheduler(engine, batch_size, prefix_cache_bytes)
        # Holds the thread that is stepping. `setdefault` claims it in one move that no interrupt can split.
        self._driver: dict[None, int] = {}
        self._driven: Job | None = None
        self._sleepers: dict[threading.Event, Condition] = {}
        self.on_progress: Callable[[], None] | None = None  # called by the driver, like a sleeper's wake-up
        _drivers.add(self)

    def activity(self) -> Activity:
        def count(jobs: Iterable[Job]) -> int:
            return sum(not (job.finished or job.cancelled or job.is_ahead()) for job in jobs)

        return Activity(count(self._scheduler.running.copy()), count(self._scheduler.waiting.copy()))

    def submit(self, job: Job) -> None:
        self._engine.require_open()
        job.parked = False
        self._scheduler.waiting.append(job)

    def run(self, jobs: Iterable[J]) -> list[J]:
        """Finishes the jobs, or raises the first one's error and cancels the rest."""
        under_way: collections.deque[J] = collections.deque()
        finished = []
        try:
            for job in jobs:
                under_way.append(job)
                self.submit(job)
                if len(under_way) >= _MOST_SUBMITTED:
                    self.wait(under_way[0])
                    finished.append(under_way.popleft())
            for job in under_way:
                self.wait(job)
        finally:
            for job in under_way:
                job.cancelled = True
        return [*finished, *under_way]

    def wait(self, job: Job, has_news: Condition = bool) -> None:
        """Returns once the job is done or `has_news`. Raises its error, if it failed."""
        while not has_news() and not job.done:
            if job.parked:
                self.submit(job)
            self.drive(has_news, job)
        if job.error and not has_news():
            raise job.error

    def drive(self, until: Condition, job: Job | None = None) -> None:
        """Steps, or sleeps while another thread does, `until` it holds or `job` has left the batch."""
        me, driver = threading.get_ident(), self._driver
        if driver.get(None) == me:
            raise OptionError("a model cannot be called from inside one of its own callbacks")
        try:
            while driver.setdefault(None, me) != me:
                if self._sleep(lambda: until() or (job and (job.done or job.parked))):
                    return
            self._driven = job
            while not (until() or (job and (job.done or job.parked))):
                self._engine.require_open()
                self._scheduler.step(self._should_stop)
                if self._sleepers or self.on_progress:
                    self._wake()
        finally:
            if driver.get(None) == me:
                self._driven = None
                del driver[None]
                if self._sleepers:
                    for alarm in self._sleepers.copy():
                        alarm.set()

    def close(self) -> None:
        self._engine.close()
        self._scheduler.prefixes.clear()

    def after_fork(self) -> None:
        self._engine.after_fork(was_in_use=bool(self._driver))
        self._driver, self._sleepers, self.on_progress = {}, {}, None

    def _sleep(self, until: Condition) -> bool:
        alarm = threading.Event()
        try:
            self._sleepers[alarm] = until
            if self._driver and not until():
                alarm.wait(_LONGEST_SLEEP)
        finally:
            self._sleepers.pop(alarm, None)
        return bool(until())

    def _wake(self) -> None:
        for alarm, until in self._sleepers.copy().items():
            if until():
                alarm.set()
        if on_progress := self.on_progress:
            on_progress()

    def _should_stop(self) -> bool:
        self._scheduler.end_cancelled()
        self._wake()
        return self._scheduler.give_up_pass(bool(self._driven and self._driven.done))
