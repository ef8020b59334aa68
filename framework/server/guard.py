"""What every request passes through: who may ask, how much, and for as long as the client stays."""

import asyncio
import contextlib
import hmac
import ipaddress
import re
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framework import call_group
from framework.server.metrics import Metrics
from framework.server.responses import RequestError, logger
from framework.server.settings import Settings

_BODY_PATIENCE = 60  # seconds without a byte
_PORT = re.compile(r":\d*$")
_SAFETY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host == "localhost"


def has_key(headers: Headers, settings: Settings) -> bool:
    if settings.api_key is None:
        return True
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode(), settings.api_key.encode())


class Guard:
    """ASGI middleware. A route leaves in `request.state.resources` what must end with its request."""

    def __init__(
        self, app: ASGIApp, settings: Settings, metrics: Metrics, open_paths: Collection[str]
    ) -> None:
        self._app = app
        self._settings = settings
        self._metrics = metrics
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"] = scope["path"].replace("/api/latest/", "/api/v1/", 1).rstrip("/") or "/"
        started, status = time.monotonic(), None

        async def send_safely(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_sender(headers, path)
            if (body := await self._read_body(headers, receive)) is not None:
                await self._answer(scope, body, receive, send_safely)
        except Exception as error:
            if status is not None:
                raise
            await RequestError.of(error).response(path)(scope, receive, send_safely)
        finally:
            # Only a route's own name is recorded: a path or a query may hold anything.
            route, status = getattr(scope.get("route"), "path", "other"), status or 499
            self._metrics.count("requests", route=route, status=str(status))
            logger.info("%s %d %.3f s", route, status, time.monotonic() - started)

    def _check_sender(self, headers: Headers, path: str) -> None:
        settings, host = self._settings, headers.get("host", "").lower()
        name = _PORT.sub("", host)
        # A site can point its own name at this machine, and would then be of the same origin.
        if not is_loopback(name) and {name, host, "*"}.isdisjoint(settings.allowed_hosts):
            raise RequestError(403, "this Host is not served; use localhost, or add it with --allow-host")
        # Browsers send some requests to other sites without asking first, so those need a refusal.
        origin = headers.get("origin", f"http://{host}").lower()
        if origin.partition("://")[2] != host and {origin, "*"}.isdisjoint(settings.allowed_origins):
            raise RequestError(403, "other sites may not call this server; add yours with --allow-origin")
        if path not in self._open_paths and not has_key(headers, settings):
            raise RequestError(
                401, "send the server's API key as 'Authorization: Bearer KEY'", "invalid_api_key"
            )

    async def _read_body(self, headers: Headers, receive: Receive) -> bytes | None:
        """None if the client has left."""
        most, body = self._settings.max_body_bytes, bytearray()
        while max(len(body), int(headers.get("content-length", 0))) <= most:
            try:
                message = await asyncio.wait_for(receive(), _BODY_PATIENCE)
            except asyncio.TimeoutError:
                raise RequestError(408, f"the body stopped arriving for {_BODY_PATIENCE} seconds") from None
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= most:
                return bytes(body)
        raise RequestError(413, f"the body is over the limit of {most:,} bytes, which --max-body-bytes sets")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        with contextlib.ExitStack() as resources, call_group():
            scope.setdefault("state", {})["resources"] = resources
            answer = asyncio.ensure_future(self._app(scope, replay.get, send))
            departure = asyncio.ensure_future(receive())  # after the body, there is only a disconnect to come
            departure.add_done_callback(lambda _: answer.cancel())
            try:
                await answer
            except asyncio.CancelledError:
                if not departure.done():
                    raise
            finally:
                departure.cancel()
