"""A draft need not score the rare tokens, which most vocabularies put last."""

import bisect
import math

import numpy as np

from framework.formats.codecs import Floats
from framework.runtime.engine import Engine

_SIZES = (8192, 16384, 24576, 32768, 49152, 65536, 98304, 131072)
_MEMORY = 256  # tokens
_PRIOR_TOKENS = 64
_PRIOR_SHARE = 0.06  # of a text's tokens, in each factor of e at the vocabulary's end
_GUESSES_A_PASS = 2  # about, after allowing for what they add to it


class DraftLogits:
    """A draft's logits, for as many first tokens as pay on the latest text, whatever its language.

    `pass_bytes` are the weights that the model itself reads for a token.
    """

    def __init__(self, engine: Engine, n_vocab: int, pass_bytes: float, history: list[int]) -> None:
        shorter = [size for size in _SIZES if engine.output_bytes and size < min(engine.n_vocab, n_vocab)]
        self._sizes = [*shorter, engine.n_vocab]
        self._row_cost = _GUESSES_A_PASS * engine.output_bytes / engine.n_vocab / pass_bytes
        self._history = history
        self._until = 0  # the length of the text at which to choose again
        self._values = np.empty(max(engine.n_vocab, n_vocab), np.float32)
        self.whole = self._values[:n_vocab]  # as the model's, with the rest ruled out
        self._computed = self._values[None, :0]

    def to_fill(self) -> Floats:
        if len(self._history) >= self._until:
            size = self._best_size(sorted(self._history[-_MEMORY:]))
            self._values[size:] = -np.inf
            self._computed, self._until = self._values[None, :size], len(self._history) + _MEMORY // 8
        return self._computed

    def _best_size(self, ranked: list[int]) -> int:
        def loss(size: int) -> float:
            assumed = _PRIOR_TOKENS * _PRIOR_SHARE * math.log(self._sizes[-1] / size)
            missed = len(ranked) - bisect.bisect_left(ranked, size)
            return (missed + assumed) / (len(ranked) + _PRIOR_TOKENS) + size * self._row_cost

        return min(self._sizes, key=loss)
