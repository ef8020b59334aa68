"""Continuous batching: which jobs, and which of their tokens, go into each forward pass."""

import collections
from collections.abc import Callable

from framework.errors import CancelledError, Error
from framework.formats.codecs import Floats
from framework.generation.context import Context, shared_length
from framework.generation.jobs import Job
from framework.generation.prefixes import PrefixCache
from framework.runtime.devices.hosts import Feed
from framework.runtime.engine import Engine

MOST_RUNNING = 64  # more would gain no speed, and each holds a cache
_MOST_IDLE = 16  # streams that keep their contexts while nobody reads them
_PREFILL_CHUNK = 64  # prompt tokens in a pass that someone's next token is waiting for
_WORTH_SHARING = 16  # tokens that make up for starting a pass later
_FREE_ROWS = 16  # guesses use arithmetic that a pass with few tokens has to spare

# A job, its context, what it feeds, and how many of those tokens are guesses.
Part = tuple[Job, Context, Feed, int]


class Scheduler:
    """Any thread may add to `waiting`. All else is for one thread at a time."""

    def __init__(self, engine: Engine, batch_size: int, prefix_cache_bytes: int) -> None:
        self.waiting: collections.deque[Job] = collections.deque()
        self.running: list[Job] = []
        self._engine = engine
        self._batch_size = batch_size
        self.prefixes = PrefixCache(engine, prefix_cache_bytes)
        self._parts: list[Part] = []
        self._passes = 0
        self._interrupted = False
        self._lost_work = False  # the last pass was stopped although some of its jobs wanted it
        # Logits that nobody needs any more. With cold caches, a new array costs about as much as sampling.
        self._spare: Floats | None = None

    def step(self, should_stop: Callable[[], bool]) -> None:
        if self._interrupted:
            self._recover()
        # Stays set if anything, such as Ctrl-C, cuts this short between the engine and the books.
        self._interrupted = True
        if self.waiting:
            self._admit()
        parts = self._parts = self._plan()
        if parts:
            self._compute(parts, should_stop)
            self._parts = []
        for job in self.running:
            if job.finished or job.cancelled:
                self._retire()
                break
        self._interrupted = False

    def end_cancelled(self) -> None:
        """Answers cancelled jobs without calling the engine, so also in the middle of a pass."""
        for job in (*self.running, *self.waiting.copy()):
            if job.cancelled and not job.finished:
                job.abandon()
                job.done = True

    def give_up_pass(self, driver_is_leaving: bool) -> bool:
        """Whether to stop the pass under way. A job that is still wanted never loses two in a row."""
        wanted = sum(len(feed[1]) for job, _, feed, _ in self._parts if not job.cancelled)
        unwanted = sum(len(feed[1]) for job, _, feed, _ in self._parts if job.cancelled)
        return not wanted or (not self._lost_work and (driver_is_leaving or unwanted > wanted))

    def _recover(self) -> None:
        self._engine.require_open()
        for job in self.running:
            if job.context:
                job.context.rewind(min(job.first_output, shared_length(job.context.tokens, job.tokens)))

    def _admit(self) -> None:
        self._retire()
        idle = [job for job in self.running if job.is_ahead()]
        for job in idle[:-_MOST_IDLE]:
            self._put_away(job)
            job.parked = True
        places = MOST_RUNNING + min(len(idle), _MOST_IDLE)
        while self.waiting and len(self.running) < places:
            job = self.waiting[0]
            if not job.cancelled and job not in self.running:
                job.leader = self._leader(job)
                self.running.append(job)
            self.waiting.popleft()
            if job.cancelled:
                self._end(job)
        if self.waiting:
            self.end_cancelled()

    def _leader(self, job: Job) -> tuple[Job, int] | None:
        """A job that is about to evaluate the start of this one's prompt, and how many tokens of it."""
        usable = job.tokens[: job.first_output + (not job.hidden)]
        shares = [
            (shared_length(other.tokens, usable), other)
            for other in self.running
            if not other.context or len(other.context.tokens) < other.first_output
        ]
        length, leader = max(shares, key=lambda pair: pair[0], default=(0, None))
        if not leader or length < self.prefixes.best(job, self._at_hand(job))[0] + _WORTH_SHARING:
            return None
        if self._engine.is_recurrent and not (leader.context and len(leader.context.tokens) >= length):
            leader.marks = sorted({*leader.marks, length})
        return leader, length

    def _at_hand(self, job: Job) -> list[Context]:
        contexts = [job.slot and job.slot.context, *(other.context for other in self.running)]
        return [each for each in contexts if isinstance(each, Context)]

    def _start(self, job: Job) -> None:
        if job.leader:
            leader, length = job.leader
            is_coming = not (leader.finished or leader.cancelled or leader.parked or leader.is_ahead())
            if is_coming and (
                not leader.context or len(leader.context.tokens) < min(length, leader.first_output)
            ):
                return
            job.leader = None
        try:
            context = job.context = self.prefixes.take(job, self._at_hand(job))
        except Error as error:
            job.fail(error)
            return
        if job.cached_tokens is None:
            job.cached_tokens = len(context.tokens)
        if context.logits is not None and len(context.tokens) > job.first_output:
            self._deliver(job, context.logits)

    def _plan(self) -> list[Part]:
        """Jobs that need one token go first, and prompts share what room is left."""
        decoding: list[tuple[Job, Context]] = []
        prefilling: list[tuple[Job, Context]] = []
        for job in self.running:
            if job.cancelled or job.finished or job.is_ahead():
                continue
            if job.context is None:
                self._start(job)
            if (context := job.context) and not job.finished:
                needs_one = len(job.tokens) - len(context.tokens) == 1 and not job.hidden
                (decoding if needs_one else prefilling).append((job, context))
        room = self._batch_size - len(decoding)
        if prefilling:
            self._passes += 1
            # One pass gives logits or hidden states, so the two take turns.
            hidden = [pair for pair in prefilling if pair[0].hidden]
            if hidden and (self._passes % 2 or (len(hidden) == len(prefilling) and not decoding)):
                chunked = any(job.is_interactive for job, _ in decoding)
                return self._prefill_parts(hidden, self._batch_size, chunked)
            prefilling = [pair for pair in prefilling if not pair[0].hidden]
        parts: list[Part] = []
        for job, context in decoding[: self._batch_size]:
            guesses: list[int] = []
            if job.can_guess and not prefilling:
                most = room if len(decoding) == 1 else min(room, _FREE_ROWS - len(decoding)) // len(decoding)
                guesses = job.guess(most) if most > 0 else []
            feed = context.sequence, [job.tokens[-1], *guesses], 1 + len(guesses)
            parts.append((job, context, feed, len(guesses)))
        if prefilling:
            parts += self._prefill_parts(prefilling, room, any(job.is_interactive for job, _ in decoding))
        return parts

    def _prefill_parts(self, prefilling: list[tuple[Job, Context]], room: int, chunked: bool) -> list[Part]:
        if chunked:
            room = min(room, _PREFILL_CHUNK)
        # The shortest first, but now and then the oldest, so that it too gets on.
        if self._passes % 5:
            prefilling.sort(key=lambda pair: len(pair[0].tokens) - len(pair[1].tokens))
        parts: list[Part] = []
        for job, context in prefilling:
            if room <= 0:
                break
            start = len(context.tokens)
            tokens = job.tokens[start : min([start + room, *(mark for mark in job.marks if mark > start)])]
            n_outputs = max(0, start + len(tokens) - job.first_output)
            parts.append((job, context, (context.sequence, tokens, n_outputs), 0))
            room -= len(tokens)
        return parts

    def _compute(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        hidden = parts[0][0].hidden
        feeds = [part[2] for part in parts]
        is_one_row = len(feeds) == 1 and feeds[0][2] == 1 and not hidden
        spare, self._spare = self._spare if is_one_row else None, None
        backups: dict[Job, Context] = {}
        try:
            if self._engine.is_recurrent:
                backups = {job: context.fork() for job, context, _, n_guesses in parts if n_guesses}
            results = self._engine.step(feeds, hidden, should_stop, spare)
        except CancelledError:
            self._lost_work = not all(part[0].cancelled for part in parts)
            return
        except Error as error:
            for part in parts:
                if not part[0].finished:
                    part[0].fail(error)
            return
        self._lost_work = False
        row = 0
        for job, context, (_, tokens, n_outputs), n_guesses in parts:
            rows = results[row : row + n_outputs] if len(parts) > 1 else results
            row += n_outputs
            context.logits, self._spare = None, context.logits if is_one_row else None
            context.tokens += tokens
            if n_outputs and not hidden:
                context.logits = rows[-1:] if n_outputs > 1 else rows
            if job.marks and job.marks[0] <= len(context.tokens):
                del job.marks[0]
                self.prefixes.put(context.fork())
            if n_guesses:
                self._verify(job, context, list(tokens[1:]), rows, backups.get(job))
            elif n_outputs and not job.finished:
                self._deliver(job, rows)

    def _verify(
        self, job: Job, context: Context, guesses: list[int], rows: Floats, backup: Context | None
    ) -> None:
        """Each row counts only if the job chose, by its own sampling, all the guesses before it."""
        for index, guess in enumerate([*guesses, None]):
            if not job.finished:
                self._deliver(job, rows[index : index + 1])
            if guess is not None and (job.finished or job.tokens[-1] != guess):
                if backup:
                    job.context = backup
                else:
                    context.rewind(len(context.tokens) - len(guesses) + index)
                return

    def _deliver(self, job: Job, rows: Floats) -> None:
        try:
            job.first_output += len(rows)
            job.accept(rows)
        except Exception as error:
            job.fail(error)
        except BaseException:
            # The job may be half updated, so it cannot go on. The interrupt itself is the driver's.
            job.fail(CancelledError("the call was interrupted"))
            raise

    def _retire(self) -> None:
        for job in [job for job in self.running if job.finished or job.cancelled]:
            self._end(job)

    def _end(self, job: Job) -> None:
        if not job.finished:
            job.abandon()
        try:
            if job in self.running:
                self._put_away(job)
        finally:
            job.done = True

    def _put_away(self, job: Job) -> None:
        if (context := job.context) and not job.error:
            if context.logits is not None:
                context.logits = context.logits.copy()  # not the whole batch that it is a view of
            if job.slot:
                job.slot.context = context
            elif job.leaves_prefix:
                self.prefixes.put(context)
        job.context = job.leader = None
        self.running.remove(job)
