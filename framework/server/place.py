"""One model's place on a server's shelf: its header, and loading and unloading it off the event loop."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from framework import Model, load, offline
from framework.server.offers import Card, Facts, Offer
from framework.server.served import Served
from framework.server.settings import Settings

T = TypeVar("T")


def in_thread(call: Callable[[], T]) -> "asyncio.Future[T]":
    """In one of its own, so that a long load holds up nothing else."""
    pool = concurrent.futures.ThreadPoolExecutor(1, "framework-shelf")
    future = pool.submit(call)
    pool.shutdown(wait=False)
    return asyncio.wrap_future(future)


class Place:
    def __init__(self, name: str, given: Model | Offer, settings: Settings) -> None:
        self.name = name
        self.offer = offer = given if isinstance(given, Offer) else Offer(given)
        self.stays = isinstance(offer.location, Model)
        self._settings = settings
        self._chat_options = {**settings.chat_options, **offer.chat_options}
        self._facts = Facts.of(offer) if self.stays else None
        self._reading: asyncio.Future[Facts] | None = None
        self._is_abandoned = False
        self.served = Served(name, offer.location, self._chat_options) if self.stays else None
        self.loading: asyncio.Future[Served] | None = None
        # That it has, or was promised.
        self.n_bytes = self._facts.needed_bytes + self.copy_bytes(self._facts) if self._facts else 0
        self.n_users = 0
        self.last_used = 0.0
        self.idle_seconds = settings.idle_seconds
        self.timer: asyncio.TimerHandle | None = None

    @property
    def is_idle(self) -> bool:
        return bool(self.served and not self.stays and not self.n_users)

    @property
    def is_empty(self) -> bool:
        return not (self.served or self.loading or self.n_users)

    def renew(self, offer: Offer) -> bool:
        """Takes the offer, if it is for the same model under whatever aliases."""
        if is_same := attrs.evolve(offer, aliases=self.offer.aliases) == self.offer:
            self.offer = offer
        return is_same

    def copy_bytes(self, facts: Facts) -> int:
        """A budget that follows the free memory sees the copy anyway, and the copy yields to it."""
        return facts.copy_bytes if self._settings.weight_bytes else 0

    async def facts(self, afresh: bool = False) -> Facts:
        """Read once, as is the error of a file that no plugin runs, unless they are wanted `afresh`."""
        if self._facts:
            return self._facts
        if self._reading is None or (afresh and self._reading.done()):
            self._reading = in_thread(lambda: Facts.of(self.offer))
        return await asyncio.shield(self._reading)

    async def card(self) -> Card:
        facts = attrs.asdict(await self.facts(), recurse=False)
        facts["chat_template"] = self._chat_options.get("template") or facts["chat_template"]
        expires = (time.time() if self.n_users else self.last_used) + self.idle_seconds
        return Card(
            name=self.name,
            aliases=self.offer.aliases,
            model=self.served.model if self.served else None,
            expires=expires if self.served and not self.stays and expires < math.inf else None,
            **facts,
        )

    async def load(self, **changes: Any) -> Served:
        self.served = await in_thread(lambda: self._load({**self.offer.options, **changes}))
        return self.served

    @offline()  # `Served` reads the tokenizer, so nothing is left to fetch later
    def _load(self, options: dict[str, Any]) -> Served:
        model = load(self.offer.location, **options | {"progress": lambda _: not self._is_abandoned})
        try:
            return Served(self.name, model, self._chat_options)
        except BaseException:
            model.close()
            raise

    def unload(self) -> "asyncio.Future[None]":
        """No request finds the model from now on. Its memory is free once the result is."""
        assert self.served
        model = self.served.model
        self.clear()
        return in_thread(model.close)

    def clear(self) -> None:
        self.served, self.n_bytes, self.idle_seconds = None, 0, self._settings.idle_seconds

    def close(self) -> None:
        """For the end of the server, when its loop has stopped."""
        self._is_abandoned = True
        if self.served and not self.stays:
            self.served.model.close()
