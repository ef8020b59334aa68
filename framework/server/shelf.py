"""The models that a server knows, and which of them are in memory. All of it belongs to the event loop."""

import asyncio
import functools
import math
import reprlib
import time
from collections.abc import Callable, Mapping

from framework import Error, Model, OptionError, OutOfMemoryError, list_devices
from framework.server.offers import Card, Offer
from framework.server.place import Place, in_thread
from framework.server.served import Served
from framework.server.settings import Settings
from framework.server.wire.errors import RequestError, logger, queue_full

# By their names. A function gives those that there are now, whenever a request needs to know.
Models = Mapping[str, Model | Offer] | Callable[[], Mapping[str, Offer]]

_SHARE_FOR_WEIGHTS = 0.75  # of the spare memory; the rest is for caches
_PATIENCE = 120  # seconds that a model waits for busy ones to make room
_FRESH = 5  # seconds for which a loaded model is taken to be the one that its store has
_MOST_NAMED = 20  # in an error


class Shelf:
    def __init__(self, models: Models, settings: Settings) -> None:
        self._settings = settings
        self._look = models if callable(models) else None
        self._looking: asyncio.Future[Mapping[str, Offer]] | None = None
        self._places: dict[str, Place] = {}
        self._by_name: dict[str, Place] = {}
        self._n_waiting = 0
        if not models:
            raise OptionError("a server needs at least one model")
        self._arrange(models() if callable(models) else models)

    @property
    def loaded(self) -> dict[str, Served]:
        return {name: place.served for name, place in self._places.items() if place.served}

    async def cards(self) -> list[Card]:
        await self._refresh()
        cards = []
        for place in list(self._places.values()):
            try:
                cards.append(await place.card())
            except Error as error:
                logger.info("%s is not offered: %s", place.name, error)
        return cards

    async def card(self, name: str) -> Card:
        place = await self._place(name)
        try:
            return await place.card()
        except Error as error:
            raise _unusable(place, error) from None

    async def hold(self, name: str, idle_seconds: float | None) -> Served:
        """Loaded, and kept so until the current task ends."""
        place, task = await self._place(name), asyncio.current_task()
        assert task
        place.n_users += 1
        task.add_done_callback(lambda _: self._release(place))
        if idle_seconds is not None:
            place.idle_seconds = idle_seconds
        if place.served:
            return place.served
        if self._n_waiting >= self._settings.max_queue:
            raise queue_full(self._n_waiting)
        if not place.loading:
            place.loading = asyncio.ensure_future(self._load(place))
            place.loading.add_done_callback(
                lambda done: done.cancelled() or done.exception()
            )  # all may leave
        self._n_waiting += 1
        try:
            return await asyncio.shield(place.loading)
        finally:
            self._n_waiting -= 1

    async def unload(self, name: str) -> None:
        place = await self._place(name)
        if place.is_idle:
            await self._unload(place)
        elif not place.is_empty:
            place.idle_seconds = 0

    def close(self) -> None:
        for place in self._places.values():
            place.close()

    def _arrange(self, models: Mapping[str, Model | Offer]) -> None:
        """A model that was replaced or removed is unloaded, unless a request is using it."""
        kept = {}
        for name, place in self._places.items():
            is_current = isinstance(given := models.get(name), Offer) and place.renew(given)
            if place.is_idle and not is_current:
                self._unload(place)
            if is_current or not place.is_empty:
                kept[name] = place
        self._places = {
            name: kept.get(name) or Place(name, given, self._settings) for name, given in models.items()
        } | kept
        self._arranged = time.monotonic()
        self._by_name = {}
        for place in self._places.values():
            self._by_name.setdefault(_plain(place.name), place)
        for place in self._places.values():
            for alias in place.offer.aliases:
                self._by_name.setdefault(_plain(alias), place)

    async def _refresh(self) -> None:
        if self._look:
            if self._looking is None or self._looking.done():
                self._looking = in_thread(self._look)
            self._arrange(await asyncio.shield(self._looking))

    async def _place(self, name: str) -> Place:
        """A name is only ever compared with the known ones, so it cannot be a path or start a download."""
        is_stale = time.monotonic() - self._arranged > _FRESH
        if not ((place := self._known(name)) and place.served) or (is_stale and place.is_idle):
            await self._refresh()
        if place := self._known(name):
            return place
        if not name:
            raise RequestError(400, "name a model; /v1/models lists them", "model_not_found", "model")
        names = [*self._places][:_MOST_NAMED] + ["..."] * (len(self._places) > _MOST_NAMED)
        advice = f"choose one of: {', '.join(names)}" if names else "the server has none yet"
        raise RequestError(
            404, f"there is no model {reprlib.repr(name)}; {advice}", "model_not_found", "model"
        )

    def _known(self, name: str) -> Place | None:
        if place := self._places.get(name) or self._by_name.get(_plain(name)):
            return place
        # Only a model that the operator chose can stand in for another.
        is_alone, is_chosen = len(self._places) == 1, not self._look
        takes_first = (is_alone and is_chosen) if name else (is_alone or is_chosen)
        return next(iter(self._places.values())) if takes_first else None

    async def _load(self, place: Place) -> Served:
        try:
            facts = await place.facts(afresh=True)
            room, copy = self._most_room(), place.copy_bytes(facts)
            if facts.needed_bytes > room:
                raise OptionError(
                    f"its weights have {facts.needed_bytes:,} bytes, but --weight-bytes leaves {room:,}"
                )
            has_room = facts.needed_bytes + copy <= room
            await self._make_room(place, facts.needed_bytes + copy * has_room)
            served = await self._load_somehow(place, {} if has_room else {"draft": "lookup"})
        except BaseException as error:
            place.clear()
            if isinstance(error, Error) and not isinstance(error, RequestError):
                logger.warning("%s cannot be loaded: %s", place.name, error)
                raise _unusable(place, error) from None
            raise
        finally:
            place.loading = None
        logger.warning("Loaded %s", place.name)
        self._start_timer(place)
        return served

    def _most_room(self) -> float:
        """With no models but those that stay."""
        fixed = sum(each.n_bytes for each in self._places.values() if each.stays)
        return max((self._settings.weight_bytes or math.inf) - fixed, 0)

    async def _load_somehow(self, place: Place, changes: Mapping[str, str]) -> Served:
        while True:
            try:
                return await place.load(**changes)
            except OutOfMemoryError:
                if not await self._evict():
                    raise

    async def _make_room(self, place: Place, n_bytes: int) -> None:
        settings, deadline = self._settings, time.monotonic() + _PATIENCE
        while True:
            spare = 0 if settings.weight_bytes else await in_thread(_spare_bytes)
            others = [each for each in self._places.values() if each.n_bytes]
            held = sum(each.n_bytes for each in others if each.served)
            budget = settings.weight_bytes or _SHARE_FOR_WEIGHTS * (spare + held)
            fits = sum(each.n_bytes for each in others) + n_bytes <= budget
            # One that has no room even alone is the library's to place, partly in its file if need be.
            is_alone = all(each.stays for each in others)
            if is_alone or (fits and len(others) < (settings.max_models or math.inf)):
                place.n_bytes = n_bytes
                return
            if await self._evict():
                continue
            if time.monotonic() > deadline or not place.n_users:
                message = f"there is no room for {place.name} while other models are busy; try again shortly"
                raise RequestError(503, message, "out_of_memory")
            await asyncio.sleep(0.05)

    async def _evict(self) -> bool:
        """The idle model that was used longest ago, if there is one."""
        if idle := [each for each in self._places.values() if each.is_idle]:
            await self._unload(min(idle, key=lambda each: each.last_used))
        return bool(idle)

    def _release(self, place: Place) -> None:
        place.n_users -= 1
        self._start_timer(place)

    def _start_timer(self, place: Place) -> None:
        place.last_used = time.time()
        if place.timer:
            place.timer.cancel()
        if place.is_idle and place.idle_seconds < math.inf:
            expire = functools.partial(self._expire, place)
            place.timer = asyncio.get_running_loop().call_later(place.idle_seconds, expire)

    def _expire(self, place: Place) -> None:
        if place.is_idle:
            self._unload(place)

    def _unload(self, place: Place) -> "asyncio.Future[None]":
        logger.warning("Unloaded %s", place.name)
        return place.unload()


def _plain(name: str) -> str:
    """Ollama's clients add a tag to a name that has none."""
    return name.lower().removesuffix(":latest")


def _unusable(place: Place, error: Error) -> RequestError:
    if isinstance(error, OutOfMemoryError):
        return RequestError(503, f"{place.name} cannot be loaded: {error}", "out_of_memory")
    return RequestError(400, f"{place.name} cannot be loaded: {error}", "model_unusable", "model")


def _spare_bytes() -> int:
    """Where models go: on the GPUs, if there are any."""
    devices = list_devices()
    gpus = [each for each in devices if each.kind == "gpu"]
    return sum(each.free_bytes for each in gpus or devices if each.kind in ("gpu", "cpu"))
