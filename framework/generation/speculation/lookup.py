"""Guesses that the text goes on as it did where its last tokens came before."""

from framework.generation.speculation.odds import Odds, OddsByEvidence
from framework.native.bindings import native

_LONGEST = 32
_LEAST_CHANCE = 0.15  # below which a guess is not worth weighing
CHANCE_BY_LENGTH: dict[float, float] = {
    1: 0.1,
    2: 0.2,
    3: 0.35,
    4: 0.5,
    6: 0.65,
    9: 0.8,
    16: 0.9,
    _LONGEST: 0.95,
}


class Lookup:
    """`history` is the whole text, a conversation's earlier turns included, and grows with it."""

    def __init__(self, history: list[int], usual: OddsByEvidence) -> None:
        self._history = history
        self._matches = native.EarlierMatches(history, _LONGEST)
        self._odds = usual.for_one_text()
        self._position = self._length = 0
        self._next_odds: Odds | None = None

    def observe(self, token: int) -> bool:
        """Whether it now has a guess."""
        # A guess is scored even when it was not tried, which costs nothing.
        if self._next_odds:
            self._next_odds.record(self._history[self._position] == token)
        self._position, self._length = self._matches.push(token)
        odds = self._next_odds = self._odds[self._length] if self._length else None
        return odds is not None and odds.chance > _LEAST_CHANCE

    def guesses(self, most: int) -> tuple[list[int], list[float]]:
        """With the chance of each, if those before it are right."""
        chances: list[float] = []
        all_right = 1.0
        for length in range(self._length, self._length + most) if self._length else ():
            chance = self._odds[length].chance
            if (all_right := all_right * chance) <= _LEAST_CHANCE:
                break
            chances.append(chance)
        count = len(chances)
        # A passage that runs up to the present is a loop.
        return (self._history[self._position : self._position + count] * count)[:count], chances
