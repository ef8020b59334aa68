"""Forward passes: which tokens of the running jobs go into one, and what becomes of its results."""

import math
import time
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from framework.errors import CancelledError, Error, OutOfMemoryError
from framework.formats.codecs import Floats
from framework.generation.context import Context
from framework.generation.costs import MOST_ROWS, PassCosts
from framework.generation.jobs import NO_GUESSES, Job, Offer, WholeTexts
from framework.generation.prefixes import PrefixCache
from framework.runtime.devices.hosts import Feed
from framework.runtime.engine import NO_ROWS, Engine

_PREFILL_CHUNK = 64  # prompt tokens in a pass that someone's next token is waiting for
_MOST_GUESSING = 16  # texts in a pass; more leave it no arithmetic to spare
_PAUSE = 64  # passes without guesses or copies from within, after they found no memory

Ready = tuple[Job, Context]


@attrs.define
class Part:
    """One sequence's share of a pass."""

    job: Job
    context: Context
    tokens: list[int]
    n_outputs: int
    n_guesses: int = 0  # the last of its tokens
    copies: Sequence[int] = ()  # lengths within it, at which to keep a recurrent state
    trunk: Context | None = None  # if it is only an alternative to one of that context's guesses
    n_best: int = 0  # if not 0, its rows may lack all other logits, and then serve no other job


class Passes:
    def __init__(self, engine: Engine, prefixes: PrefixCache) -> None:
        self._engine = engine
        self._prefixes = prefixes
        self.parts: list[Part] = []  # of the pass under way
        self._costs = PassCosts()
        self._pause = 0
        self._n_prefills = 0
        self._lost_work = False  # the last pass was stopped although some of its jobs wanted it
        # Logits that nobody needs any more. With cold caches, a new array costs about as much as sampling.
        self._spare: Floats | None = None

    def plan(self, ready: list[Ready], room: int) -> list[Part]:
        """Jobs that decode are served first, and prefills share the tokens that are left of `room`."""
        decoding: list[Ready] = []
        prefilling: list[Ready] = []
        for pair in ready:
            job, context = pair
            needs_one = len(job.tokens) - len(context.tokens) == 1 and not job.hidden
            (decoding if needs_one else prefilling).append(pair)
        room = max(room, len(ready)) - len(decoding)
        if len(decoding) > 1:  # ggml's attention takes neighbours of a similar length together
            decoding.sort(key=lambda pair: len(pair[0].tokens))
        parts = [Part(job, context, job.tokens[-1:], 1) for job, context in decoding]
        if prefilling:
            is_awaited = any(job.is_interactive for job, _ in decoding)
            # In front, since layers without a cache of their own skip the rows before the first output.
            return self._prefills(prefilling, min(room, _PREFILL_CHUNK) if is_awaited else room) + parts
        if len(parts) <= _MOST_GUESSING and any(job.can_guess for job, _ in decoding):
            return self._with_guesses(parts, room)
        return parts

    def run(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        """Raises `OutOfMemoryError` with nothing lost. Any other failure ends only the job at fault."""
        self.parts = parts
        try:
            (self._encode if self._engine.is_encoder else self._compute)(parts, should_stop)
            self._lost_work, self._pause = False, self._pause - 1
        except CancelledError:
            self._lost_work = not all(part.job.cancelled for part in parts)
        except Error as error:
            if any(part.n_guesses or part.copies for part in parts):
                self._pause = _PAUSE  # no job should fail, or lose its memory, for what only saves time
            elif isinstance(error, OutOfMemoryError):
                raise
            elif len(parts) > 1:
                for part in parts:
                    self.run([part], should_stop)
            elif not parts[0].job.finished:
                parts[0].job.fail(error)
        finally:
            self.parts = []

    def should_give_up(self, driver_is_leaving: bool) -> bool:
        """Whether to stop the pass under way. A job that is still wanted never loses two in a row."""
        wanted = sum(len(part.tokens) for part in self.parts if not part.job.cancelled)
        unwanted = sum(len(part.tokens) for part in self.parts if part.job.cancelled)
        return not wanted or (not self._lost_work and (driver_is_leaving or unwanted > wanted))

    def _with_guesses(self, plain: list[Part], room: int) -> list[Part]:
        if self._pause > 0 or self._costs.needs_reference(len(plain)):
            return plain
        offer, parts = Offer(self._costs, len(plain), len(plain), 0), []
        end = min(len(plain) + room, MOST_ROWS)
        for part in plain:
            offer.most = end - offer.n_rows
            # A copy for the prefix cache must be taken before any guess.
            guesses = part.job.guess(offer) if part.job.can_guess and not part.job.marks else NO_GUESSES
            parts.append(part)
            part.tokens += guesses.tokens
            part.n_outputs, part.n_guesses = len(part.tokens), len(guesses.tokens)
            for index, token in guesses.alternatives.items():
                parts.append(
                    Part(
                        part.job,
                        part.context.branch(part.tokens[: index + 1]),
                        [token],
                        1,
                        trunk=part.context,
                    )
                )
            offer.n_rows += part.n_guesses + len(guesses.alternatives)
        return parts

    def _prefills(self, prefilling: list[Ready], room: int) -> list[Part]:
        # The shortest first, but now and then the oldest, so that it too gets on.
        self._n_prefills += 1
        if self._n_prefills % 5:
            prefilling.sort(key=lambda pair: len(pair[0].tokens) - len(pair[1].tokens))
        parts: list[Part] = []
        for job, context in prefilling:
            if room <= 0 or (job.is_indivisible and parts and len(job.tokens) > room):
                break
            start = len(context.tokens)
            marks = [mark for mark in job.marks if mark > start] if self._engine.is_recurrent else []
            # A stop costs a pass. But a copy that others wait for must be the last, or it may be evicted.
            stops = job.awaited.intersection(marks) if self._engine.is_exact and self._pause <= 0 else marks
            tokens = job.tokens[start : None if job.is_indivisible else min([start + room, *stops])]
            n_outputs = max(0, start + len(tokens) - job.first_output)
            copies = [mark for mark in marks if mark < start + len(tokens)]
            parts.append(Part(job, context, tokens, n_outputs, copies=copies))
            room -= len(tokens)
        return parts

    def _compute(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        feeds = [
            (part.context.sequence, part.tokens, 0 if part.job.hidden else part.n_outputs) for part in parts
        ]
        n_hidden = list(map(_n_hidden, parts))
        is_one_row = len(feeds) == 1 and feeds[0][2] == 1
        spare, self._spare = self._spare if is_one_row else None, None
        logits, hidden = self._evaluate(parts, feeds, n_hidden, should_stop, spare)
        for part, (_, _, n_logits), n_states in zip(parts, feeds, n_hidden, strict=True):
            job, context, rows, states = part.job, part.context, logits, hidden
            if len(parts) > 1:
                rows, logits, states, hidden = (
                    logits[:n_logits],
                    logits[n_logits:],
                    hidden[:n_states],
                    hidden[n_states:],
                )
            context.logits, self._spare = None, context.logits if is_one_row else None
            context.tokens += part.tokens
            job.refusals = 0
            if n_logits and not part.n_best:
                context.logits = rows[-1:] if n_logits > 1 else rows
            if part.trunk:
                part.trunk.branches[len(context.tokens) - 1] = context, states
                continue
            if part.n_outputs and self._starts_afresh(part, states if job.hidden else rows):
                continue
            if n_states and not (job.hidden or job.finished):
                job.take_states(len(context.tokens) - n_states, states)
            while job.marks and job.marks[0] <= len(context.tokens):
                mark = job.marks.pop(0)
                self._prefixes.put(context.fork_earlier(mark) if mark in part.copies else context.fork(mark))
            if part.n_guesses:
                context.unread = rows
            elif part.n_outputs and not job.finished:
                deliver(job, states if job.hidden else rows)

    def _starts_afresh(self, part: Part, results: Floats) -> bool:
        """Whether a NaN may have come with a start that the job took from another text. It then drops that.

        In ggml's attention a token's NaN reaches the earlier tokens of its own text and pass too.
        """
        if self._engine.is_exact or not part.job.cached_tokens or not math.isnan(results[-1, 0]):
            return False
        self._prefixes.clear()
        part.job.cached_tokens = 0
        part.context.rewind(0)
        return True

    def _encode(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        jobs = [part.job for part in parts if isinstance(part.job, WholeTexts)]
        assert len(jobs) == len(parts)
        columns = zip(*(job.arrays for job in jobs), strict=True)
        tokens, segments, lengths = (np.concatenate(each, dtype=np.int32) for each in columns)
        states = self._engine.encode(tokens, segments, lengths, should_stop)
        for job in jobs:
            if not job.finished:
                deliver(job, states[: len(job.tokens)])
            states = states[len(job.tokens) :]

    def _evaluate(
        self,
        parts: list[Part],
        feeds: Sequence[Feed],
        n_hidden: list[int],
        should_stop: Callable[[], bool],
        spare: Floats | None,
    ) -> tuple[Floats, Floats]:
        engine, n_texts, n_rows, is_decoding = self._engine, 0, 0, True
        for part in parts:
            n_texts, n_rows = n_texts + (not part.trunk), n_rows + len(part.tokens)
            is_decoding = is_decoding and len(part.tokens) == 1 + part.n_guesses
            if part.n_guesses and engine.is_recurrent:
                part.context.has_earlier_states = True
                engine.expect_guesses(part.context.sequence, part.n_guesses)
            if part.copies:
                part.context.has_earlier_states = True
                engine.expect_copies(part.context.sequence, part.copies)
        n_best = _narrow(parts, engine.is_recurrent) if engine.has_devices else ()
        hidden = np.empty((sum(n_hidden), engine.width), np.float32) if any(n_hidden) else NO_ROWS
        start = time.perf_counter()
        logits = engine.step(feeds, should_stop, spare, n_hidden, hidden, None, n_best)
        if is_decoding and n_rows <= MOST_ROWS:
            self._costs.record(n_texts, n_rows, time.perf_counter() - start)
        else:
            self._costs.forget_reference()
        return logits, hidden


def _narrow(parts: list[Part], is_recurrent: bool) -> list[int]:
    for part in parts:
        # A copy for the prefix cache takes its logits along. So does a recurrent session.
        are_kept = part.job.marks or (is_recurrent and part.job.slot)
        part.n_best = 0 if are_kept else part.job.n_best(part.n_outputs)
    return [part.n_best for part in parts]


def _n_hidden(part: Part) -> int:
    if (first := part.job.first_state) is None:
        return part.n_outputs if part.job.hidden else 0
    return max(0, len(part.tokens) - max(0, first - len(part.context.tokens)))


def deliver(job: Job, rows: Floats) -> None:
    try:
        job.first_output += len(rows)
        job.accept(rows)
    except MemoryError:
        job.fail(OutOfMemoryError("out of memory for the results; ask for fewer at a time"))
    except Exception as error:
        job.fail(error)
    except BaseException:
        job.interrupt()  # the exception itself is the driver's
        raise


def check_guess(job: Job, context: Context) -> None:
    """Gives a job its next row. The rest count only if its own sampling chooses the guess that follows.

    A row at a time, so that a text is no further ahead of its reader than it would be without guesses.
    """
    rows, length = context.unread, job.first_output + 1
    assert rows is not None
    context.unread = rest = rows[1:] if len(rows) > 1 else None
    if not job.finished:
        deliver(job, rows[:1])
    if rest is None:
        context.branches = {}
    elif job.finished or job.tokens[-1] != context.tokens[length]:
        branch, states = context.branches.get(length, (None, NO_ROWS))
        are_whole = context.logits is not None
        context.rewind(length)
        context.logits = rows[:1] if are_whole else None
        if branch and not job.finished and job.tokens[-1] == branch.tokens[-1]:
            job.context, branch.unread = branch, branch.logits
            if len(states):
                job.take_states(length, states)
