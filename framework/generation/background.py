"""Waits for jobs on behalf of coroutines, which must not compute in their event loop."""

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from framework.generation.driver import MOST_SUBMITTED, Condition, Driver
from framework.generation.jobs import Job

if TYPE_CHECKING:
    import asyncio

# Waking a loop takes a core from the computation, so a fast model's chunks are handed over several at a time.
_LEAST_INTERVAL = 0.06  # seconds; a server and its client spend about half a millisecond on each waking


def _resolve(futures: "list[asyncio.Future[None]]") -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Background:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._waiters: dict[asyncio.Future[None], tuple[Job, Condition]] = {}
        self._next_wake = 0.0

    async def run(self, jobs: Iterable[Job], advance: Callable[[int], None] = lambda _: None) -> None:
        """`Driver.run` for a coroutine."""
        rest = iter(jobs)
        while some := list(itertools.islice(rest, MOST_SUBMITTED)):
            try:
                for job in some:
                    job.group, job.thread = some[0].group, None
                    self._driver.submit(job)
                for job in some:
                    await self.wait(job)
                    advance(1)
            finally:
                for job in some:
                    job.cancelled = True

    async def wait(self, job: Job, has_news: Condition = bool) -> None:
        """`Driver.wait` for a coroutine. The job goes on afterwards, until it is ahead of its reader."""
        import asyncio

        if job.thread is not None:  # its first chunk should not be held back
            job.thread, self._next_wake = None, 0
        self._driver.on_progress = self._notify
        while not has_news() and not job.done:
            if job.parked:
                self._driver.submit(job)
            future = asyncio.get_running_loop().create_future()
            try:
                self._waiters[future] = job, has_news
                self._driver.delegate()
                if not (has_news() or job.done or job.parked):
                    await future
            finally:
                self._waiters.pop(future, None)
        self._driver.wait(job, has_news)

    def _notify(self, at_once: bool) -> None:
        if not self._waiters:
            return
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
