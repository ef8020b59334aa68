"""A generation that is read as it is written."""

import collections
from collections.abc import Iterator

from framework.generation.generation import Generation
from framework.generation.results import Chunk, Completion
from framework.generation.scheduler import Scheduler


class Stream(Iterator[Chunk]):
    """Yields a chunk for each token. Dropping or closing it stops the work."""

    def __init__(self, scheduler: Scheduler, job: Generation) -> None:
        self._scheduler = scheduler
        self._job = job
        self._unread: collections.deque[Chunk] = collections.deque()
        job.unread = self._unread
        scheduler.submit(job)

    def __next__(self) -> Chunk:
        try:
            self._scheduler.wait(self._job, self._unread.__len__)
        except BaseException:
            self.cancel()
            raise
        if not self._unread:
            raise StopIteration
        return self._unread.popleft()

    @property
    def text(self) -> str:
        """The text so far. Any thread may read it."""
        return "".join(self._job.texts)

    def result(self) -> Completion:
        """Generates whatever is left, and returns the whole."""
        collections.deque(self, maxlen=0)
        assert self._job.completion
        return self._job.completion

    def cancel(self) -> None:
        """Ends the text where it is, within a fraction of a second. Any thread may call it."""
        self._job.cancelled = True

    close = __del__ = cancel

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
