"""The contexts that earlier calls left, so that a later one starts where its prompt departs from them."""

from collections.abc import Sequence

from framework.generation.context import Context, shared_length
from framework.runtime.engine import Engine

_MOST_KEPT = 64


class PrefixCache:
    """The newest context is always kept, and older ones while all fit in `budget` bytes."""

    def __init__(self, engine: Engine, budget: int) -> None:
        self._engine = engine
        self._budget = budget
        self._kept: list[Context] = []  # oldest first

    def take(self, tokens: Sequence[int], first_output: int, running: Sequence[Context] = ()) -> Context:
        """A context that holds as much of `tokens` as is known. It may share that with a `running` one."""
        scored = [(each.reusable(tokens, first_output), each) for each in (*self._kept, *running)]
        length, best = max(reversed(scored), key=lambda pair: pair[0], default=(0, None))
        context = best.fork() if best and length else Context(self._engine)
        context.rewind(length)
        # Before the new context grows, so that it can reuse the memory.
        self._shrink(self._budget - self._engine.size(len(tokens)), spare=0)
        return context

    def put(self, context: Context) -> None:
        context.settle()
        if not context.tokens:
            return
        if context.logits is not None:
            context.logits = context.logits.copy()  # not the whole batch that it is a view of
        self._kept = [each for each in self._kept if not self._covers(context, each)] + [context]
        self._shrink(self._budget, spare=1)

    def clear(self) -> None:
        self._kept = []

    def _covers(self, newer: Context, older: Context) -> bool:
        if self._engine.is_recurrent:
            return newer.tokens == older.tokens
        return shared_length(newer.tokens, older.tokens) == len(older.tokens)

    def _shrink(self, budget: int, spare: int) -> None:
        total = sum(self._engine.size(len(each.tokens)) for each in self._kept)
        while len(self._kept) > spare and (total > budget or len(self._kept) > _MOST_KEPT):
            oldest = self._kept.pop(0)
            total -= self._engine.size(len(oldest.tokens))
            oldest.release()
