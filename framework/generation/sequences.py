"""Bans and biases that depend on the tokens so far. Each gives amounts to add to the next token's logits."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from framework.generation.options import GenerationOptions
from framework.native.bindings import native

if TYPE_CHECKING:
    from framework.generation.runner import Runner

Rule = Callable[[], Mapping[int, float]]


def rules(runner: "Runner", options: GenerationOptions, history: list[int]) -> Iterator[Rule]:
    """`history` is the prompt, and grows with the text."""
    n_prompt = len(history)
    shortest = options.min_length if options.min_tokens is None else n_prompt + options.min_tokens
    if shortest > n_prompt:
        ends = _bans(runner.stop_ids)
        yield lambda: ends if len(history) < shortest else {}
    if first := _bans(runner.checked_ids(options.banned_first_tokens, "banned_first_tokens: ")):
        yield lambda: first if len(history) == n_prompt else {}
    if size := int(options.no_repeat_ngram_size):
        yield lambda: _bans(_completing_repeats(history[-runner.context_length :], size))
    banned = (runner.checked_ids(each, "banned_sequences: ") for each in options.banned_sequences)
    biased = [(ids, -math.inf) for ids in banned if len(ids) > 1 or ids[0] not in runner.stop_ids]
    biased += [(runner.checked_ids(ids, "sequence_bias: "), bias) for ids, bias in options.sequence_bias]
    if biased:
        yield _SequenceBias(biased, history)


def _bans(tokens: Iterable[int]) -> dict[int, float]:
    return dict.fromkeys(tokens, -math.inf)


def _completing_repeats(tokens: list[int], size: int) -> Iterable[int]:
    return tokens if size == 1 else native.repeats(tokens, size - 1, size - 1)


class _SequenceBias:
    def __init__(self, biased: Iterable[tuple[Sequence[int], float]], history: list[int]) -> None:
        self._history = history
        self._after: dict[tuple[int, ...], list[tuple[int, float]]] = {}
        for (*start, last), bias in biased:
            self._after.setdefault(tuple(start), []).append((last, float(bias)))
        self._lengths = sorted({*map(len, self._after)})

    def __call__(self) -> Mapping[int, float]:
        history, amounts = self._history, collections.defaultdict[int, float](float)
        for length in self._lengths:
            if length <= len(history):
                for token, bias in self._after.get(tuple(history[len(history) - length :]), ()):
                    amounts[token] += bias
        return amounts
