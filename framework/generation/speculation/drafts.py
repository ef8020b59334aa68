"""Models that guess: what is known of one, and how each kind follows a text."""

import abc
import functools
from collections.abc import Callable
from typing import Protocol

import attrs

from framework.formats.codecs import Floats
from framework.generation.context import Context, shared_length
from framework.generation.costs import MOST_ROWS
from framework.generation.speculation.odds import Odds, OddsByEvidence
from framework.runtime.engine import Engine

# By how far the draft's choice led its next one, as a logarithm.
_CHANCE_BY_LEAD = {0: 0.45, 0.4: 0.55, 0.8: 0.65, 1.5: 0.75, 2.5: 0.85, 4: 0.95}
_RUNNER_UP_BY_LEAD = {0: 0.25, 0.4: 0.2, 0.8: 0.15, 1.5: 0.05}
REACH = 2048  # tokens that a draft keeps a cache for; lookup finds what is further back
KEPT_START = 4  # tokens, on which attention rests
PREFILL_SHARE = 0.1  # what a token of a prompt costs beside a decoded one


@attrs.define(eq=False)
class Draft:
    """A draft of one model. What it learns serves all of that model's texts."""

    engine: Engine
    cost: float  # of a guess, in the model's passes
    follow: "Callable[[Draft, Callable[[], bool]], Drafter]"  # given when to stop
    is_optional: bool = True  # nobody asked for it, so its failure only ends its use
    is_broken: bool = False
    odds: Odds = attrs.Factory(lambda: Odds(0.75))
    by_lead: OddsByEvidence = attrs.Factory(lambda: OddsByEvidence(_CHANCE_BY_LEAD))
    runner_up: OddsByEvidence = attrs.Factory(lambda: OddsByEvidence(_RUNNER_UP_BY_LEAD))
    allowance: float = 0  # the passes that it may spend on showing that it pays again

    def __attrs_post_init__(self) -> None:
        self.engine.expect_changing_shapes()


class Drafter(abc.ABC):
    """Follows one text. A round is `begin` and any number of `advance`, which fill `logits`, then `end`."""

    n_states = 0  # of a prompt's last tokens, whose hidden states it wants, with all later ones
    most_guesses = MOST_ROWS  # in a round

    def __init__(self, draft: Draft, should_stop: Callable[[], bool]) -> None:
        self._engine = draft.engine
        self._should_stop = should_stop

    def backlog(self, tokens: list[int]) -> float:
        """What it must read first, in guesses."""
        return 0

    @abc.abstractmethod
    def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
        """`context` is the model's, which holds all `tokens` but the last."""

    @abc.abstractmethod
    def advance(self, token: int, logits: Floats) -> None: ...

    def end(self) -> None:  # noqa: B027
        """Also after a failure."""

    def take_states(self, position: int, states: Floats) -> None:  # noqa: B027
        """The model's hidden states from that position on, if it wants any."""

    def close(self) -> None:  # noqa: B027
        """The text has ended."""


class CopyDrafter(Drafter):
    """A rounded copy reads the model's own cache, so it needs no prompt and no memory of its own."""

    _ahead: Context | None = None

    def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
        self._ahead = Context(context.engine, functools.partial(context.engine.copy, context.sequence))
        self.advance(tokens[-1], logits)

    def advance(self, token: int, logits: Floats) -> None:
        assert self._ahead
        self._engine.step([(self._ahead.sequence, [token], 1)], self._should_stop, logits)

    def end(self) -> None:
        self._ahead = None


class Keeper(Protocol):
    last_draft: Context | None


class ModelDrafter(Drafter):
    """A smaller model. `keeper` holds its context between texts, until its own budget wants the memory."""

    def __init__(
        self,
        keeper: Keeper,
        context_length: int,
        batch_size: int,
        draft: Draft,
        should_stop: Callable[[], bool],
    ) -> None:
        super().__init__(draft, should_stop)
        self._keeper = keeper
        reach = min(REACH, context_length)
        self._room = reach - reach // 8  # for the text
        self.most_guesses = 1 + reach - self._room
        self._batch_size = batch_size
        self._context: Context | None = None
        self._ahead: Context | None = None  # the one that reads the guesses

    def backlog(self, tokens: list[int]) -> float:
        held, read = self._context or self._keeper.last_draft, self._within_reach(tokens)
        return PREFILL_SHARE * (len(read) - (shared_length(held.tokens, read) if held else 0))

    def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
        engine, read = self._engine, self._within_reach(tokens)
        own, self._context = self._context, None  # a failure may leave it half updated
        if own is None:
            last, self._keeper.last_draft = self._keeper.last_draft, None
            own = last if last and last.engine is engine else Context(engine)
        if max(read) >= engine.n_vocab:  # the model's vocabulary may be padded further
            read = [token if token < engine.n_vocab else 0 for token in read]
        own.rewind(min(shared_length(own.tokens, read), len(read) - 1))
        while len(own.tokens) < len(read):
            self._feed(own, read[len(own.tokens) : len(own.tokens) + self._batch_size], logits)
        self._context = own

    def advance(self, token: int, logits: Floats) -> None:
        assert self._context
        self._ahead = self._ahead or (self._context.fork() if self._engine.forgets else self._context)
        self._feed(self._ahead, [token], logits)

    def end(self) -> None:
        self._ahead = None

    def close(self) -> None:
        self._keeper.last_draft, self._context = self._context or self._keeper.last_draft, None

    def _within_reach(self, tokens: list[int]) -> list[int]:
        """Cut by halves of its reach, so that it seldom has to start again."""
        room = self._room
        if len(tokens) <= room:
            return tokens
        step, kept = max(room // 2, 1), min(KEPT_START, room // 4)
        return tokens[:kept] + tokens[kept - (room - len(tokens)) // step * step :]

    def _feed(self, context: Context, tokens: list[int], logits: Floats) -> None:
        self._engine.step([(context.sequence, tokens, 1)], self._should_stop, logits)
        context.tokens += tokens
