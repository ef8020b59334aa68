"""What a row's turns measured, as medians and ratios."""

import statistics

import attrs

from .engines import BASELINE, OURS, Figures
from .rows import Row
from .worker import Figure

RATES = ("prompt", "generation")
"""Figures in tokens per second. For seconds and bytes, less is better."""
MEMORY_ALLOWANCE = 1.15
ENOUGH_OF_CEILING = 0.9
"""Generation that reads at this share of a bare read's speed has met any target."""


@attrs.frozen
class Series:
    """An engine's turns at its best setting for one figure. Those of one index were taken together."""

    setting: str
    values: list[float]


@attrs.define
class Result:
    row: Row
    file_size: int
    weight_bytes: int
    """Those that one token reads."""
    series: dict[str, dict[str, Series]] = attrs.field(factory=dict)
    """By engine and figure."""
    sizes: dict[str, Figures] = attrs.field(factory=dict)
    ceilings: list[float] = attrs.field(factory=list)
    """The bytes per second of a bare read, after each of our turns of generation."""
    errors: dict[str, str] = attrs.field(factory=dict)

    def values(self, engine: str, figure: str) -> list[float]:
        series = self.series.get(engine, {}).get(figure)
        return series.values if series else []

    def value(self, engine: str, figure: str) -> float | None:
        return median(self.values(engine, figure))

    def size(self, engine: str, name: str) -> float | None:
        return self.sizes.get(engine, {}).get(name)

    def ratios(self, figure: str, peer: str = BASELINE) -> list[float]:
        """How many times as fast as the peer we were, turn by turn."""
        pairs = zip(self.values(OURS, figure), self.values(peer, figure), strict=False)
        return [ours / theirs if figure in RATES else theirs / ours for ours, theirs in pairs]

    def ratio(self, figure: str, peer: str = BASELINE) -> float | None:
        return median(self.ratios(figure, peer))

    def spread(self, figure: str) -> tuple[float, float] | None:
        """The quartiles of the ratios, or of fewer than five the least and the greatest."""
        ratios = self.ratios(figure)
        if len(ratios) < 5:
            return (min(ratios), max(ratios)) if ratios[1:] else None
        low, _, high = statistics.quantiles(ratios, method="inclusive")
        return low, high

    def share_of_ceiling(self, engine: str) -> float | None:
        """A token reads its weights and its sequence's cache."""
        context = self.size(OURS, "context")
        if context is None:
            return None
        pairs = zip(self.values(engine, "generation"), self.ceilings, strict=False)
        return median([rate * (self.weight_bytes + context) / ceiling for rate, ceiling in pairs])

    def is_met(self, figure: Figure) -> bool | None:
        if (ratio := self.ratio(figure)) is None:
            return None
        share = self.share_of_ceiling(OURS) if figure == "generation" else None
        return ratio >= self.row.targets[figure] or (share or 0) >= ENOUGH_OF_CEILING

    def memory_limit(self) -> float | None:
        interpreter, cache = self.size(OURS, "interpreter"), self.size(OURS, "cache")
        if interpreter is None or cache is None:
            return None
        return MEMORY_ALLOWANCE * self.file_size + cache + interpreter


def median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None
