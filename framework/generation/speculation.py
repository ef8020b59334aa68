"""Guesses at the next tokens. The model checks them all in one pass, and samples as it would without them."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING

from framework.errors import CancelledError, OutOfMemoryError
from framework.generation.context import Context, shared_length

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_ROW_COST = 0.25  # what checking one more token is taken to cost, as a share of a pass
_MATCH_SIZES = (8, 4, 2)
_PROBE_INTERVAL = 24  # tokens after which a draft model that has stopped paying is first tried again


class _Odds:
    """A running estimate of how often a guess is right."""

    def __init__(self, initial: float) -> None:
        self._chance = initial

    def record(self, was_right: bool) -> None:
        self._chance += 0.15 * (was_right - self._chance)

    def worthwhile(self, cost: float, most: int) -> int:
        """How many guesses in a row are each likely enough to repay `cost`."""
        count, chance = 0, self._chance
        while count < most and chance > cost:
            count, chance = count + 1, chance * self._chance
        return count


class Drafter(abc.ABC):
    @abc.abstractmethod
    def guess(self, tokens: list[int], most: int) -> list[int]:
        """What may follow `tokens`, which are those that the model has in its context."""

    @abc.abstractmethod
    def observe(self, token: int) -> None:
        """Learns the token that was chosen."""

    def close(self) -> None:  # noqa: B027
        """The generation has ended."""


class Lookup(Drafter):
    """Guesses that the text goes on as it did where its last few tokens came before."""

    def __init__(self, history: list[int]) -> None:
        self._history = history
        self._after: dict[tuple[int, ...], int] = {}  # the position that last followed these tokens
        self._odds = {size: _Odds(min(0.8, size / 7)) for size in _MATCH_SIZES}
        for size in _MATCH_SIZES:
            runs = zip(*(history[offset:] for offset in range(size)), strict=False)
            self._after.update(zip(runs, range(size, len(history)), strict=False))
        self._match = self._look_up()

    def guess(self, tokens: list[int], most: int) -> list[int]:
        if not self._match:
            return []
        position, odds = self._match
        count = odds.worthwhile(_ROW_COST, most)
        # A passage that runs up to the present is a loop.
        return (self._history[position : position + count] * count)[:count]

    def observe(self, token: int) -> None:
        # A guess is scored even when it was not tried, which costs nothing.
        if self._match:
            position, odds = self._match
            odds.record(self._history[position] == token)
        self._match = self._look_up()

    def _look_up(self) -> tuple[int, _Odds] | None:
        history, match = self._history, None
        for size in _MATCH_SIZES:
            if size <= len(history):
                run = tuple(history[-size:])
                if not match and run in self._after:
                    match = self._after[run], self._odds[size]
                self._after[run] = len(history)
        return match


class DraftModel(Drafter):
    """Guesses the tokens that a smaller model likes best."""

    def __init__(self, target: "Runner", draft: "Runner", should_stop: Callable[[], bool]) -> None:
        target.require_same_vocabulary(draft)
        self._draft, self._budget = draft, draft.driver.budget
        self._n_vocab = min(target.engine.n_vocab, draft.engine.n_vocab)
        self._should_stop = should_stop
        self._cost = _ROW_COST / 2 + draft.weight_bytes / target.weight_bytes
        self._odds = _Odds(0.75)
        self._context: Context | None = None
        self._expected: list[int] = []
        self._until_probe = 0
        self._interval = _PROBE_INTERVAL

    def guess(self, tokens: list[int], most: int) -> list[int]:
        count = self._odds.worthwhile(self._cost, most)
        if count:
            self._interval = _PROBE_INTERVAL
        elif self._until_probe <= 0:
            count, self._interval = min(2, most), 2 * self._interval
        count = min(count, self._draft.context_length - len(tokens) + 1)
        if count <= 0:
            return []
        self._until_probe = self._interval
        try:
            self._expected = self._continuation(tokens, count)
        except CancelledError:
            return []
        except OutOfMemoryError:  # guesses are not worth anyone's memory
            self._context = self._budget.last_draft = None
            return []
        except BaseException:
            self._context = None  # it may be half updated
            raise
        return self._expected.copy()

    def observe(self, token: int) -> None:
        self._until_probe -= 1
        if self._expected:
            was_right = self._expected.pop(0) == token
            self._odds.record(was_right)
            if not was_right:
                self._expected = []

    def close(self) -> None:
        self._budget.last_draft, self._context = self._context or self._budget.last_draft, None

    def _continuation(self, tokens: list[int], count: int) -> list[int]:
        engine = self._draft.engine
        if self._context is None:
            last = self._budget.last_draft
            self._context = last.fork() if last and last.engine is engine else Context(engine)
        context = self._context
        # One of the two models may have more rows than the tokenizer has tokens.
        known = (
            [token if token < self._n_vocab else 0 for token in tokens]
            if max(tokens) >= self._n_vocab
            else tokens
        )
        context.rewind(min(shared_length(context.tokens, known), len(known) - 1))
        while len(known) - len(context.tokens) > self._draft.batch_size:
            self._feed(context, known[len(context.tokens) : len(context.tokens) + self._draft.batch_size])
        guesses = [self._feed(context, known[len(context.tokens) :])]
        if engine.forgets and count > 1:
            context = context.fork()
        while len(guesses) < count:
            guesses.append(self._feed(context, guesses[-1:]))
        return guesses

    def _feed(self, context: Context, tokens: list[int]) -> int:
        logits = context.engine.step([(context.sequence, tokens, 1)], self._should_stop)
        context.tokens += tokens
        return int(logits[0, : self._n_vocab].argmax())
