"""Guesses that the text goes on as it did where its last tokens came before."""

from framework.generation.speculation.odds import OddsByEvidence
from framework.native.bindings import native

_LONGEST = 32
_CHANCE_BY_LENGTH: dict[float, float] = {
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

    def __init__(self, history: list[int]) -> None:
        self._history = history
        self._matches = native.EarlierMatches(history, _LONGEST)
        self._odds = OddsByEvidence(_CHANCE_BY_LENGTH)
        self._position = self._length = 0

    def observe(self, token: int) -> None:
        # A guess is scored even when it was not tried, which costs nothing.
        if self._length:
            self._odds[self._length].record(self._history[self._position] == token)
        self._position, self._length = self._matches.push(token)

    @property
    def chance(self) -> float:
        """Of the first guess."""
        return self._odds[self._length].chance if self._length else 0

    def guesses(self, count: int) -> tuple[list[int], list[float]]:
        """With the chance of each, if those before it are right."""
        if not self._length:
            return [], []
        # A passage that runs up to the present is a loop.
        tokens = (self._history[self._position : self._position + count] * count)[:count]
        return tokens, [self._odds[self._length + index].chance for index in range(count)]
