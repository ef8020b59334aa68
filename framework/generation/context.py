"""A sequence in the engine, with the tokens that it has seen."""

import weakref
from collections.abc import Sequence

from framework.formats.codecs import Floats
from framework.runtime.engine import Engine


def shared_length(a: list[int], b: list[int]) -> int:
    """The length of the common prefix, in time proportional to it."""
    length, end = 0, min(len(a), len(b))
    if end == 0 or a[0] != b[0]:
        return 0
    for stride in 256, 16, 1:
        while length + stride <= end and a[length : length + stride] == b[length : length + stride]:
            length += stride
    return length


class Context:
    """`tokens` holds only what was evaluated, so an interrupted step leaves nothing false behind.

    Only the job that made a context changes it. Everyone else works on a fork.
    """

    def __init__(self, engine: Engine, sequence: int | None = None, tokens: Sequence[int] = ()) -> None:
        self.engine = engine
        self.sequence = engine.create() if sequence is None else sequence
        self.tokens = list(tokens)
        # [1, n_vocab] after the last token, where known: a recurrent state cannot compute them again.
        self.logits: Floats | None = None
        # It still bears traces of erased tokens, so its results are not a fresh run's.
        self.is_shifted = False
        weakref.finalize(self, engine.release, self.sequence)

    @property
    def size(self) -> int:
        """In bytes, as if it shared nothing."""
        return self.engine.size(len(self.tokens)) + (0 if self.logits is None else self.logits.nbytes)

    def fork(self, length: int | None = None) -> "Context":
        twin = Context(self.engine, self.engine.copy(self.sequence), self.tokens)
        twin.is_shifted = self.is_shifted
        twin.logits = None if self.logits is None else self.logits.copy()
        twin.rewind(len(self.tokens) if length is None else length)
        return twin

    def reusable(self, tokens: list[int], first_output: int) -> int:
        """How many of `tokens` need no evaluating, if results are wanted from `first_output` on."""
        shared = shared_length(self.tokens, tokens)
        knows_result = self.logits is not None and shared == len(self.tokens) == first_output + 1
        length = shared if knows_result else min(shared, first_output)
        return 0 if self.engine.is_recurrent and length < len(self.tokens) else length

    def rewind(self, length: int) -> None:
        """Keeps `length` tokens, or none if the state is recurrent and would have to go back.

        Also drops from the engine whatever an interrupt kept from being recorded here.
        """
        engine = self.engine
        if engine.is_recurrent and min(length, len(self.tokens)) != engine.length(self.sequence):
            length = 0
        if length < len(self.tokens):
            self.logits = None
            del self.tokens[length:]
        engine.trim(self.sequence, len(self.tokens))

    def erase(self, first: int, count: int) -> None:
        """Forgets `count` tokens, and keeps what was computed for the later ones."""
        # Until the engine is done, claim nothing.
        tokens, self.tokens, self.logits, self.is_shifted = self.tokens, [], None, True
        self.engine.erase(self.sequence, first, count)
        self.tokens = tokens[:first] + tokens[first + count :]
