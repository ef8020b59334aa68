"""`banned_strings`: which tokens would complete a phrase, in either case of its ASCII letters."""

import bisect
import itertools
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from framework.text.tokenizer import Tokenizer

_NOT_UTF8 = b"\xff"


def _starting(texts: list[bytes], start: bytes) -> slice:
    """Where in the sorted `texts` those are that begin so."""
    return slice(bisect.bisect_left(texts, start), bisect.bisect_left(texts, start + _NOT_UTF8))


class _Index:
    """Finds tokens by their text in lower case."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.pieces = [tokenizer.piece(token).lower() for token in range(len(tokenizer))]
        self.longest = max(map(len, self.pieces))
        self._tokens = np.array(sorted(range(len(tokenizer)), key=self.pieces.__getitem__))
        self._sorted = sorted(self.pieces)
        self._joined = _NOT_UTF8.join(self.pieces)
        self._ends = list(itertools.accumulate(len(piece) + 1 for piece in self.pieces))
        self._latest: tuple[list[bytes], list[int]] = [], []  # a batch asks the same for each of its texts

    def starting(self, text: bytes) -> NDArray[np.intp]:
        return self._tokens[_starting(self._sorted, text)]

    def holding(self, phrases: list[bytes]) -> list[int]:
        asked, found = self._latest
        if asked != phrases:
            found = list({token for phrase in phrases for token in self._holders(phrase)})
            self._latest = phrases, found
        return found

    def _holders(self, text: bytes) -> Iterator[int]:
        at = 0
        while (at := self._joined.find(text, at)) >= 0:
            yield (token := bisect.bisect_right(self._ends, at))
            at = self._ends[token]


_indices: "weakref.WeakKeyDictionary[Tokenizer, _Index]" = weakref.WeakKeyDictionary()


class PhraseBan:
    def __init__(self, tokenizer: Tokenizer, n_vocab: int, phrases: Sequence[str]) -> None:
        self._index = _indices[tokenizer] = _indices.get(tokenizer) or _Index(tokenizer)
        self._phrases = sorted({phrase.encode(errors="replace").lower() for phrase in phrases})
        self._longest = max(map(len, self._phrases))
        self._harmless = np.ones(-(-max(n_vocab, len(tokenizer)) // 32) * 32, bool)  # on their own
        self._harmless[self._index.holding(self._phrases)] = False

    def allowed(self, history: Sequence[int]) -> NDArray[np.uint32]:
        """A bit for each token."""
        index, allowed, tail = self._index, self._harmless.copy(), self._tail(history)
        for begun in (tail[start:] for start in range(len(tail))):
            for phrase in self._phrases[_starting(self._phrases, begun)]:
                if 0 < len(phrase) - len(begun) <= index.longest:
                    allowed[index.starting(phrase[len(begun) :])] = False
        return np.packbits(allowed, bitorder="little").view(np.uint32)

    def _tail(self, history: Sequence[int]) -> bytes:
        """As much of the latest text as a phrase can have begun in."""
        pieces, tail = self._index.pieces, b""
        for token in reversed(history):
            if len(tail) >= self._longest:
                break
            tail = pieces[token] + tail if token < len(pieces) else tail
        return tail[-self._longest :]
