"""One budget for all that a model remembers: running texts, sessions and the prefix cache."""

import contextlib
import threading
import time
import weakref
from collections.abc import Collection, Iterator

from framework.errors import ContextOverflowError, OutOfMemoryError
from framework.generation.context import Context
from framework.generation.jobs import Job, Slot
from framework.generation.prefixes import PrefixCache
from framework.generation.stored import StoredContext
from framework.native.memory import available_bytes, room_within_limits
from framework.runtime.devices.device import CPU
from framework.runtime.engine import Engine

_SHARE_OF_HOST = 0.8  # of its spare memory; the rest is for passes, results and the program around them
_SHARE_OF_DEVICE = 0.9
_REFRESH_SECONDS = 1
_LEAST_ROOM = 64 << 20  # bytes under `ulimit`, without which threads and results begin to fail
_USUAL_LENGTH = 8192  # at which to see how a sequence's cache is divided among devices


class Budget:
    def __init__(self, engine: Engine, cache_bytes: int | None, prefix_cache_bytes: int | None) -> None:
        self._engine = engine
        self._asked = cache_bytes
        self._asked_for_prefixes = prefix_cache_bytes
        self._slots: weakref.WeakKeyDictionary[Slot, float] = weakref.WeakKeyDictionary()  # when last used
        self.prefixes = PrefixCache(engine)
        self.last_draft: Context | None = None  # where this model last left off as another's draft
        self.borrowers: set[int] = set()  # threads
        self._set(self._spare() if cache_bytes is None else cache_bytes)

    def refresh(self) -> None:
        """Unless the user chose it, it follows the machine, which other models and programs share."""
        if self._asked is None and time.monotonic() > self._next_refresh:
            self._set(self._spare())

    def require_fit(self, length: int) -> None:
        if not self.fits(length) and self._asked is None:
            self._set(self._spare())
        if not self.fits(length):
            cause = "the memory that is free leaves" if self._asked is None else "cache_bytes allows"
            raise ContextOverflowError(
                f"a text of {length} tokens needs {self._engine.footprint.of(length) / 2**20:,.1f} MiB of "
                f"cache, but {cause} {self.bytes / 2**20:,.1f} MiB",
                "shorten it, or use a smaller cache_type",
                "cache",
            )

    def fits(self, length: int) -> bool:
        return self._engine.footprint.of(length) <= self.bytes

    def keep(self, slot: Slot, context: Context | StoredContext | None) -> None:
        """Any thread may call it."""
        slot.context = context
        self._slots[slot] = time.monotonic()

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        """While a thread holds contexts that `reclaim` cannot reach. It must run no job meanwhile."""
        try:
            self.borrowers.add(threading.get_ident())
            yield
        finally:
            self.borrowers.discard(threading.get_ident())

    @property
    def is_lent(self) -> bool:
        return bool(self.borrowers - {threading.get_ident()})

    def give_back(self) -> None:
        """When the last job leaves. A single page in use can keep all the addresses below it."""
        if room_within_limits() < _LEAST_ROOM:
            self.prefixes.clear()
        self._engine.give_back()

    def reclaim(self, running: Collection[Job], paused: Collection[Job]) -> bool:
        """Frees what is least missed: a prefix, or else the context of a paused job or of a session."""
        if self.prefixes.evict():
            return True
        if self.last_draft:
            self.last_draft = None
            return True
        for job in reversed([*paused]):
            if job.context:
                set_aside(job)
                return True
        superseded = {job.slot for job in running if job.context}
        slots = [
            slot for each in self._slots.keyrefs() if (slot := each()) and isinstance(slot.context, Context)
        ]
        for slot in sorted(slots, key=lambda slot: (slot not in superseded, self._slots[slot])):
            if slot in superseded:
                slot.context = None
            if _store(slot):
                return True
        return False

    def _set(self, n_bytes: int) -> None:
        self._engine.set_budget(n_bytes)
        self.bytes, self._next_refresh = n_bytes, time.monotonic() + _REFRESH_SECONDS
        # Memory that the user has set aside is there to be used. The machine's is not all ours to hoard.
        usual = n_bytes // 4 if self._asked is None else n_bytes
        self.prefixes.limit = usual if self._asked_for_prefixes is None else self._asked_for_prefixes

    def _spare(self) -> int:
        """The budget at which the first of the host and the devices is full."""
        footprint, limits = self._engine.footprint, []
        for device in {device for _, device, _ in footprint.costs}:
            share = footprint.on(device).of(_USUAL_LENGTH) / footprint.of(_USUAL_LENGTH)
            if device == CPU:
                resident, mapped = (int(share * each) for each in self._engine.bytes_taken())
                limits.append(_SHARE_OF_HOST * available_bytes(resident, mapped) / share)
            else:
                limits.append(_SHARE_OF_DEVICE * self._engine.device_room[device] / share)
        return int(min(limits, default=0))


def set_aside(job: Job) -> None:
    """Frees a job's context. It will be computed again, unless a shift has made it unlike a fresh one."""
    if job.context and (job.context.is_shifted or job.erasure):
        try:
            job.stored = StoredContext.of(job.context)
        except OutOfMemoryError as error:
            job.fail(error)
    job.context = None


def _store(slot: Slot) -> bool:
    if isinstance(context := slot.context, Context):
        try:
            slot.context = StoredContext.of(context)
        except OutOfMemoryError:
            if context.is_shifted:
                return False
            slot.context = None
    return True
