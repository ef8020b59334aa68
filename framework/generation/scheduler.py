"""Continuous batching within a budget: each job's way from waiting to done."""

import collections
import enum
import time
from collections.abc import Callable

from framework.errors import Error, OutOfMemoryError
from framework.generation.admission import MOST_RUNNING, admit, last_served
from framework.generation.budget import Budget, set_aside
from framework.generation.context import Context, shared_length
from framework.generation.jobs import Job
from framework.generation.passes import Passes, Ready, check_guess, deliver
from framework.generation.results import Activity
from framework.generation.stored import StoredContext
from framework.generation.tracebacks import release_contexts
from framework.runtime.engine import Engine

_WORTH_SHARING = 16  # tokens that make up for starting a pass later
_LOOKAHEAD = 256  # new tokens that a job is admitted for; beyond them it may be preempted
_SMALL_PASS = 32  # tokens; below this, memory is better found by running fewer jobs
_MOST_REFUSALS = 10
_RETRY_SECONDS = 0.005


class State(enum.Enum):
    WAITING = enum.auto()  # for a place or for memory
    RUNNING = enum.auto()
    PARKED = enum.auto()  # for its reader


class Scheduler:
    """Any thread may add to `arrivals`, and ask for `activity` and `has_work`. All else is for the driver.

    Ctrl-C may strike between any two lines, so `_jobs` is the only record, and the rest is made from it.
    """

    def __init__(self, engine: Engine, batch_size: int, budget: Budget) -> None:
        self.arrivals: collections.deque[Job] = collections.deque()
        self.running: list[Job] = []
        self.passes = Passes(engine, budget.prefixes)
        self._engine = engine
        self._batch_size = batch_size
        self._budget = budget
        self._jobs: dict[Job, State] = {}  # oldest first
        self._parked: list[Job] = []
        self._n_waiting = 0
        self._must_admit = False
        self._interrupted = False
        # What running out of memory has taught, until a job leaves: a pass's tokens, and all jobs' claims.
        self._room = batch_size
        self._ceiling: int | None = None

    def activity(self, has_helper: bool) -> Activity:
        """Without the helper thread, a coroutine's job stands still until its reader asks for more."""
        states = {**self._jobs.copy(), **dict.fromkeys(self.arrivals.copy(), State.WAITING)}
        counts = collections.Counter(
            state for job, state in states.items() if _is_active(job) and (has_helper or job.thread)
        )
        return Activity(counts[State.RUNNING], counts[State.WAITING])

    def has_work(self) -> bool:
        if self.arrivals or self._n_waiting or self._interrupted:
            return True
        return bool(self._due())

    def step(self, should_stop: Callable[[], bool], thread: int | None = None) -> bool:
        """One pass. With `thread`, it returns False instead if another thread's job would be in it."""
        if self._interrupted:
            self._recover()
        # Stays set if anything cuts this short between the engine and the books.
        self._interrupted = True
        if self.arrivals or self._must_admit:
            self._admit()
        if thread and any(job.thread != thread for job in self._due()):
            self._interrupted = False
            return False
        if failure := self._try_pass(should_stop):
            self._realign()
            self._make_room(failure)
        if len(self._jobs) > len(self.running) or any(job.finished or job.cancelled for job in self.running):
            self._retire(thread)
        self._interrupted = False
        return True

    def answer_cancelled(self, thread: int | None) -> None:
        """Without calling the engine, so also in the middle of a pass."""
        for job in (*self._jobs, *self.arrivals.copy()):
            if job.cancelled and not job.finished and thread in (None, job.thread):
                job.abandon()
                job.done = True

    def fail_all(self, error: BaseException) -> None:
        while self.arrivals:
            self._jobs[self.arrivals.popleft()] = State.WAITING
        for job in self._jobs:
            if not job.finished:
                job.fail(error)
            job.context, job.done = None, True
        self._jobs.clear()
        self._index()
        self._interrupted = False

    def _due(self) -> list[Job]:
        """The jobs that the next step would touch, unless others are admitted."""
        due = [job for job in self.running if job.cancelled or not job.is_ahead()]
        return due + [job for job in self._parked if job.cancelled]

    def _index(self) -> None:
        self.running, self._parked = self._in(State.RUNNING), self._in(State.PARKED)
        self._n_waiting = len(self._in(State.WAITING))

    def _in(self, state: State) -> list[Job]:
        return [job for job, each in self._jobs.items() if each is state]

    def _recover(self) -> None:
        self._engine.require_open()
        for job, state in self._jobs.items():
            if state is State.PARKED and not job.parked:
                self._jobs[job] = State.WAITING
        self._realign()
        self._index()
        self._must_admit = True

    def _realign(self) -> None:
        """Takes back what the engine has evaluated, but a job has not been given."""
        for job in self._jobs:
            if job.context and not job.context.tokens:
                job.erasure = None  # it was cut short, and the context claims nothing
            if job.context and not job.erasure:
                job.context.rewind(min(job.first_output, shared_length(job.context.tokens, job.tokens)))

    def _admit(self) -> None:
        while self.arrivals:
            if self._jobs.get(self.arrivals[0]) is not State.RUNNING:
                self._jobs[self.arrivals[0]] = State.WAITING
            self.arrivals.popleft()
        self._must_admit = False
        for job in self.running:
            if job.is_ahead() and not job.cancelled:
                self._jobs[job], job.parked, self._ceiling = State.PARKED, True, None
        if waiting := [job for job in self._in(State.WAITING) if not job.done]:
            self._budget.refresh()
            running = self._in(State.RUNNING)
            for job in running:
                self._jobs[job] = State.WAITING
            budget = self._budget.bytes if self._ceiling is None else min(self._budget.bytes, self._ceiling)
            for job in admit(running, waiting, min(MOST_RUNNING, self._batch_size), budget, self._claim):
                self._jobs[job] = State.RUNNING
        self._index()

    def _claim(self, job: Job, others: list[Job]) -> int:
        footprint = self._engine.footprint
        shared = (
            0
            if job.is_indivisible
            else max((shared_length(each.tokens, job.tokens) for each in others), default=0)
        )
        length = len(job.tokens) + int(min(job.most_new_tokens, _LOOKAHEAD))
        return footprint.of(length, self._batch_size) - footprint.shared(min(shared, job.first_output))

    def _try_pass(self, should_stop: Callable[[], bool]) -> tuple[str, int] | None:
        """If memory ran out: the message and the pass's tokens. The exception would keep contexts alive."""
        parts = []
        try:
            ready: list[Ready] = []
            for job in self.running:
                if job.cancelled or job.finished:
                    continue
                if job.is_ahead():
                    self._must_admit = self._must_admit or self._n_waiting > 0
                    continue
                if job.context is None or job.erasure:
                    self._prepare(job)
                if job.context and not job.finished and not job.erasure:
                    ready.append((job, job.context))
            if checking := [pair for pair in ready if pair[1].unread is not None]:
                for pair in checking:
                    check_guess(*pair)
            elif parts := self.passes.plan(ready, self._room):
                self.passes.run(parts, should_stop)
        except (OutOfMemoryError, MemoryError) as error:
            message = str(error) if isinstance(error, Error) else "out of memory; try a smaller batch_size"
            return message, sum(len(part.tokens) for part in parts if not part.job.is_indivisible)
        return None

    def _prepare(self, job: Job) -> None:
        try:
            if job.stored:
                job.context, job.stored = job.stored.load(self._engine), None
            elif job.context is None and not self._awaits_leader(job):
                self._start(job)
            if job.context and job.erasure:
                job.context.erase(*job.erasure)
                job.erasure = None
        except OutOfMemoryError:
            raise
        except Error as error:
            job.fail(error)

    def _awaits_leader(self, job: Job) -> bool:
        """Whether another job is about to evaluate the start of this one's prompt."""
        if job.is_indivisible:
            return False
        if job.leader is None:
            job.leader = self._find_leader(job)
        if job.leader:
            leader, length = job.leader
            is_coming = self._jobs.get(leader) is State.RUNNING and _is_active(leader)
            if is_coming and (
                not leader.context or len(leader.context.tokens) < min(length, leader.first_output)
            ):
                return True
        job.leader = None
        return False

    def _find_leader(self, job: Job) -> tuple[Job, int] | None:
        usable = job.tokens[: job.first_output + (not job.hidden)]
        shares = [
            (shared_length(other.tokens, usable), other)
            for other in self.running[: self.running.index(job)]
            if not other.context or len(other.context.tokens) < other.first_output
        ]
        length, leader = max(shares, key=lambda pair: pair[0], default=(0, None))
        if not leader or length < self._budget.prefixes.best(job, self._at_hand(job))[0] + _WORTH_SHARING:
            return None
        if self._engine.forgets and not (leader.context and len(leader.context.tokens) >= length):
            leader.marks = sorted({*leader.marks, length})
            leader.awaited.add(length)
        return leader, length

    def _at_hand(self, job: Job) -> list[Context]:
        contexts = [job.slot and job.slot.context, *(other.context for other in self._jobs)]
        return [each for each in contexts if isinstance(each, Context) and each.engine is self._engine]

    def _start(self, job: Job) -> None:
        if job.slot and isinstance(stored := job.slot.context, StoredContext):
            is_useful = stored.is_shifted or shared_length(stored.tokens, job.tokens)
            if is_useful and self._budget.fits(len(stored.tokens)):
                self._budget.keep(job.slot, stored.load(self._engine))
        context = job.context = self._budget.prefixes.take(job, self._at_hand(job))
        if job.cached_tokens is None:
            job.cached_tokens = len(context.tokens) - (job.erasure[1] if job.erasure else 0)
        if context.logits is not None and len(context.tokens) > job.first_output and not job.erasure:
            deliver(job, context.logits)

    def _make_room(self, failure: tuple[str, int]) -> None:
        """Takes the mildest step that is left. The pass is then tried again."""
        message, n_tokens = failure
        active = [job for job in self.running if _is_active(job)]
        if not active or self._budget.reclaim(active, [job for job in self._jobs if job not in active]):
            return
        if n_tokens > (max(_SMALL_PASS, len(active)) if active[1:] else 1):
            self._room = max(n_tokens // 2, len(active))
        elif active[1:]:
            self._preempt(active)
        else:
            self._refuse(active[0], message)

    def _refuse(self, job: Job, message: str) -> None:
        """Not at once, since other threads free their sessions at moments of their own."""
        try:
            self._budget.require_fit(len(job.tokens))
        except Error as error:
            job.fail(error)
            return
        job.refusals += not self._budget.is_lent
        if job.refusals > _MOST_REFUSALS:
            job.fail(OutOfMemoryError(message))
        else:
            time.sleep(_RETRY_SECONDS)

    def _preempt(self, active: list[Job]) -> None:
        job = last_served(active, collections.Counter(each.group for each in active))
        for index, each in enumerate(active):  # they have grown
            each.claim = self._claim(each, active[:index])
        # Too little for this job to come back, but enough for a much smaller one.
        self._ceiling = sum(each.claim for each in active) - (job.claim + 1) // 2
        self._jobs[job] = State.WAITING
        self._index()
        set_aside(job)

    def _retire(self, thread: int | None) -> None:
        leaving = [
            job for job in self._jobs if job.finished or (job.cancelled and thread in (None, job.thread))
        ]
        if not leaving:
            return
        for job in leaving:
            if not job.finished:
                job.abandon()
            try:
                self._put_away(job)
            finally:
                job.done = True
                del self._jobs[job]
        self._index()
        self._room, self._ceiling, self._must_admit = self._batch_size, None, self._n_waiting > 0
        if not self.has_jobs:
            self._budget.give_back()

    @property
    def has_jobs(self) -> bool:
        return bool(self.running or self._n_waiting or self.arrivals)

    def _put_away(self, job: Job) -> None:
        context, stored = job.context, job.stored
        if job.error:
            release_contexts(job.error)
            context = stored = None
        if context and (context.unread is not None or context.has_earlier_states):
            # Drops unchecked guesses, and the states that were kept for any.
            context.rewind(len(context.tokens) if context.unread is None else job.first_output)
        if context and context.logits is not None:
            context.logits = context.logits.copy()  # not the whole batch that it is a view of
        if job.slot and (context or stored):
            self._budget.keep(job.slot, context or stored)
        elif context and job.leaves_prefix:
            self._budget.prefixes.put(context)
        # Last, since a session on another thread looks in its slot as soon as these are gone.
        job.context = job.stored = job.leader = job.slot = None


def _is_active(job: Job) -> bool:
    return not (job.finished or job.cancelled or job.is_ahead())
