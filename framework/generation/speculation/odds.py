"""How often guesses are right."""

import bisect
import copy
from collections.abc import Mapping

_PRIOR_WEIGHT = 6  # as so many observations
_LEAST_GAIN = 0.04


class Odds:
    """A running estimate, which follows the text as it changes. `usual` learns from it, and outlives it."""

    def __init__(self, chance: float, usual: "Odds | None" = None) -> None:
        self.chance = chance
        self._usual = usual
        self._count = _PRIOR_WEIGHT

    def record(self, was_right: bool) -> None:
        self._count += 1
        self.chance += max(1 / self._count, _LEAST_GAIN) * (was_right - self.chance)
        if self._usual:
            self._usual.record(was_right)


class OddsByEvidence:
    """One estimate for each range of a measure. `priors` has a first chance for the start of each."""

    def __init__(self, priors: Mapping[float, float]) -> None:
        self._starts = list(priors)[1:]
        self._odds = list(map(Odds, priors.values()))

    def for_one_text(self) -> "OddsByEvidence":
        """Estimates that begin where these stand, and move faster."""
        own = copy.copy(self)
        own._odds = [Odds(each.chance, each) for each in self._odds]
        return own

    def __getitem__(self, evidence: float) -> Odds:
        return self._odds[bisect.bisect(self._starts, evidence)]
