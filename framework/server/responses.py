"""JSON, event streams, and errors in the shape that each API gives them."""

import asyncio
import json
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from framework.errors import ContextOverflowError, Error, OptionError, UnsupportedError

Json = dict[str, Any]
Emit = Callable[[str], None]

logger = logging.getLogger("framework.server")

# In ASCII, so that no client takes a character of the text for the end of a line.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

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
    advice = "shorten it, or start the server with a larger --context-length"
    return RequestError(400, f"{finding}; {advice}", "context_length_exceeded")


class EventStream(Response):
    """Sends the frames that `produce` emits. All that gathered since the last write go out in one."""

    media_type = "text/event-stream"

    def __init__(self, produce: Callable[[Emit], Awaitable[None]], failure: Callable[[Json], str]) -> None:
        """`failure` makes the last frame from an error's body, when it is too late for a status."""
        self.status_code, self.background = 200, None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})
        self._produce = produce
        self._failure = failure
        self._frames: list[str] = []
        self._has_news = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        producer = asyncio.create_task(self._run(scope["path"]))
        try:
            more = True
            while more:
                await self._has_news.wait()
                self._has_news.clear()
                frames, self._frames, more = self._frames, [], not producer.done()
                await send(
                    {"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more}
                )
        finally:
            producer.cancel()

    def _emit(self, frame: str) -> None:
        self._frames.append(frame)
        self._has_news.set()

    async def _run(self, path: str) -> None:
        try:
            await self._produce(self._emit)
        except Exception as error:
            self._emit(self._failure(RequestError.of(error).body(path)))
        self._has_news.set()
