"""llama.cpp's `infill` sampler, which ends a suggestion as soon as the model is unsure of it."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from framework.formats.codecs import Floats
from framework.text.tokenizer import Tokenizer

_LEAST_PROBABILITY = 0.2
_MOST_POOLED = 128  # of the likeliest tokens, since each is compared with every other


class MiddleSampler:
    """`last_resort` is the end to take when no text is likely enough. Without one, the best text is taken."""

    def __init__(self, tokenizer: Tokenizer, ends: Collection[int], last_resort: int | None) -> None:
        self._tokenizer = tokenizer
        self._ends = ends
        self._last_resort = last_resort

    def __call__(self, logits: Floats, _: Sequence[int]) -> Floats | None:
        if not len(left := np.flatnonzero(logits > -np.inf)):
            return None
        shares = np.exp(logits - logits.max())
        shares /= shares.sum()
        ends = {end: float(shares[end]) for end in self._ends if end < len(shares) and shares[end]}
        if 3 * len(left) * (ending := sum(ends.values())) > 1 - ending:
            kept = ends
        else:
            likeliest = left[np.argsort(-shares[left], kind="stable")[:_MOST_POOLED]].tolist()
            kept = self._likely({each: float(shares[each]) for each in likeliest if each not in ends}, ends)
        logits[:] = -np.inf
        logits[list(kept)] = np.log(list(kept.values()))
        return logits

    def _likely(self, shares: dict[int, float], ends: dict[int, float]) -> dict[int, float]:
        self._pool(shares)
        if not (kept := {token: share for token, share in shares.items() if share >= _LEAST_PROBABILITY}):
            best = max(shares, key=shares.__getitem__)
            return {best if self._last_resort is None else self._last_resort: 1}
        least = sum((kept | ends).values()) / (len(kept) + 1)
        return {token: share for token, share in kept.items() if share >= least} | ends

    def _pool(self, shares: dict[int, float]) -> None:
        """Where one token is the start of another, the likelier takes the probability of both."""
        pieces = {each: self._tokenizer.piece(each) for each in shares if each < len(self._tokenizer)}
        for short, long in itertools.permutations(filter(pieces.get, pieces), 2):
            if pieces[long].startswith(pieces[short]) and short in shares and long in shares:
                winner, loser = (long, short) if shares[long] > shares[short] else (short, long)
                shares[winner] += shares.pop(loser)
