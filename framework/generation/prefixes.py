"""The contexts that earlier calls left, so that a later one starts where its prompt departs from them."""

from collections.abc import Sequence

from framework.generation.context import Context, shared_length
from framework.generation.jobs import Job
from framework.native.bindings import native
from framework.runtime.engine import Engine

_MOST_KEPT = 128
# Without resume points: how far before a prompt's end a copy is kept, for when its last part is edited.
_SNAPSHOT_DISTANCES = (64, 512)
_SNAPSHOT_SPACING = 16  # fewer tokens than this are quicker to evaluate again
_STATE_BYTES_A_TOKEN = 1 << 20  # fresh memory for a copy takes about as long as a prompt's token


class PrefixCache:
    """Keeps the newest context, and older ones within `limit` bytes, until jobs need the memory."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.limit = 0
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
        """A new context that holds as much of the job's tokens as is known, once it has had its `erasure`."""
        if job.is_indivisible:
            return Context(self._engine)
        length, best = self.best(job, others)
        context = self._to_shift(job, others, length)
        if context is None:
            context = best.fork(length) if best and length else Context(self._engine)
            if length and best in self._kept:
                self._kept.sort(key=lambda each: each is best)
        if job.leaves_prefix:
            if self._engine.forgets:
                job.marks = sorted({*job.marks, *self._snapshots(job, length)})
            # Before the new context grows, so that it can reuse the memory.
            footprint = self._engine.footprint
            growth = footprint.of(len(job.tokens)) - footprint.of(length)
            self._shrink(self.limit - growth - len(job.marks) * footprint.state_bytes, spare=0)
        job.marks = [mark for mark in job.marks if mark > length]
        return context

    def put(self, context: Context) -> None:
        if context.tokens:
            if not self._engine.is_recurrent:
                context.logits = None  # one token computes them again, and they are outside the budget
            self._kept = [each for each in self._kept if not _covers(context, each)] + [context]
            self._shrink(self.limit, spare=1)

    def evict(self) -> bool:
        """Drops the least recently used context. False if there is none."""
        kept, self._kept = self._kept, self._kept[1:]
        return bool(kept)

    def clear(self) -> None:
        self._kept = []

    def _to_shift(self, job: Job, others: Sequence[Context], exact: int) -> Context | None:
        """Looks for what follows the job's kept tokens further on in a context, to be moved down."""
        keep = job.shift_from
        if keep is None or job.cached_tokens is not None:  # a job that was set aside goes on exactly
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
        if not source.can_rewind(start + length):
            return None
        context = source.fork(start + length)
        job.erasure = (keep, start - keep) if start > keep else None
        return context

    def _snapshots(self, job: Job, cached: int) -> list[int]:
        end = job.first_output + 1
        # Where this prompt leaves an earlier one, such as after a system prompt, the next may leave it too.
        fork = max((shared_length(each.tokens, job.tokens) for each in self._kept), default=0)
        earlier = [fork, *(job.resume_points or (end - distance for distance in _SNAPSHOT_DISTANCES))]
        marks = [mark for mark in earlier if cached + _SNAPSHOT_SPACING <= mark < end]
        worth = min(self._engine.footprint.state_bytes // _STATE_BYTES_A_TOKEN, _SNAPSHOT_SPACING)
        return [*marks, end] if end - cached >= worth else marks

    def _shrink(self, limit: int, spare: int) -> None:
        del self._kept[:-_MOST_KEPT]
        footprint = self._engine.footprint
        # At most, as if they shared nothing. It saves asking the engine, which may be far away.
        if sum(footprint.of(len(each.tokens), len(each.tokens)) for each in self._kept) <= limit:
            return
        while (
            len(self._kept) > spare
            and self._engine.bytes_held([each.sequence for each in self._kept]) > limit
        ):
            self.evict()


def _covers(newer: Context, older: Context) -> bool:
    """Whether `newer` can serve every prompt that `older` could."""
    if newer.engine.is_recurrent:
        return newer.tokens == older.tokens
    is_prefix = shared_length(newer.tokens, older.tokens) == len(older.tokens)
    if not is_prefix or (newer.is_shifted and not older.is_shifted):
        return False
    return newer.can_rewind(older.engine.earliest(older.sequence))
