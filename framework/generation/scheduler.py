"""Continuous batching: all of a model's jobs, from all threads, share each forward pass.

There is no thread of its own. Whoever waits for a result drives the steps, for everyone, while the others
sleep; so a lone caller pays for no hand-over, and Ctrl-C reaches the code that is computing.
"""

import collections
import threading
from collections.abc import Callable

from framework.errors import CancelledError, Error, OptionError
from framework.formats.conversion import Floats
from framework.generation.context import Context
from framework.generation.jobs import Job
from framework.generation.prefixes import PrefixCache
from framework.runtime.engine import Engine, Feed

_MOST_RUNNING = 64  # more would gain no speed, and each holds a cache


class Scheduler:
    def __init__(self, engine: Engine, batch_size: int, prefix_cache_bytes: int) -> None:
        self._engine = engine
        self._batch_size = batch_size
        self._waiting: collections.deque[Job] = collections.deque()
        self._changed = threading.Condition()
        self._driver: int | None = None  # the thread that is stepping; only it touches what follows
        self._running: list[tuple[Job, Context]] = []
        self._prefixes = PrefixCache(engine, prefix_cache_bytes)
        self._interrupted = False

    def submit(self, job: Job) -> None:
        self._engine.require_open()
        self._waiting.append(job)

    def run(self, *jobs: Job) -> None:
        """Finishes the jobs, or raises the first one's error and cancels the rest."""
        try:
            for job in jobs:
                self.submit(job)
            for job in jobs:
                self.wait(job)
        finally:
            for job in jobs:
                job.cancelled = True

    def wait(self, job: Job, has_news: Callable[[], object] = bool) -> None:
        """Returns once the job has finished or `has_news`. Raises its error, if it failed."""
        me = threading.get_ident()
        if self._driver == me:
            raise OptionError("a model cannot be called from inside one of its own callbacks")
        while not has_news() and not job.finished:
            try:
                with self._changed:
                    if self._driver is not None:
                        self._changed.wait()
                        continue
                    self._driver = me
                if not has_news() and not job.finished:
                    self._step()
            finally:
                if self._driver == me:
                    with self._changed:
                        self._driver = None
                        self._changed.notify_all()
        if job.error and not has_news():
            raise job.error

    def after_fork(self) -> None:
        self._engine.after_fork(was_in_use=self._driver is not None)
        self._changed, self._driver = threading.Condition(), None

    def _step(self) -> None:
        self._engine.require_open()
        if self._interrupted:
            for job, context in self._running:
                context.rewind(job.first_output)
        # Stays set if anything, such as Ctrl-C, cuts this short between the engine and the books.
        self._interrupted = True
        self._retire()
        self._admit()
        batch = self._plan()
        if batch:
            self._compute(batch)
        self._retire()
        self._interrupted = False

    def _retire(self) -> None:
        for job, context in [pair for pair in self._running if pair[0].finished or pair[0].cancelled]:
            self._running.remove((job, context))
            if not job.finished:
                job.abandon()
            if job.context is None:
                self._prefixes.put(context)

    def _admit(self) -> None:
        while self._waiting and sum(not job.is_ahead for job, _ in self._running) < _MOST_RUNNING:
            job = self._waiting[0]
            if job.cancelled:
                job.abandon()
            else:
                self._start(job)
            self._waiting.popleft()

    def _start(self, job: Job) -> None:
        # Kept logits cannot stand in for a hidden state.
        usable = job.tokens[: job.first_output] if job.hidden else job.tokens
        if context := job.context:
            context.rewind(context.reusable(usable, job.first_output))
        else:
            context = self._prefixes.take(usable, job.first_output, [each for _, each in self._running])
        job.cached_tokens = len(context.tokens)
        self._running.append((job, context))
        if context.logits is not None and job.cached_tokens > job.first_output:
            self._deliver(job, context.logits[None].copy())

    def _plan(self) -> list[tuple[Job, Context, Feed]]:
        """Jobs that need one token go first, so that a long prompt stalls them only for a batch."""
        ready = [pair for pair in self._running if not pair[0].finished and not pair[0].is_ahead]
        if len(ready) > 1:
            ready.sort(key=lambda pair: len(pair[0].tokens) - len(pair[1].tokens) > 1)
            # One pass gives logits or hidden states. The latter never last long, so they may go first.
            ready = [pair for pair in ready if pair[0].hidden] or ready
        batch: list[tuple[Job, Context, Feed]] = []
        room = self._batch_size
        for job, context in ready:
            start = len(context.tokens)
            if tokens := job.tokens[start : start + room]:
                n_outputs = max(0, start + len(tokens) - job.first_output)
                batch.append((job, context, (context.sequence, tokens, n_outputs)))
                room -= len(tokens)
        return batch

    def _compute(self, batch: list[tuple[Job, Context, Feed]]) -> None:
        hidden = batch[0][0].hidden
        try:
            results = self._engine.step(
                [feed for _, _, feed in batch], hidden, lambda: any(job.cancelled for job, _, _ in batch)
            )
        except CancelledError:
            return
        except Error as error:
            for job, _, _ in batch:
                job.error, job.finished = error, True
            return
        row = 0
        for job, context, feed in batch:
            rows = results[row : row + feed[2]]
            row += feed[2]
            context.record(feed, rows[-1] if feed[2] and not hidden else None)
            if feed[2]:
                self._deliver(job, rows)

    def _deliver(self, job: Job, rows: Floats) -> None:
        try:
            job.first_output += len(rows)
            job.accept(rows)
        except BaseException as error:
            # The job may be half updated, so it cannot go on. Only an interrupt is the driver's concern.
            is_its_own = isinstance(error, Exception)
            job.error, job.finished = error if is_its_own else CancelledError("interrupted"), True
            if not is_its_own:
                raise
