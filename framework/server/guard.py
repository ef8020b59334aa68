"""What every request passes through: who may ask, how much, and for as long as the client stays."""

import asyncio
import contextlib
import hmac
import ipaddress
import re
import time
import traceback
from collections.abc import Collection, Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from framework import call_group
from framework.server.metrics import Metrics
from framework.server.settings import Settings
from framework.server.wire.api import Api
from framework.server.wire.bodies import Bodies
from framework.server.wire.errors import RequestError, logger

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
    """Either header serves on any route, as clients of one API also call another's, such as /v1/models."""
    if settings.api_key is None:
        return True
    scheme, _, token = headers.get("authorization", "").partition(" ")
    sent = token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    return any(hmac.compare_digest(key.strip().encode(), settings.api_key.encode()) for key in sent)


def _drop_frames(error: BaseException | None) -> None:
    """They hold all that was parsed, in a cycle with their task that the collector is in no hurry to find."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, error = None, error.__context__


class Guard:
    """ASGI middleware. A route leaves in `request.state.resources` what must end with its request."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        metrics: Metrics,
        apis: Sequence[Api],
        open_paths: Collection[str],
    ) -> None:
        """The last of the `apis` answers for what none claims."""
        self._app = app
        self._settings = settings
        self._metrics = metrics
        self._apis = apis
        self._open_paths = open_paths
        self._bodies = Bodies(settings.max_body_bytes, settings.max_queue)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"] = scope["path"].replace("/api/latest/", "/api/v1/", 1).rstrip("/") or "/"
        headers = Headers(scope=scope)
        api = next((each for each in self._apis if each.claims(path, headers)), self._apis[-1])
        started, status = time.monotonic(), None

        async def send_safely(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
            await send(message)

        try:
            self._check_sender(headers)
            if path not in self._open_paths and not has_key(headers, self._settings):
                raise RequestError(401, f"send the server's API key as '{api.key_header}'", "invalid_api_key")
            with contextlib.ExitStack() as resources:
                body = await self._bodies.read(int(headers.get("content-length", 0)), receive, resources)
                if body is not None:
                    scope.setdefault("state", {}).update(api=api, resources=resources)
                    await self._answer(scope, body, receive, send_safely)
        except Exception as error:
            if status is not None:
                raise
            refusal = api.refusal(RequestError.of(error))
            _drop_frames(error)
            await refusal(scope, receive, send_safely)
        finally:
            # Only a route's own name is recorded: a path or a query may hold anything.
            route, status = getattr(scope.get("route"), "path", "other"), status or 499
            self._metrics.count("requests", route=route, status=str(status))
            logger.info("%s %d %.3f s", route, status, time.monotonic() - started)

    def _check_sender(self, headers: Headers) -> None:
        settings, host = self._settings, headers.get("host", "").lower()
        name = _PORT.sub("", host)
        # A site can point its own name at this machine, and would then be of the same origin.
        if not is_loopback(name) and {name, host, "*"}.isdisjoint(settings.allowed_hosts):
            raise RequestError(403, "this Host is not served; use localhost, or add it with --allow-host")
        # Browsers send some requests to other sites without asking first, so those need a refusal.
        origin = headers.get("origin", f"http://{host}").lower()
        if origin.partition("://")[2] != host and {origin, "*"}.isdisjoint(settings.allowed_origins):
            raise RequestError(403, "other sites may not call this server; add yours with --allow-origin")

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        with call_group():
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
