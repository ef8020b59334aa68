"""A sequence in the engine, with the tokens that it has seen."""

import weakref
from collections.abc import Sequence

import numpy as np

from framework.formats.conversion import Floats
from framework.runtime.engine import Engine, Feed


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the common prefix."""
    shorter = min(len(a), len(b))
    if a[:shorter] == b[:shorter]:
        return shorter
    return int(np.argmax(np.array(a[:shorter]) != np.array(b[:shorter])))


class Context:
    """`tokens` holds only what was evaluated, so an interrupted step leaves nothing false behind."""

    def __init__(self, engine: Engine, sequence: int | None = None, tokens: Sequence[int] = ()) -> None:
        self.engine = engine
        self.sequence = engine.create() if sequence is None else sequence
        self.tokens = list(tokens)
        self.logits: Floats | None = (
            None  # after the last token, where known: a recurrent state cannot redo it
        )
        self.release = weakref.finalize(self, engine.release, self.sequence)

    def fork(self) -> "Context":
        twin = Context(self.engine, self.engine.copy(self.sequence), self.tokens)
        twin.logits = self.logits
        return twin

    def reusable(self, tokens: Sequence[int], first_output: int) -> int:
        """How many of `tokens` need no evaluating, if results are wanted from `first_output` on."""
        shared = shared_length(self.tokens, tokens)
        knows_result = self.logits is not None and shared == len(self.tokens) == first_output + 1
        length = shared if knows_result else min(shared, first_output)
        return 0 if self.engine.is_recurrent and length < len(self.tokens) else length

    def rewind(self, length: int) -> None:
        """Keeps `length` tokens, or none if the state is recurrent and would have to go back."""
        if length < len(self.tokens):
            self.logits = None
            del self.tokens[0 if self.engine.is_recurrent else length :]
        self.settle()

    def settle(self) -> None:
        """Drops from the engine what an interrupt kept from being recorded here."""
        if self.engine.is_recurrent and self.engine.length(self.sequence) != len(self.tokens):
            self.tokens, self.logits = [], None
        self.engine.trim(self.sequence, len(self.tokens))

    def record(self, feed: Feed, logits: Floats | None) -> None:
        self.logits = None
        self.tokens += feed[1]
        self.logits = logits
