"""A generation that is read as it is written."""

import collections
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING

from framework.generation.generation import Generation
from framework.generation.results import Chunk, Completion

if TYPE_CHECKING:
    from framework.generation.runner import Runner


class Stream(Iterator[Chunk], AsyncIterator[Chunk]):
    """Yields a chunk for each token, to `for` or to `async for`. Dropping or closing it stops the work."""

    def __init__(self, runner: "Runner", job: Generation) -> None:
        self._driver, self._background = runner.driver, runner.background
        self._job = job
        self._unread: collections.deque[Chunk] = collections.deque()
        self._has_news = self._unread.__len__
        job.unread = self._unread
        self._driver.submit(job)

    def __next__(self) -> Chunk:
        unread = self._unread
        try:
            self._driver.wait(self._job, self._has_news)
        except BaseException:
            self.cancel()
            raise
        if not unread:
            raise StopIteration
        return unread.popleft()

    async def __anext__(self) -> Chunk:
        if not self._unread:
            await self._awaited(self._has_news)
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.popleft()

    async def _awaited(self, has_news: Callable[[], object]) -> None:
        try:
            await self._background.wait(self._job, has_news)
        except BaseException:
            self.cancel()
            raise

    @property
    def prompt_tokens(self) -> int:
        """As in the result, but known from the start."""
        return self._job.n_prompt

    @property
    def text(self) -> str:
        """The text so far. Any thread may read it."""
        return "".join(self._job.texts)

    def result(self) -> Completion:
        """Generates whatever is left, and returns the whole."""
        collections.deque(self, maxlen=0)
        assert self._job.completion
        return self._job.completion

    async def aresult(self) -> Completion:
        """`result` for a coroutine."""
        self._job.unread = None
        await self._awaited(bool)
        return self.result()

    def cancel(self) -> None:
        """Ends the text where it is, within a fraction of a second. Any thread may call it."""
        self._job.cancelled = True

    close = __del__ = cancel

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class AsyncStream(AsyncIterator[Chunk]):
    """A `Stream` that is opened in a thread when it is first read, as tokenising and grammars take time."""

    def __init__(self, open_stream: Callable[[], Stream]) -> None:
        self._open_stream = open_stream
        self._opening = threading.Lock()
        self._stream: Stream | None = None
        self._cancelled = False

    async def __anext__(self) -> Chunk:
        return await anext(self._stream or await self._opened())

    async def _opened(self) -> Stream:
        import asyncio

        try:
            return await asyncio.to_thread(self._open)
        except BaseException:
            self.cancel()
            raise

    def _open(self) -> Stream:
        with self._opening:
            stream = self._stream = self._stream or self._open_stream()
        if self._cancelled:
            stream.cancel()
        return stream

    @property
    def text(self) -> str:
        """The text so far."""
        return self._stream.text if self._stream else ""

    async def result(self) -> Completion:
        """Generates whatever is left, and returns the whole."""
        return await (self._stream or await self._opened()).aresult()

    def cancel(self) -> None:
        """Ends the text where it is. Any thread may call it."""
        self._cancelled = True
        if self._stream:
            self._stream.cancel()

    async def aclose(self) -> None:
        self.cancel()

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()
