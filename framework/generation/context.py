"""A sequence in the engine, with the tokens that it has seen."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from framework.errors import OutOfMemoryError
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.runtime.engine import Engine


def shared_length(a: list[int], b: list[int]) -> int:
    """The length of the common prefix, in time proportional to it."""
    length, end = 0, min(len(a), len(b))
    if a[:1] != b[:1]:
        return 0
    for stride in 256, 16, 1:
        while length + stride <= end and a[length : length + stride] == b[length : length + stride]:
            length += stride
    return length


class Context:
    """`tokens` holds only what was evaluated, so an interrupted step leaves nothing false behind.

    Only the job that made a context changes it. Everyone else works on a fork.
    """

    def __init__(
        self, engine: Engine, make: Callable[[object], int] | None = None, tokens: Sequence[int] = ()
    ) -> None:
        """`make` is given the owner of the sequence that it makes. Without it, the sequence is empty."""
        self.engine = engine
        self.sequence = (make or engine.create)(self)
        self.tokens = list(tokens)
        # [1, n_vocab] after the last token, where known: a recurrent state cannot compute them again.
        self.logits: Floats | None = None
        # Those after its last tokens, which were guesses, until its job has read them or gone another way.
        self.unread: Floats | None = None
        self.branches: dict[int, tuple[Context, Floats]] = {}  # by a guess's position, with its hidden state
        self.has_earlier_states = False  # since the last rewind, a recurrence may be keeping some
        self.shift_floor = 0  # after a shift: the shortest length, other than 0, that it can go back to

    @property
    def is_shifted(self) -> bool:
        """Whether it still bears traces of erased tokens, so that its results are not a fresh run's."""
        return self.shift_floor > 0

    def fork(self, length: int | None = None) -> "Context":
        twin = Context(self.engine, partial(self.engine.copy, self.sequence), self.tokens)
        twin.shift_floor = self.shift_floor
        twin.logits = None if self.logits is None else self.logits.copy()
        twin.rewind(len(self.tokens) if length is None else length)
        return twin

    def fork_earlier(self, length: int) -> "Context":
        """From within the last pass, if the engine was told to expect it."""
        twin = Context(
            self.engine, partial(self.engine.copy_earlier, self.sequence, length), self.tokens[:length]
        )
        twin.shift_floor = self.shift_floor
        return twin

    def branch(self, borrowed: list[int]) -> "Context":
        """For another guess, after these first tokens of the next pass."""
        twin = Context(
            self.engine, partial(self.engine.branch, self.sequence, len(borrowed)), self.tokens + borrowed
        )
        twin.shift_floor, twin.has_earlier_states = self.shift_floor, True
        return twin

    def reusable(self, tokens: list[int], first_output: int) -> int:
        """How many of `tokens` need no evaluating, if results are wanted from `first_output` on."""
        shared = shared_length(self.tokens, tokens)
        knows_result = self.logits is not None and shared == len(self.tokens) == first_output + 1
        length = shared if knows_result else min(shared, first_output)
        return length if length and self.can_rewind(length) else 0

    def can_rewind(self, length: int) -> bool:
        if length >= len(self.tokens):
            return True
        return not self.engine.is_recurrent and length >= self._earliest()

    def rewind(self, length: int) -> None:
        """Keeps `length` tokens, or none if a window or a recurrent state cannot go back so far.

        Also drops from the engine whatever an interrupt kept from being recorded here.
        """
        self.unread, self.branches, self.has_earlier_states = None, {}, False
        if min(length, len(self.tokens)) < self._earliest():
            length = 0
        if length < len(self.tokens):
            self.logits = None
            del self.tokens[length:]
        self.engine.trim(self.sequence, len(self.tokens))
        if not self.tokens:
            self.shift_floor = 0

    def _earliest(self) -> int:
        return max(self.shift_floor, self.engine.earliest(self.sequence))

    def erase(self, first: int, count: int) -> None:
        """Forgets `count` tokens. What was computed for the later ones is kept, if it can be moved."""
        before = self.tokens, self.logits, self.shift_floor
        # Until the engine is done, claim nothing.
        self.tokens, self.logits, self.shift_floor = [], None, 1
        try:
            is_moved = self.engine.erase(self.sequence, first, count)
        except OutOfMemoryError:
            self.tokens, self.logits, self.shift_floor = before
            raise
        if is_moved:
            tokens = before[0][:first] + before[0][first + count :]
            self.shift_floor = len(tokens) if self.engine.footprint.outgrows_window(len(tokens)) else 1
            self.tokens = tokens
        else:
            self.tokens, self.logits, self.shift_floor = before
            self.rewind(first)

    def parts(self) -> Iterator[Bytes]:
        """What the engine holds, for `restored`."""
        yield from self.engine.save(self.sequence)

    @classmethod
    def restored(
        cls,
        engine: Engine,
        tokens: Sequence[int],
        logits: Floats | None,
        shift_floor: int,
        parts: Iterable[Bytes],
    ) -> "Context":
        context = cls(engine, partial(engine.restore, len(tokens), parts), tokens)
        context.logits, context.shift_floor = None if logits is None else logits.copy(), shift_floor
        return context
