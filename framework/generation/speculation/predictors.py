"""Drafts that were trained beside their model, and read each token with the state that it was chosen from."""

import math
from collections.abc import Callable

import numpy as np

from framework.formats.codecs import Floats
from framework.generation.context import Context
from framework.generation.costs import MOST_ROWS
from framework.generation.speculation.drafts import KEPT_START, REACH, Draft, Drafter

# What an earlier token costs beside a guess: only its keys and values are computed.
_CATCHING_UP = 0.03


class _Predicting(Drafter):
    def __init__(self, draft: Draft, should_stop: Callable[[], bool]) -> None:
        super().__init__(draft, should_stop)
        self._position = 0  # of the first of the model's states that it holds
        self._states: list[Floats] = []
        self._state = np.empty((1, draft.engine.width), np.float32)  # its own, after the last token

    def _n_unread(self, tokens: list[int]) -> int:
        """0 unless it holds the state that the last token was chosen from."""
        count = len(tokens) - 1 - self._position
        return count if 0 < count <= len(self._states) else 0

    def _feed(self, sequence: int, tokens: list[int], states: Floats, logits: Floats) -> None:
        self._engine.step([(sequence, tokens, 1)], self._should_stop, logits, [1], self._state, states)


class PredictorDrafter(_Predicting):
    """Layers with a cache of their own. It starts where the model's states do, so not in a cached prefix."""

    n_states = 256

    def __init__(self, draft: Draft, should_stop: Callable[[], bool]) -> None:
        super().__init__(draft, should_stop)
        self._context: Context | None = None
        self._n_certain = 0  # of the tokens in it; the rest are guesses

    def take_states(self, position: int, states: Floats) -> None:
        kept = position - self._position
        if not 0 <= kept <= len(self._states):
            self._context, self._position, kept = None, position, 0
        self._states[kept:] = [each.copy() for each in states]
        if (dropped := len(self._states) - self.n_states) > 0:
            self._context, self._position = None, self._position + dropped
            del self._states[:dropped]

    def backlog(self, tokens: list[int]) -> float:
        return _CATCHING_UP * (self._n_unread(tokens) or math.inf)

    def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
        new = tokens[self._position + 1 :]
        own = self._context or Context(self._engine)
        self._context = None  # a failure may leave it half updated
        own.rewind(self._n_certain)
        if len(own.tokens) > REACH:
            own.erase(KEPT_START, REACH // 2)
        self._read(own, new, np.array(self._states[: len(new)]), logits)
        self._context, self._n_certain = own, len(own.tokens)
        self._position, self._states = len(tokens) - 1, []

    def advance(self, token: int, logits: Floats) -> None:
        assert self._context
        self._read(self._context, [token], self._state.copy(), logits)

    def close(self) -> None:
        self._context = None

    def _read(self, context: Context, tokens: list[int], states: Floats, logits: Floats) -> None:
        self._feed(context.sequence, tokens, states, logits)
        context.tokens += tokens


class AssistantDrafter(_Predicting):
    """Layers that read the model's cache and write none, so every guess is made at the same position."""

    n_states = 1
    _sequence = -1

    def take_states(self, position: int, states: Floats) -> None:
        kept = states[-MOST_ROWS:]
        self._position, self._states = position + len(states) - len(kept), list(kept.copy())

    def backlog(self, tokens: list[int]) -> float:
        return 0 if self._n_unread(tokens) else math.inf

    def begin(self, context: Context, tokens: list[int], logits: Floats) -> None:
        self._sequence = context.sequence
        self._feed(self._sequence, tokens[-1:], self._states[self._n_unread(tokens) - 1][None], logits)

    def advance(self, token: int, logits: Floats) -> None:
        self._feed(self._sequence, [token], self._state.copy(), logits)
