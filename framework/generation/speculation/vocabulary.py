"""A draft need not score the rare tokens, which most vocabularies put last."""

import bisect
from collections.abc import Iterable

import numpy as np

from framework.formats.codecs import Floats
from framework.runtime.engine import Engine

_SIZES = (8192, 16384, 32768, 65536, 131072)
_MOST_MISSED = 0.02
_MEMORY = 256  # tokens


class DraftLogits:
    """A draft's logits, for as many first tokens as the latest text needs, whatever its language."""

    def __init__(self, engine: Engine, n_vocab: int, history: list[int]) -> None:
        shorter = [size for size in _SIZES if engine.can_shorten and size < min(engine.n_vocab, n_vocab)]
        self._sizes = [*shorter, engine.n_vocab]
        self._history = history
        self._until = 0  # the length of the text at which to choose again
        self._values = np.empty(max(engine.n_vocab, n_vocab), np.float32)
        self.whole = self._values[:n_vocab]  # as the model's, with the rest ruled out
        self._computed = self._values[None, :0]

    def to_fill(self) -> Floats:
        if len(self._history) >= self._until:
            size = self._covering(self._history[-_MEMORY:])
            self._values[size:] = -np.inf
            self._computed, self._until = self._values[None, :size], len(self._history) + _MEMORY // 8
        return self._computed

    def _covering(self, tokens: Iterable[int]) -> int:
        # A few rare tokens, such as a template's, should not count for much in a short text.
        ranked = sorted(tokens, reverse=True)
        needed = ranked[min(int(_MOST_MISSED * _MEMORY), len(ranked) - 1)]
        return self._sizes[min(bisect.bisect(self._sizes, needed), len(self._sizes) - 1)]
