"""From logits to a token."""

import random
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from framework.formats.conversion import Floats
from framework.generation.jobs import not_a_number
from framework.generation.options import GenerationOptions
from framework.runtime.native import native


def best(logits: Floats, count: int) -> NDArray[np.int64]:
    """The ids of the `count` largest logits, best first."""
    ids = np.empty(min(count, len(logits)), np.int64)
    if not native.top_k(logits, ids) or not np.isfinite(logits[ids[0]]):
        raise not_a_number()
    return ids


class Sampler:
    """The penalty, then top-k, top-p and the temperature."""

    def __init__(self, options: GenerationOptions, banned: Collection[int], seed: int) -> None:
        self._options = options
        self._banned = np.array(list(banned), np.intp)
        self._random = random.Random(seed)

    def __call__(self, logits: Floats, history: Sequence[int]) -> int:
        options = self._options
        penalised = options.repetition_penalty != 1 and options.repetition_window != 0
        if penalised or len(self._banned):
            logits = logits.copy()
            logits[self._banned] = -np.inf
        if penalised:
            seen = np.array(
                history[-options.repetition_window :] if options.repetition_window > 0 else history
            )
            logits[seen] *= np.where(
                logits[seen] > 0, 1 / options.repetition_penalty, options.repetition_penalty
            )
        if options.temperature == 0:
            return int(best(logits, 1)[0])

        ids = best(logits, options.top_k or len(logits))
        scores = logits[ids].astype(np.float64)
        scores -= scores[0]
        if options.top_p < 1:
            mass = np.exp(scores).cumsum()
            scores = scores[: mass.searchsorted(options.top_p * mass[-1]) + 1]
        mass = np.exp(scores / max(options.temperature, 1e-30)).cumsum()
        return int(ids[mass.searchsorted(self._random.random() * mass[-1])])
