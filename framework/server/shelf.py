"""The models that a server knows, and which of them are in memory. All of it belongs to the event loop."""

import asyncio
import concurrent.futures
import functools
import math
import reprlib
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from framework import Error, Model, OptionError, list_devices, load
from framework.server.offers import Card, Facts, Offer
from framework.server.served import Served
from framework.server.settings import Settings
from framework.server.wire.errors import RequestError, logger

T = TypeVar("T")

_SHARE_FOR_WEIGHTS = 0.75  # of the spare memory; the rest is for caches
_PATIENCE = 120  # seconds that a model waits for busy ones to make room


def _in_thread(call: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """A thread of its own, so that it neither waits for others nor delays the end of the process."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        future.set_running_or_notify_cancel()
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="framework-shelf").start()
    return asyncio.wrap_future(future)


class _Place:
    """One model's."""

    def __init__(self, name: str, offer: Offer, settings: Settings) -> None:
        self.name = name
        self.offer = offer
        self.chat_options = {**settings.chat_options, **offer.chat_options}
        self.stays = isinstance(offer.location, Model)
        self.served = Served(name, offer.location, self.chat_options) if self.stays else None
        self.facts = Facts.of(offer) if self.stays else None
        self.reading: asyncio.Future[Facts] | None = None
        self.loading: asyncio.Future[Served] | None = None
        self.n_bytes = self.facts.info.weight_bytes if self.facts else 0  # that it has, or was promised
        self.n_users = 0
        self.last_used = 0.0
        self.idle_seconds = settings.idle_seconds
        self.timer: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return bool(self.served and not self.stays and not self.n_users)

    async def read_facts(self) -> Facts:
        if self.facts is None:
            self.reading = reading = self.reading or _in_thread(Facts.of, self.offer)
            try:
                self.facts = await asyncio.shield(reading)
            finally:
                self.reading = None if reading.done() else reading
        return self.facts

    async def card(self) -> Card:
        facts = attrs.asdict(await self.read_facts(), recurse=False)
        facts["chat_template"] = self.chat_options.get("template") or facts["chat_template"]
        expires = (time.time() if self.n_users else self.last_used) + self.idle_seconds
        return Card(
            name=self.name,
            aliases=self.offer.aliases,
            model=self.served.model if self.served else None,
            expires=expires if self.served and not self.stays and expires < math.inf else None,
            **facts,
        )

    def load(self) -> Served:
        """Blocks."""
        model = load(self.offer.location, **self.offer.options)
        try:
            return Served(self.name, model, self.chat_options)
        except BaseException:
            model.close()
            raise


class Shelf:
    def __init__(self, models: Mapping[str, Model | Offer], settings: Settings) -> None:
        if not models:
            raise OptionError("a server needs at least one model")
        self._settings = settings
        self._places = {
            name: _Place(name, each if isinstance(each, Offer) else Offer(each), settings)
            for name, each in models.items()
        }
        self._first = next(iter(self._places.values()))

    @property
    def loaded(self) -> dict[str, Served]:
        return {name: place.served for name, place in self._places.items() if place.served}

    async def cards(self) -> list[Card]:
        cards = []
        for place in list(self._places.values()):
            try:
                cards.append(await place.card())
            except Error as error:
                logger.info("%s is not offered: %s", place.name, error)
        return cards

    async def card(self, name: str) -> Card:
        return await self._place(name).card()

    async def hold(self, name: str, idle_seconds: float | None) -> Served:
        """Loaded, and kept so until the current task ends."""
        place, task = self._place(name), asyncio.current_task()
        assert task
        place.n_users += 1
        task.add_done_callback(lambda _: self._release(place))
        if idle_seconds is not None:
            place.idle_seconds = idle_seconds
        if place.served:
            return place.served
        place.loading = place.loading or asyncio.ensure_future(self._load(place))
        return await asyncio.shield(place.loading)

    async def unload(self, name: str) -> None:
        place = self._place(name)
        place.idle_seconds = 0 if place.served or place.loading else place.idle_seconds
        if place.is_idle:
            await self._unload(place)

    def _place(self, name: str) -> _Place:
        for place in self._places.values():
            if name == place.name or name in place.offer.aliases:
                return place
        if not name or len(self._places) == 1:
            return self._first
        message = f"there is no model {reprlib.repr(name)}; choose one of: {', '.join(self._places)}"
        raise RequestError(404, message, "model_not_found", "model")

    async def _load(self, place: _Place) -> Served:
        try:
            await self._make_room(place, (await place.read_facts()).info.weight_bytes)
            place.served = served = await _in_thread(place.load)
        except BaseException:
            place.n_bytes = 0
            raise
        finally:
            place.loading = None
        logger.warning("Loaded %s", place.name)
        self._start_timer(place)
        return served

    async def _make_room(self, place: _Place, n_bytes: int) -> None:
        deadline = time.monotonic() + _PATIENCE
        while True:
            spare = await _in_thread(_spare_bytes)
            others = [each for each in self._places.values() if each.n_bytes]
            taken = sum(each.n_bytes for each in others)
            budget = self._settings.weight_bytes or _SHARE_FOR_WEIGHTS * (spare + taken)
            if taken + n_bytes <= budget or all(each.stays for each in others):
                place.n_bytes = n_bytes
                return
            if idle := [each for each in others if each.is_idle]:
                await self._unload(min(idle, key=lambda each: each.last_used))
            elif time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            else:
                message = f"there is no room for {place.name} while other models are busy; try again shortly"
                raise RequestError(503, message, "out_of_memory")

    def _release(self, place: _Place) -> None:
        place.n_users -= 1
        self._start_timer(place)

    def _start_timer(self, place: _Place) -> None:
        place.last_used = time.time()
        if place.timer:
            place.timer.cancel()
        if place.is_idle and place.idle_seconds < math.inf:
            expire = functools.partial(self._expire, place)
            place.timer = asyncio.get_running_loop().call_later(place.idle_seconds, expire)

    def _expire(self, place: _Place) -> None:
        if place.is_idle:
            self._unload(place)

    def _unload(self, place: _Place) -> "asyncio.Future[None]":
        assert place.served
        model, place.served, place.n_bytes = place.served.model, None, 0
        place.idle_seconds = self._settings.idle_seconds
        logger.warning("Unloaded %s", place.name)
        return _in_thread(model.close)


def _spare_bytes() -> int:
    return next(each.free_bytes for each in list_devices() if each.kind == "cpu")
