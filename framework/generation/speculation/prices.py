"""Which guesses are worth a row of the pass."""

import itertools
import operator
from collections.abc import Sequence

import attrs

from framework.generation.jobs import NO_GUESSES, Guesses, Offer

_BRANCHING = 0.015  # passes, for a copy of the cache's last page


@attrs.define
class Choice:
    guesses: Guesses
    expected: float = 0  # right guesses
    gain: float = 0  # in tokens, beyond what checking them costs

    @property
    def n_rows(self) -> int:
        return len(self.guesses.tokens) + len(self.guesses.alternatives)


class Prices:
    """What time is worth, in tokens: a busy model, or a text that is easy to guess, has more to lose.

    `rate` is the tokens that the text would get for the time of one row, if it were alone.
    """

    def __init__(self, offer: Offer, rate: float) -> None:
        self.costs = offer.costs
        self._offer = offer
        self._of_pass = rate * offer.n_texts / offer.costs.of_rows(offer.n_texts)

    def of_passes(self, count: float) -> float:
        return self._of_pass * count

    def of_guesses(self, count: int) -> float:
        return self.of_passes(self.costs.of_guesses(self._offer.n_rows, count))

    def choose(
        self, tokens: list[int], chances: list[float], runners_up: Sequence[tuple[int, float]] = ()
    ) -> Choice:
        """Each chance, also a runner-up's, holds if the tokens before it are right."""
        reached = [1, *itertools.accumulate(chances, operator.mul)]
        rows: list[tuple[float, int | None]] = [(each, None) for each in reached[1:]]
        for index, (token, chance) in enumerate(runners_up):
            # Never before the guess that it is an alternative to.
            worth = min(reached[index] * chance, reached[index + 1]) - self.of_passes(_BRANCHING)
            rows += [(worth, index)] if token >= 0 else []
        rows.sort(key=operator.itemgetter(0), reverse=True)
        totals = [0, *itertools.accumulate(worth for worth, _ in rows[: self._offer.most])]
        gains = [total - self.of_guesses(count) for count, total in enumerate(totals)]
        if not (count := gains.index(max(gains))):
            return Choice(NO_GUESSES)
        others = {index: runners_up[index][0] for _, index in rows[:count] if index is not None}
        return Choice(Guesses(tokens[: count - len(others)], others), totals[count], gains[count])
