"""Answers, whole or as a stream. None is written faster than its client reads it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from framework.server.wire.errors import RequestError
from framework.server.wire.rendering import SLICE, Json, slices, to_json

Emit = Callable[[str], Awaitable[None]]

EVENTS = "text/event-stream"

_MOST_UNSENT = 1 << 14  # characters of a stream
_LONGEST_SILENCE = 10.0  # seconds, for a stream that has a sign of life


def json_response(content: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


async def large_response(content: Json | list[Json]) -> Response:
    """For content of any size."""
    rest = slices(content)
    if len(first := await anext(rest)) < SLICE:
        return Response(first, media_type="application/json")

    async def whole() -> AsyncIterator[str]:
        yield first
        async for text in rest:
            yield text

    return StreamingResponse(whole(), media_type="application/json")


def event(content: Json, name: str | None = None) -> str:
    """The frame of a server-sent event."""
    data = f"data: {to_json(content)}\n\n"
    return f"event: {name}\n{data}" if name else data


class FrameStream(Response):
    """Sends the frames that `produce` emits. All that gathered since the last write go out in one.

    Emitting waits while the client is behind, and a generation whose chunks nobody takes pauses.
    """

    def __init__(
        self,
        media_type: str,
        produce: Callable[[Emit], Awaitable[None]],
        failure: Callable[[RequestError], str],
        sign_of_life: Callable[[], str],
    ) -> None:
        """`failure` makes the last frame when it is too late for a status. `sign_of_life` ends a silence."""
        self.media_type, self.status_code, self.background = media_type, 200, None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})
        self._produce = produce
        self._failure = failure
        self._sign_of_life = sign_of_life
        self._frames: list[str] = []
        self._n_unsent = 0
        self._is_silent = False
        self._has_news = asyncio.Event()
        self._was_taken = asyncio.Event()  # stays set once the client has left

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        producer, watcher = asyncio.create_task(self._run()), asyncio.create_task(self._end_silences())
        producer.add_done_callback(lambda _: watcher.cancel())
        try:
            more = True
            while more:
                await self._has_news.wait()
                self._has_news.clear()
                frames, self._frames, more = self._frames, [], not producer.done()
                self._n_unsent = 0
                self._was_taken.set()
                self._was_taken.clear()
                await send(
                    {"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more}
                )
        finally:
            producer.cancel()
            self._was_taken.set()

    async def _emit(self, frame: str) -> None:
        if not frame:
            return
        self._frames.append(frame)
        self._n_unsent += len(frame)
        self._is_silent = False
        self._has_news.set()
        if self._n_unsent > _MOST_UNSENT:
            await self._was_taken.wait()

    async def _run(self) -> None:
        try:
            await self._produce(self._emit)
        except Exception as error:
            self._frames.append(self._failure(RequestError.of(error)))
        self._is_silent = False
        self._has_news.set()

    async def _end_silences(self) -> None:
        """A long prompt takes minutes on a CPU, and agents give up on a stream that says nothing."""
        while True:
            self._is_silent = True
            await asyncio.sleep(_LONGEST_SILENCE)
            if self._is_silent:
                await self._emit(self._sign_of_life())
