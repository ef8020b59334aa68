"""JSON, event streams, and errors in the shape that each API gives them."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from framework import ContextOverflowError, Error, OptionError, OutOfMemoryError, UnsupportedError
from framework.server.rendering import SLICE, Json, slices, to_json

Emit = Callable[[str], Awaitable[None]]

logger = logging.getLogger("framework.server")

_MOST_UNSENT = 1 << 14  # characters of a stream
_OPENAI_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    500: "server_error",
    503: "server_error",
}
_KOBOLD_TYPES = {401: "unauthorized", 404: "not_found", 500: "server_error", 503: "service_unavailable"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def json_response(content: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


async def large_response(content: Json) -> Response:
    """For content of any size. It is written no faster than the client reads it."""
    rest = slices(content)
    if len(first := await anext(rest)) < SLICE:
        return Response(first, media_type="application/json")

    async def whole() -> AsyncIterator[str]:
        yield first
        async for text in rest:
            yield text

    return StreamingResponse(whole(), media_type="application/json")


class RequestError(Error):
    """Why a request gets no answer."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._code = code
        self._param = param

    @staticmethod
    def of(error: Exception) -> "RequestError":
        if isinstance(error, RequestError):
            return error
        if isinstance(error, ContextOverflowError):
            # The library's advice, after the semicolon, is about options that a client does not have.
            return too_long(str(error).partition(";")[0])
        if isinstance(error, OptionError | UnsupportedError):
            return RequestError(400, str(error))
        if isinstance(error, OutOfMemoryError | MemoryError):
            return RequestError(503, str(error) or "the server is out of memory", "out_of_memory")
        if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
            return RequestError(503, "the server has no memory left for another thread", "out_of_memory")
        # Without the message, which may quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("a request failed with %s:\n%s", type(error).__name__, frames)
        return RequestError(500, str(error) if isinstance(error, Error) else "the server failed; see its log")

    def body(self, path: str) -> Json:
        if not path.startswith("/api/"):
            kind = _OPENAI_TYPES.get(self.status, "invalid_request_error")
            return {"error": {"message": str(self), "type": kind, "param": self._param, "code": self._code}}
        detail = {"msg": str(self), "type": _KOBOLD_TYPES.get(self.status, "bad_input")}
        return {"detail": detail | ({"error": "Unauthorized"} if self.status == 401 else {})}

    def response(self, path: str) -> Response:
        return json_response(self.body(path), self.status, _HEADERS.get(self.status))


def too_long(finding: str) -> RequestError:
    flag = (
        "--context-length" if "context holds" in finding and "cache_bytes" not in finding else "--cache-bytes"
    )
    advice = f"shorten it, or start the server with a larger {flag}"
    return RequestError(400, f"{finding}; {advice}", "context_length_exceeded")


class EventStream(Response):
    """Sends the frames that `produce` emits. All that gathered since the last write go out in one.

    Emitting waits while the client is behind, and a generation whose chunks nobody takes pauses.
    """

    media_type = "text/event-stream"

    def __init__(self, produce: Callable[[Emit], Awaitable[None]], failure: Callable[[Json], str]) -> None:
        """`failure` makes the last frame from an error's body, when it is too late for a status."""
        self.status_code, self.background = 200, None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})
        self._produce = produce
        self._failure = failure
        self._frames: list[str] = []
        self._n_unsent = 0
        self._has_news = asyncio.Event()
        self._was_taken = asyncio.Event()  # stays set once the client has left

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        producer = asyncio.create_task(self._run(scope["path"]))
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
        self._frames.append(frame)
        self._n_unsent += len(frame)
        self._has_news.set()
        if self._n_unsent > _MOST_UNSENT:
            await self._was_taken.wait()

    async def _run(self, path: str) -> None:
        try:
            await self._produce(self._emit)
        except Exception as error:
            self._frames.append(self._failure(RequestError.of(error).body(path)))
        self._has_news.set()
