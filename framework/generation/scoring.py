"""Jobs that read a given text: logits, log-likelihoods and perplexity."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

import attrs
import numpy as np

from framework import validation as check
from framework.errors import CancelledError, OptionError
from framework.formats.codecs import Floats
from framework.generation.jobs import Job, not_a_number
from framework.generation.results import TokenLogprob
from framework.native.bindings import native
from framework.progress import Progress

if TYPE_CHECKING:
    from framework.generation.runner import Runner
    from framework.text.tokenizer import Tokenizer

_PIECE = 1 << 16  # characters that are tokenised at a time
_MARGIN = 64  # characters on each side of a cut that can affect the tokens there
_WORD_END = re.compile(r"(?<=\w)\W")


@attrs.frozen(kw_only=True)
class ScoreOptions:
    alternatives: int = attrs.field(default=0, validator=check.integer(0, 1024))
    special: bool = False  # checked where the prompt is read


@attrs.frozen(kw_only=True)
class PerplexityOptions:
    context_length: int | None = attrs.field(default=None, validator=check.integer(3))  # of a window
    progress: Progress | None = attrs.field(default=None, validator=check.expect(callable, "a function"))


class Logits(Job):
    def __init__(self, tokens: list[int], first_output: int, n_vocab: int) -> None:
        super().__init__(tokens, first_output)
        self.rows = np.empty((len(tokens) - first_output, n_vocab), np.float32)

    def accept(self, results: Floats) -> None:
        if math.isnan(results.max()):
            raise not_a_number()
        end = len(self.rows) - (len(self.tokens) - self.first_output)
        self.rows[end - len(results) : end] = results
        self.finished = end == len(self.rows)


def token_logprob(candidates: native.Candidates, token: int, alternatives: int) -> TokenLogprob:
    likeliest = candidates.likeliest(alternatives) if alternatives else []
    return TokenLogprob(token, candidates.log_probability(token), likeliest)


class Scores(Sequence[TokenLogprob]):
    """A list of them in a tenth of the memory, as a long text's alternatives run into millions."""

    def __init__(self) -> None:
        self._tokens, self.logprobs = array("i"), array("d")
        self._other_tokens, self._other_logprobs, self._starts = array("i"), array("d"), array("q", [0])

    def append(self, score: TokenLogprob) -> None:
        self._tokens.append(score.token)
        self.logprobs.append(score.logprob)
        self._other_tokens.extend([token for token, _ in score.alternatives])
        self._other_logprobs.extend([logprob for _, logprob in score.alternatives])
        self._starts.append(len(self._other_tokens))

    def __len__(self) -> int:
        return len(self._tokens)

    @overload
    def __getitem__(self, index: int) -> TokenLogprob: ...
    @overload
    def __getitem__(self, index: slice) -> list[TokenLogprob]: ...
    def __getitem__(self, index: int | slice) -> TokenLogprob | list[TokenLogprob]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        own = slice(self._starts[at], self._starts[at + 1])
        others = zip(self._other_tokens[own], self._other_logprobs[own], strict=True)
        return TokenLogprob(self._tokens[at], self.logprobs[at], list(others))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


class Likelihood(Job):
    """Finds the log-probabilities of `tokens[first:]`, each with so many alternatives."""

    def __init__(self, runner: "Runner", tokens: list[int], first: int, alternatives: int = 0) -> None:
        super().__init__(tokens[:-1], first - 1)
        self._candidates = runner.candidates
        self._targets = iter(tokens[first:])
        self._alternatives = alternatives
        self.scores = Scores()

    @property
    def total(self) -> float:
        return sum(self.scores.logprobs)

    def accept(self, results: Floats) -> None:
        for logits in results:
            if not self._candidates.reset(logits):
                raise not_a_number()
            self.scores.append(token_logprob(self._candidates, next(self._targets), self._alternatives))
        self.finished = self.first_output == len(self.tokens)


def _after(tokenizer: "Tokenizer", lead: str, text: str) -> list[int] | None:
    """The ids that `text` has when it follows `lead`; None if a token would span both."""
    before, both = (tokenizer.encode(each, add_bos=False) for each in (lead, lead + text))
    return both[len(before) :] if both[: len(before)] == before else None


def continuation_ids(runner: "Runner", before: list[int], continuation: object) -> list[int]:
    """Text is tokenised as it would be after `before`: with no BOS, and no space put in front."""
    if not isinstance(continuation, str):
        return runner.checked_ids(continuation)  # type: ignore[arg-type]
    tokenizer = runner.tokenizer
    for lead in b"".join(map(runner.piece, before[-8:])).decode(errors="ignore"), "\n", "0":
        if lead and (ids := _after(tokenizer, lead, continuation)) is not None:
            return runner.checked_ids(ids)
    return runner.checked_ids(tokenizer.encode(continuation, add_bos=False))


def _pieces(tokenizer: "Tokenizer", text: str) -> Iterator[tuple[list[int], float]]:
    """The ids of `text` a stretch at a time, each with the share of the text that it reaches."""
    start = 0
    while start < len(text):
        clean_cuts = (
            at
            for at in (match.start() for match in _WORD_END.finditer(text, start + _PIECE))
            if _after(tokenizer, text[at - _MARGIN : at], text[at : at + _MARGIN]) is not None
        )
        end = next(clean_cuts, len(text))
        lead = text[max(0, start - _MARGIN) : start]
        skipped = len(tokenizer.encode(lead)) if lead else 0
        yield tokenizer.encode(lead + text[start:end])[skipped:], end / len(text)
        start = end


def _windows(runner: "Runner", text: object, size: int) -> Iterator[tuple[list[int], float]]:
    """Whole windows, or the text alone if it fills none, each with the share of the text that it reaches."""
    if isinstance(text, str):
        pieces = _pieces(runner.tokenizer, text)
    else:
        pieces = iter([(runner.checked_ids(text), 1.0)])  # type: ignore[arg-type]
    ids: list[int] = []
    reached, is_short = 0.0, True
    for piece, share in pieces:
        ids += runner.checked_ids(piece)
        for end in range(size, len(ids) + 1, size):
            is_short = False
            yield ids[end - size : end], reached + (share - reached) * end / len(ids)
        del ids[: len(ids) - len(ids) % size]
        reached = share
    if is_short:
        yield ids, 1.0


def perplexity(runner: "Runner", text: object, options: PerplexityOptions) -> float:
    def report(share: float) -> None:
        if options.progress and options.progress(share) is False:
            raise CancelledError("measuring the perplexity was cancelled")

    size = options.context_length or runner.context_length
    if size > runner.context_length:
        raise OptionError(f"context_length is {size}, but the model was loaded with {runner.context_length}")
    tokenizer = runner.optional_tokenizer
    bos = tokenizer.bos_id if tokenizer and tokenizer.vocabulary.add_bos else None
    total, count = 0.0, 0
    report(0)
    for window, share in _windows(runner, text, size):
        if len(window) < 3:
            raise OptionError(f"perplexity needs at least 3 tokens, but there are {len(window)}")
        if bos is not None:
            window[0] = bos
        first = len(window) // 2 + 1
        job = Likelihood(runner, window, first)
        job.leaves_prefix = False
        runner.driver.run([job])
        total, count = total + job.total, count + len(window) - first
        report(share)
    report(1)
    return math.exp(-total / count) if -total / count < 700 else math.inf
