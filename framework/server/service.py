"""The models that are served, and the requests that are using them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.requests import Request

from framework import Chunk, Completion
from framework.server.generation.request import AnyStream, GenerationRequest
from framework.server.metrics import Metrics
from framework.server.offers import Card
from framework.server.served import Served
from framework.server.settings import Settings
from framework.server.shelf import Models, Shelf
from framework.server.wire.errors import RequestError, queue_full
from framework.server.wire.lanes import Kind, in_lane

T = TypeVar("T")
OnChunk = Callable[[int, Chunk], Awaitable[None]]  # given the stream's index too

_LONGEST_TURN = 64  # chunks that one stream reads before it lets the loop see to others


class Service:
    def __init__(self, models: Models, settings: Settings) -> None:
        self.settings = settings
        self._shelf = Shelf(models, settings)
        self.metrics = Metrics(self.loaded)
        self.queue: list[Work] = []
        self.started = self.last_busy = time.time()
        self.latest: Completion | None = None
        self.n_generations = 0

    @property
    def loaded(self) -> dict[str, Served]:
        return self._shelf.loaded

    async def find(self, name: str = "", idle_seconds: float | None = None) -> Served:
        """The model of this name or alias, or the default one. It stays loaded until the request ends.

        Call it from the request's own task. `idle_seconds`, which may be infinite, replaces the server's.
        """
        return await self._shelf.hold(name, idle_seconds)

    async def card(self, name: str = "") -> Card:
        """What `find` would give, without loading it."""
        return await self._shelf.card(name)

    async def cards(self) -> list[Card]:
        """Every model that can be asked for."""
        return await self._shelf.cards()

    async def unload(self, name: str) -> None:
        """Now, or when its requests have ended. A model that the server was given loaded stays."""
        await self._shelf.unload(name)

    def close(self) -> None:
        """Frees the models that it has loaded, and gives up any that it is loading."""
        self._shelf.close()

    def admit(self, request: Request, served: Served, size: int, key: str | None = None) -> "Work":
        """A place in the queue, until the request ends. `size` is its body's."""
        served.health.require()
        if len(self.queue) >= self.settings.max_queue:
            raise queue_full(len(self.queue))
        work = Work(self, served, size, key)
        self.queue.append(work)
        request.state.resources.callback(self._release, work)
        return work

    def cancel_all(self) -> None:
        for work in self.queue:
            work.cancel()

    def record(self, served: Served, done: Completion) -> None:
        self.metrics.record(served.name, done)
        self.latest = done
        self.n_generations += 1

    def _release(self, work: "Work") -> None:
        work.cancel()
        self.queue.remove(work)
        self.last_busy = time.time()


class Work:
    """What one request has asked of a model."""

    def __init__(self, service: Service, served: Served, size: int, key: str | None) -> None:
        self.served = served
        self.key = key  # KoboldAI's `genkey`, which may be empty; None on other routes
        self.streams: list[AnyStream] = []
        self.poller: object = None  # who may ask for its text without a key
        self._service = service
        self._size = size
        self._cancelled = False
        self._calls: list[asyncio.Future[Any]] = []

    async def prepare(self, call: Callable[..., T], *arguments: Any) -> T:
        """For whatever takes time in proportion to the request."""
        with self.served.health.noticing():
            return await in_lane("prepare", self._size, call, *arguments)

    async def start(self, asked: GenerationRequest) -> None:
        """Opens one stream at a time, so that other requests get their turns."""
        kind: Kind = "compile" if asked.may_compile_slowly else "prepare"
        streams = asked.streams(self.served)
        for _ in range(len(asked.inputs) * asked.n):
            with self.served.health.noticing():
                self.streams.append(stream := await in_lane(kind, self._size, streams.__next__))
            if self._cancelled:
                stream.cancel()

    async def finish(self, on_chunk: OnChunk | None = None) -> list[Completion]:
        readers = [self._read(index, on_chunk) for index in range(len(self.streams))]
        # When the client leaves, `cancel` ends the streams, and their tokens are still counted.
        with self.served.health.noticing():
            return await asyncio.shield(asyncio.gather(*readers))

    async def wait(self, *calls: Awaitable[T]) -> list[T]:
        """For work other than a stream, which has nothing to show if it is cut short."""
        self._calls += (tasks := [asyncio.ensure_future(call) for call in calls])
        if self._cancelled:
            self.cancel()
        try:
            with self.served.health.noticing():
                return await asyncio.gather(*tasks)
        except asyncio.CancelledError:
            if not self._cancelled:
                raise
            raise RequestError(503, "an abort or a shutdown stopped the request", "stopped") from None

    def cancel(self) -> None:
        self._cancelled = True
        for stream in self.streams:
            stream.cancel()
        for call in self._calls:
            call.cancel()

    async def _read(self, index: int, on_chunk: OnChunk | None) -> Completion:
        stream, count = self.streams[index], 0
        if on_chunk:
            async for chunk in stream:
                await on_chunk(index, chunk)
                if (count := count + 1) % _LONGEST_TURN == 0:
                    await asyncio.sleep(0)
        done = await stream.aresult()
        self._service.record(self.served, done)
        return done


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
