"""Runs the application on a socket, until a signal ends it."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from framework import OptionError
from framework.server.guard import is_loopback
from framework.server.service import Service
from framework.server.wire.errors import logger

_LAST_WORDS = 2  # seconds for sending the replies that a shutdown cut short
_MOST_UNSENT = 1 << 14  # bytes
_KEEP_ALIVE = 75  # longer than clients keep a connection, so that none is closed under a new request


def listen(host: str, port: int, has_key: bool) -> tuple[socket.socket, bool]:
    """The socket, and whether only this machine can reach it."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        is_local = is_loopback(str(address[0]))
        if not is_local and not has_key:
            raise OptionError(f"other machines can reach {host}, so set --api-key or FRAMEWORK_API_KEY")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        finding = f"cannot listen on {host}, port {port}: {reason.partition(' (')[0]}"
        raise OptionError(f"{finding}; choose another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit these
    # The system would otherwise take megabytes for a client that reads nothing, and its text would go on.
    with contextlib.suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
    return listener, is_local


class _Server(uvicorn.Server):
    def __init__(self, app: Starlette, on_ready: Callable[[], None]) -> None:
        self._service: Service = app.state.service
        self._on_ready = on_ready
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=int(self._service.settings.shutdown_seconds) + 1 + _LAST_WORDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        service, seconds = self._service, self._service.settings.shutdown_seconds
        if service.queue:
            logger.warning("Stopping: %d requests get up to %g s to finish.", len(service.queue), seconds)
        asyncio.get_running_loop().call_later(seconds, service.cancel_all)
        await super().shutdown(sockets)


def run(app: Starlette, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    # Once it has stopped, uvicorn raises the signal again. An orderly end is no failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _Server(app, on_ready).run([listener])
