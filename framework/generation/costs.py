"""What more rows add to a decoding pass, as measured on this machine."""

import math

MOST_ROWS = 32  # in a pass with guesses
_LEAST_ROW_COST = 0.02  # of a pass, for what is done with a guess outside it
_WELL_KNOWN = 4  # measurements
_FORGETTING_INTERVAL = 64


def _assumed(n_rows: int) -> float:
    """On the low side, so that a size is tried and measured."""
    return math.log(1 + 0.04 * (n_rows - 1) + 0.06 * max(n_rows - 4, 0))


def _clipped(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


class PassCosts:
    """A pass's time is a level, which moves with the context and the machine, times a factor for its rows.

    Both are kept as logarithms. Costs are in passes of one row.
    """

    def __init__(self) -> None:
        self._level: float | None = None
        self._factors = [_assumed(max(n_rows, 1)) for n_rows in range(MOST_ROWS + 1)]
        self._counts = [0, _WELL_KNOWN, *[0] * (MOST_ROWS - 1)]
        self._n_recorded = 0

    def of_rows(self, n_rows: int) -> float:
        return math.exp(self._factors[n_rows])

    def of_guesses(self, n_rows: int, n_guesses: int) -> float:
        return max(self.of_rows(n_rows + n_guesses) - self.of_rows(n_rows), _LEAST_ROW_COST * n_guesses)

    def revised(self, cost: float, seconds: float) -> float:
        """The estimate `cost` of some other work, now that it has taken so long."""
        if self._level is None:
            return cost
        return cost * math.exp(0.1 * _clipped(math.log(seconds / cost) - self._level, 0.7))

    def record(self, n_rows: int, seconds: float) -> None:
        level = math.log(seconds) - self._factors[n_rows]
        error = 0 if self._level is None else level - self._level
        count = self._counts[n_rows]
        self._level = level - error + (0.3 if count >= _WELL_KNOWN else 0.05) * _clipped(error, 0.7)
        if n_rows > 1:
            self._counts[n_rows] += 1
            change = max(0.03, 1 / (count + 2)) * _clipped(error, 0.25)
            for size in range(n_rows, MOST_ROWS + 1):
                if size == n_rows or not self._counts[size]:
                    self._factors[size] += change
        self._n_recorded += 1
        if self._n_recorded % _FORGETTING_INTERVAL == 0:
            # A size that a disturbance made look dear would otherwise never be tried again.
            self._factors = [
                each - 0.03 * max(each - _assumed(max(size, 1)), 0) for size, each in enumerate(self._factors)
            ]
