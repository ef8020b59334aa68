"""Forward passes: which tokens of the running jobs go into one, and what becomes of its results."""

from collections.abc import Callable

import numpy as np

from framework.errors import CancelledError, Error, OutOfMemoryError
from framework.formats.codecs import Floats
from framework.generation.context import Context
from framework.generation.jobs import Job, WholeTexts
from framework.generation.prefixes import PrefixCache
from framework.runtime.devices.hosts import Feed
from framework.runtime.engine import Engine

_PREFILL_CHUNK = 64  # prompt tokens in a pass that someone's next token is waiting for
_FREE_ROWS = 16  # guesses use arithmetic that a pass with few tokens has to spare

Ready = tuple[Job, Context]
# A job, its context, what it feeds, how many results it wants, and how many of its tokens are guesses.
Part = tuple[Job, Context, Feed, int, int]


class Passes:
    def __init__(self, engine: Engine, prefixes: PrefixCache) -> None:
        self._engine = engine
        self._prefixes = prefixes
        self.parts: list[Part] = []  # of the pass under way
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
        parts: list[Part] = []
        for job, context in decoding:
            guesses: list[int] = []
            if job.can_guess and not prefilling:
                most = room if len(decoding) == 1 else min(room, _FREE_ROWS - len(decoding)) // len(decoding)
                guesses = job.guess(most) if most > 0 else []
            feed = context.sequence, [job.tokens[-1], *guesses], 1 + len(guesses)
            parts.append((job, context, feed, feed[2], len(guesses)))
        if prefilling:
            is_awaited = any(job.is_interactive for job, _ in decoding)
            # In front, since layers without a cache of their own skip the rows before the first output.
            parts[:0] = self._prefills(prefilling, min(room, _PREFILL_CHUNK) if is_awaited else room)
        return parts

    def run(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        """Raises `OutOfMemoryError` with nothing lost. Any other failure ends only the job at fault."""
        self.parts = parts
        try:
            (self._encode if self._engine.is_encoder else self._compute)(parts, should_stop)
            self._lost_work = False
        except CancelledError:
            self._lost_work = not all(part[0].cancelled for part in parts)
        except OutOfMemoryError:
            raise
        except Error as error:
            for part in parts:
                if len(parts) > 1:
                    self.run([part], should_stop)
                elif not part[0].finished:
                    part[0].fail(error)
        finally:
            self.parts = []

    def should_give_up(self, driver_is_leaving: bool) -> bool:
        """Whether to stop the pass under way. A job that is still wanted never loses two in a row."""
        wanted = sum(len(feed[1]) for job, _, feed, *_ in self.parts if not job.cancelled)
        unwanted = sum(len(feed[1]) for job, _, feed, *_ in self.parts if job.cancelled)
        return not wanted or (not self._lost_work and (driver_is_leaving or unwanted > wanted))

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
            # A recurrent state can be copied only between passes.
            stops = [mark for mark in job.marks if mark > start] if self._engine.is_recurrent else []
            tokens = job.tokens[start : None if job.is_indivisible else min([start + room, *stops])]
            n_outputs = max(0, start + len(tokens) - job.first_output)
            parts.append(
                (job, context, (context.sequence, tokens, 0 if job.hidden else n_outputs), n_outputs, 0)
            )
            room -= len(tokens)
        return parts

    def _compute(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        engine, feeds = self._engine, [part[2] for part in parts]
        is_one_row = len(feeds) == 1 and feeds[0][2] == 1
        spare, self._spare = self._spare if is_one_row else None, None
        backups: dict[Job, Context] = {}
        if engine.is_recurrent:
            backups = {job: context.fork() for job, context, _, _, n_guesses in parts if n_guesses}
        if is_one_row or not any(part[0].hidden for part in parts):
            results = [engine.step(feeds, should_stop, spare)]
        else:
            n_hidden = [n_outputs if job.hidden else 0 for job, _, _, n_outputs, _ in parts]
            hidden = np.empty((sum(n_hidden), engine.width), np.float32)
            results = [engine.step(feeds, should_stop, None, n_hidden, hidden), hidden]
        for job, context, (_, tokens, _), n_outputs, n_guesses in parts:
            rows = results[job.hidden]
            if len(parts) > 1:
                rows, results[job.hidden] = rows[:n_outputs], rows[n_outputs:]
            context.logits, self._spare = None, context.logits if is_one_row else None
            context.tokens += tokens
            job.refusals = 0
            if n_outputs and not job.hidden:
                context.logits = rows[-1:] if n_outputs > 1 else rows
            if job.marks:
                self._keep_copies(job, context, len(context.tokens) - n_guesses)
            if n_guesses:
                _verify(job, context, list(tokens[1:]), rows, backups.get(job))
            elif n_outputs and not job.finished:
                deliver(job, rows)

    def _encode(self, parts: list[Part], should_stop: Callable[[], bool]) -> None:
        jobs = [part[0] for part in parts if isinstance(part[0], WholeTexts)]
        assert len(jobs) == len(parts)
        columns = zip(*(job.arrays for job in jobs), strict=True)
        tokens, segments, lengths = (np.concatenate(each, dtype=np.int32) for each in columns)
        states = self._engine.encode(tokens, segments, lengths, should_stop)
        for job in jobs:
            if not job.finished:
                deliver(job, states[: len(job.tokens)])
            states = states[len(job.tokens) :]

    def _keep_copies(self, job: Job, context: Context, certain: int) -> None:
        while job.marks and job.marks[0] <= certain:
            self._prefixes.put(context.fork(job.marks.pop(0)))


def deliver(job: Job, rows: Floats) -> None:
    try:
        job.first_output += len(rows)
        job.accept(rows)
    except MemoryError:
        job.fail(OutOfMemoryError("out of memory for the results; ask for fewer at a time"))
    except Exception as error:
        job.fail(error)
    except BaseException:
        # The job may be half updated, so it cannot go on. The interrupt itself is the driver's.
        job.fail(CancelledError("the call was interrupted"))
        raise


def _verify(job: Job, context: Context, guesses: list[int], rows: Floats, backup: Context | None) -> None:
    """Each row counts only if the job chose, by its own sampling, all the guesses before it."""
    for index, guess in enumerate([*guesses, None]):
        if not job.finished:
            deliver(job, rows[index : index + 1])
        if guess is not None and (job.finished or job.tokens[-1] != guess):
            if backup:
                job.context = backup
            else:
                context.rewind(len(context.tokens) - len(guesses) + index)
            return
