"""Receives bodies, within a limit for each and a limit for all together."""

import asyncio
import contextlib

from starlette.types import Receive

from framework.server.wire.errors import RequestError

_PATIENCE = 60  # seconds without a byte
_UNCOUNTED = 1 << 18  # bytes of each body, so that an ordinary request never waits for a large one


class Bodies:
    """What is parsed from a body lives as long as its request, so its bytes count for that long.

    They count as they arrive, so a sender who stalls holds only what it has sent. Once they add up to
    `most_bytes`, one request at a time may go on to its end, and the others are left in their sockets.
    """

    def __init__(self, most_bytes: int, most_waiting: int) -> None:
        self._most_bytes = most_bytes
        self._most_waiting = most_waiting
        self._counted: dict[object, int] = {}
        self._overdrawn: object = None  # the request that may go past the joint limit
        self._waiting: list[asyncio.Event] = []

    async def read(self, announced: int, receive: Receive, resources: contextlib.ExitStack) -> bytes | None:
        """None if the client has left. The room is given back when `resources` ends."""
        owner, body = object(), bytearray()
        resources.callback(self._release, owner)
        while max(len(body), announced) <= self._most_bytes:
            if len(body) > _UNCOUNTED:
                await self._room_for(owner)
            try:
                message = await asyncio.wait_for(receive(), _PATIENCE)
            except asyncio.TimeoutError:
                raise RequestError(408, f"the body stopped arriving for {_PATIENCE} seconds") from None
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            if len(body) > _UNCOUNTED:
                self._counted[owner] = len(body) - _UNCOUNTED
            if not message.get("more_body") and len(body) <= self._most_bytes:
                return bytes(body)
        raise RequestError(
            413, f"the body is over the limit of {self._most_bytes:,} bytes, which --max-body-bytes sets"
        )

    async def _room_for(self, owner: object) -> None:
        while self._overdrawn is not owner and sum(self._counted.values()) >= self._most_bytes:
            if self._overdrawn is None:
                self._overdrawn = owner
                return
            if len(self._waiting) >= self._most_waiting:
                raise RequestError(
                    503, "too many large requests are waiting; try again shortly", "queue_full"
                )
            self._waiting.append(news := asyncio.Event())
            try:
                await news.wait()
            finally:
                self._waiting.remove(news)

    def _release(self, owner: object) -> None:
        if self._overdrawn is owner:
            self._overdrawn = None
        if self._counted.pop(owner, 0):
            for news in self._waiting:
                news.set()
