"""The contexts that earlier calls left, so that a later one starts where its prompt departs from them."""

from collections.abc import Sequence

from framework.generation.context import Context, shared_length
from framework.generation.jobs import Job
from framework.native.bindings import native
from framework.runtime.engine import Engine

_MOST_KEPT = 128
# How far before a prompt's end a recurrent state is also kept, for when its last part is edited.
_SNAPSHOT_DISTANCES = (64, 512)
_SNAPSHOT_SPACING = 16  # fewer tokens than this are quicker to evaluate again


class PrefixCache:
    """The newest context is always kept, and older ones while all fit in `budget` bytes."""

    def __init__(self, engine: Engine, budget: int) -> None:
        self._engine = engine
        self._budget = budget
        self._kept: list[Context] = []  # least recently used first

    def best(self, job: Job, others: Sequence[Context]) -> tuple[int, Context | None]:
        """The context, here or among `others`, that saves `job` most tokens, and how many."""
        # Kept logits cannot stand in for a hidden state.
        tokens = job.tokens[: job.first_output] if job.hidden else job.tokens
        scored = [
            (each.reusable(tokens, job.first_output), each)
            for each in (*others, *reversed(self._kept))
            if not each.is_shifted
        ]
        return max(scored, key=lambda pair: pair[0], default=(0, None))

    def take(self, job: Job, others: Sequence[Context]) -> Context:
        """A new context that holds as much of the job's tokens as is known."""
        length, best = self.best(job, others)
        context = self._shifted(job, others, length)
        if context is None:
            context = best.fork(length) if best and length else Context(self._engine)
            if length and best in self._kept:
                self._kept.sort(key=lambda each: each is best)
        if job.leaves_prefix:
            if self._engine.is_recurrent:
                job.marks = sorted({*job.marks, *self._snapshots(job, length)})
            # Before the new context grows, so that it can reuse the memory.
            growth = self._engine.size(len(job.tokens)) - self._engine.size(length)
            self._shrink(self._budget - growth, spare=0)
        job.marks = [mark for mark in job.marks if mark > length]
        return context

    def put(self, context: Context) -> None:
        if context.tokens:
            self._kept = [each for each in self._kept if not self._covers(context, each)] + [context]
            self._shrink(self._budget, spare=1)

    def clear(self) -> None:
        self._kept = []

    def _shifted(self, job: Job, others: Sequence[Context], exact: int) -> Context | None:
        """Looks for what follows the job's kept tokens further on in a context, and moves it down."""
        keep = job.shift_from
        if keep is None:
            return None
        head, rest = job.tokens[:keep], job.tokens[keep : job.first_output]
        found = [
            (native.longest_match(rest, each.tokens, keep), each)
            for each in (*others, *reversed(self._kept))
            if each.tokens[:keep] == head
        ]
        (start, length), source = max(found, key=lambda pair: pair[0][1], default=((0, 0), None))
        # A few tokens saved, perhaps by chance, are not worth giving up exact results for.
        if source is None or keep + length <= exact or length < max(4, len(rest) // 2):
            return None
        context = source.fork(start + length)
        if start > keep:
            context.erase(keep, start - keep)
        return context

    def _snapshots(self, job: Job, cached: int) -> list[int]:
        end = job.first_output + 1
        # Where this prompt leaves an earlier one, such as after a system prompt, the next may leave it too.
        fork = max((shared_length(each.tokens, job.tokens) for each in self._kept), default=0)
        earlier = [fork, *(end - distance for distance in _SNAPSHOT_DISTANCES)]
        return [end, *(mark for mark in earlier if cached + _SNAPSHOT_SPACING <= mark < end)]

    def _covers(self, newer: Context, older: Context) -> bool:
        if self._engine.is_recurrent:
            return newer.tokens == older.tokens
        is_prefix = shared_length(newer.tokens, older.tokens) == len(older.tokens)
        return is_prefix and (older.is_shifted or not newer.is_shifted)

    def _shrink(self, budget: int, spare: int) -> None:
        total = sum(each.size for each in self._kept)
        while len(self._kept) > spare and (total > budget or len(self._kept) > _MOST_KEPT):
            total -= self._kept.pop(0).size
