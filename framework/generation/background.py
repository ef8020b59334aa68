"""Drives a model from a thread on behalf of coroutines, which must not compute in their event loop."""

import asyncio
import collections
import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterable

from framework.generation.driver import Condition, Driver
from framework.generation.jobs import Job
from framework.generation.scheduler import MOST_RUNNING

# Waking a loop takes a core from the computation, so a fast model's chunks are handed over several at a time.
_LEAST_INTERVAL = 0.03  # seconds
_GROUP = MOST_RUNNING // 2  # of one call's jobs at a time, so that other callers find a place


def _resolve(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Background:
    """Its thread lives only while there is work."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._jobs: weakref.WeakSet[Job] = weakref.WeakSet()
        self._waiters: dict[asyncio.Future[None], tuple[Job, Condition]] = {}
        self._next_wake = 0.0

    async def run(self, jobs: Iterable[Job]) -> None:
        """`Driver.run` for a coroutine."""
        rest = iter(jobs)
        while group := list(itertools.islice(rest, _GROUP)):
            try:
                for job in group:
                    self._driver.submit(job)
                for job in group:
                    await self.wait(job)
            finally:
                for job in group:
                    job.cancelled = True

    async def wait(self, job: Job, has_news: Condition = bool) -> None:
        """`Driver.wait` for a coroutine. The job goes on afterwards, until it is ahead of its reader."""
        while not has_news() and not job.done:
            if job.parked:
                self._driver.submit(job)
            future = asyncio.get_running_loop().create_future()
            try:
                self._watch(future, job, has_news)
                if not (has_news() or job.done or job.parked):
                    await future
            finally:
                self._waiters.pop(future, None)
        self._driver.wait(job, has_news)

    def _watch(self, future: "asyncio.Future[None]", job: Job, has_news: Condition) -> None:
        with self._lock:
            if job not in self._jobs:
                self._jobs.add(job)
                self._next_wake = 0
            self._waiters[future] = job, has_news
            if not (self._thread and self._thread.is_alive()):
                self._driver.on_progress = self._notify
                # Not a daemon, which the interpreter's exit would kill inside the runtime.
                self._thread = threading.Thread(target=self._work, name="framework", daemon=False)
                self._thread.start()

    def _work(self) -> None:
        while True:
            try:
                self._driver.drive(self._is_idle)
            except Exception as error:
                for job in self._unfinished():
                    job.fail(error)
                    job.done = True
            with self._lock:
                if leaving := not self._has_work():
                    self._thread = self._driver.on_progress = None
            self._notify(at_once=True)
            if leaving:
                return

    def _unfinished(self) -> list[Job]:
        with self._lock:
            return [job for job in self._jobs if not job.done]

    def _is_idle(self) -> bool:
        with self._lock:
            return not self._has_work()

    def _has_work(self) -> bool:
        if not threading.main_thread().is_alive() and not self._waiters:
            return False
        return any(not (job.done or job.parked or job.is_ahead()) for job in self._jobs)

    def _notify(self, at_once: bool = False) -> None:
        now = time.monotonic()
        is_due = at_once or now >= self._next_wake
        ready = collections.defaultdict(list)
        for future, (job, has_news) in self._waiters.copy().items():
            if job.done or job.parked or (has_news() and (is_due or job.is_ahead())):
                self._waiters.pop(future, None)
                ready[future.get_loop()].append(future)
        for loop, futures in ready.items():
            self._next_wake = now + _LEAST_INTERVAL
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_resolve, futures)
