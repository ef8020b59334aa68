"""What more rows add to a decoding pass, as measured on this machine."""

import collections
import itertools

MOST_ROWS = 32  # in a pass with guesses
_LEAST_ROW_COST = 0.02  # of a pass, for what is done with a guess outside it
_UNTRIED_ROW_COST = 0.05  # on the low side, so that a size is tried and measured
_REFERENCE_LIFE = 48  # passes
_SAMPLE_LIFE = 1024  # after which a size that a disturbance made look dear gets another try


class PassCosts:
    """A pass's time moves with the context and the machine, so it is compared with a recent plain one.

    Costs are in passes of one row.
    """

    def __init__(self) -> None:
        self._costs = [1 + _UNTRIED_ROW_COST * (n_rows - 1) for n_rows in range(MOST_ROWS + 1)]
        self._samples: dict[int, collections.deque[float]] = {}  # by the number of rows
        self._sampled_at: dict[int, int] = {}
        self._n_passes = 0
        self._reference = (0, 0, 0.0)  # when it ran, its texts and its seconds

    def needs_reference(self, n_texts: int) -> bool:
        """Whether the next pass should have no guesses."""
        ran, texts, _ = self._reference
        return texts != n_texts or self._n_passes > ran + _REFERENCE_LIFE

    def forget_reference(self) -> None:
        """After a prompt, whose text may be of quite another length than the last."""
        self._reference = (0, 0, 0.0)

    def of_rows(self, n_rows: int) -> float:
        return self._costs[n_rows]

    def of_guesses(self, n_rows: int, n_guesses: int) -> float:
        return self._costs[n_rows + n_guesses] - self._costs[n_rows]

    def revised(self, cost: float, seconds: float) -> float:
        """The estimate `cost` of some other work, now that it has taken so long."""
        return cost + 0.1 * (min(self._in_passes(seconds), 2 * cost) - cost)

    def record(self, n_texts: int, n_rows: int, seconds: float) -> None:
        self._n_passes += 1
        if self._n_passes % _REFERENCE_LIFE == 0:
            self._forget_old_samples()
        if n_rows == n_texts:
            self._reference = self._n_passes, n_texts, seconds
            return
        if self._reference[1] != n_texts:
            return
        samples = self._samples.setdefault(n_rows, collections.deque(maxlen=8))
        # Two samples for each reference, or one that was disturbed would spoil them all.
        if len(samples) < 2 or self._sampled_at[n_rows] < max(
            self._reference[0], self._n_passes - _REFERENCE_LIFE // 2
        ):
            samples.append(self._in_passes(seconds))
            self._sampled_at[n_rows] = self._n_passes
            self._estimate()

    def _in_passes(self, seconds: float) -> float:
        _, texts, reference = self._reference
        return self._costs[texts] * seconds / reference

    def _forget_old_samples(self) -> None:
        """Also while no guesses are made, which may be just because of them."""
        if old := [size for size, when in self._sampled_at.items() if when < self._n_passes - _SAMPLE_LIFE]:
            for size in old:
                del self._samples[size], self._sampled_at[size]
            self._estimate()

    def _estimate(self) -> None:
        costs, slope = [1.0], _UNTRIED_ROW_COST
        for size in range(2, MOST_ROWS + 1):
            # The assumption has a vote, so one slow pass does not rule a size out.
            samples = sorted([costs[-1] + slope, *self._samples.get(size, ())])
            costs.append(samples[(len(samples) - 1) // 2])  # `statistics` takes milliseconds to import
            slope = max((costs[-1] - 1) / (size - 1), _UNTRIED_ROW_COST)
        # Fewer rows cannot cost more.
        rising = itertools.accumulate(reversed(costs), lambda above, cost: min(cost, above - _LEAST_ROW_COST))
        self._costs[1:] = (
            max(cost, 1 + _LEAST_ROW_COST * index) for index, cost in enumerate([*rising][::-1])
        )
