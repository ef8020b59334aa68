"""Samplers that KoboldAI's clients ask for, as functions for the library's option `samplers`."""

import bisect
import itertools
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from framework.formats.codecs import Floats
from framework.generation.runner import Runner
from framework.plugin.hooks import SamplerFunction

MOST_PHRASES = 1024
LONGEST_PHRASE = 256  # characters
_NOT_UTF8 = b"\xff"


def top_n_sigma(sigmas: float) -> SamplerFunction:
    """Keeps the tokens whose logits are within so many standard deviations of the best."""

    def apply(logits: Floats, _: Sequence[int]) -> None:
        if len(allowed := logits[np.isfinite(logits)]):
            logits[logits < allowed.max() - min(sigmas, 1e6) * allowed.std()] = -np.inf

    return apply


def dynamic_temperature(temperature: float, spread: float, exponent: float) -> SamplerFunction:
    """Follows `temperature`, and makes it higher where the model is unsure and lower where it is sure."""
    lowest, highest = max(temperature - spread, 0), temperature + spread

    def apply(logits: Floats, _: Sequence[int]) -> None:
        if len(allowed := np.flatnonzero(np.isfinite(logits))) < 2:
            return
        own = (logits[allowed].astype(np.float64) - logits.max()) * temperature
        logprobs = own - np.log(np.exp(own).sum())
        doubt = -(np.exp(logprobs) * logprobs).sum() / np.log(len(allowed))
        logits[allowed] = own / max(lowest + (highest - lowest) * min(doubt, 1) ** exponent, 1e-3)

    return apply


def smoothing(factor: float) -> SamplerFunction:
    """Puts the logits on a parabola, which brings good tokens closer to the best and poor ones further."""

    def apply(logits: Floats, _: Sequence[int]) -> None:
        if np.isfinite(best := logits.max()):
            with np.errstate(over="ignore"):
                logits[:] = -factor * np.square(logits - best)

    return apply


def penalty_slope(penalty: float, window: int, slope: float) -> SamplerFunction:
    """Takes back part of the repetition penalty from tokens that are only in the older half of its window."""
    relief = penalty / (1 + (penalty - 1) * slope)

    def apply(logits: Floats, history: Sequence[int]) -> None:
        recent = history[-window:] if window > 0 else history
        older = list(set(recent[: len(recent) // 2]).difference(recent[len(recent) // 2 :]))
        logits[older] *= np.where(logits[older] > 0, relief, 1 / relief)

    return apply


class _Spellings:
    """Finds tokens by their text in lower case."""

    def __init__(self, runner: Runner) -> None:
        pairs = sorted((runner.piece(token).lower(), token) for token in range(runner.engine.n_vocab))
        self._pieces, self._tokens = [piece for piece, _ in pairs], [token for _, token in pairs]
        self._joined = _NOT_UTF8.join(self._pieces)
        self._ends = list(itertools.accumulate(len(piece) + 1 for piece in self._pieces))

    def starting(self, text: bytes) -> list[int]:
        first, end = (bisect.bisect_left(self._pieces, each) for each in (text, text + _NOT_UTF8))
        return self._tokens[first:end]

    def holding(self, text: bytes) -> Iterator[int]:
        at = 0
        while (at := self._joined.find(text, at)) >= 0:
            index = bisect.bisect_right(self._ends, at)
            yield self._tokens[index]
            at = self._ends[index]


_spellings: "weakref.WeakKeyDictionary[Runner, _Spellings]" = weakref.WeakKeyDictionary()


class PhraseBan:
    """Removes every token that would complete one of the phrases, in either case of its ASCII letters."""

    def __init__(self, runner: Runner, phrases: Sequence[str]) -> None:
        self._runner = runner
        self._spellings = _spellings[runner] = _spellings.get(runner) or _Spellings(runner)
        banned = {phrase.encode(errors="replace").lower() for phrase in phrases}
        self._longest = max(map(len, banned))
        self._endings: dict[bytes, list[bytes]] = {}  # by the start of a phrase
        for phrase in banned:
            for cut in range(1, len(phrase)):
                self._endings.setdefault(phrase[:cut], []).append(phrase[cut:])
        holders = {token for phrase in banned for token in self._spellings.holding(phrase)}
        self._always = np.fromiter(holders, np.intp)

    def __call__(self, logits: Floats, history: Sequence[int]) -> None:
        logits[self._always] = -np.inf
        tail = b"".join(map(self._runner.piece, history[-self._longest :]))[-self._longest :].lower()
        for start in range(len(tail)):
            for ending in self._endings.get(tail[start:], ()):
                logits[self._spellings.starting(ending)] = -np.inf
