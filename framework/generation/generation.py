"""The job that writes a continuation."""

import collections
import functools
import math
import random
import time
from typing import TYPE_CHECKING

from framework.errors import Error, OptionError
from framework.formats.codecs import Floats
from framework.generation.constraints.parts import answer_schema
from framework.generation.jobs import NO_GUESSES, Guesses, Job, Offer
from framework.generation.options import GenerationOptions
from framework.generation.overflow import Window
from framework.generation.results import Chunk, Completion, FinishReason, Timings, TokenLogprob
from framework.generation.sampler import Sampler
from framework.generation.scoring import token_logprob
from framework.generation.speculation.logits import DraftLogits
from framework.generation.speculation.lookup import Lookup
from framework.generation.speculation.speculator import Speculator
from framework.generation.stops import StopFilter

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_MOST_UNREAD = 32  # chunks that other callers' steps may add to a stream that nobody is reading


class Generation(Job):
    def __init__(self, runner: "Runner", prompt: list[int], options: GenerationOptions) -> None:
        self._started = time.perf_counter()
        window = self._window = Window(runner, options, prompt)
        tokens = window.fit(prompt)
        super().__init__(tokens, len(tokens) - 1)
        self.shift_from = window.keep if window.can_erase else None
        self.history = prompt  # the whole text, of which `tokens` is the part in the context
        self._n_given, self.n_prompt = len(prompt), len(tokens)
        self._limit = math.inf if window.is_endless else window.limit
        # The last token is never evaluated.
        room = math.inf if window.slides else window.limit - len(tokens) + 1
        self._left = room if options.max_tokens is None else min(room, options.max_tokens)

        self._options = options
        self._candidates = runner.candidates
        self._seed = random.SystemRandom().getrandbits(32) if options.seed is None else int(options.seed)
        self._stop_ids = runner.stop_ids
        self._constraint = runner.constraint(options)
        banned = runner.suppressed_ids | (self._stop_ids if options.ignore_eos else frozenset())
        self._sample = Sampler(runner, options, prompt, self._seed, banned, self._constraint)
        self._speculator = self._make_speculator(runner)
        if self._speculator and self._speculator.n_states:
            self.first_state = max(0, len(tokens) - self._speculator.n_states)
        tokenizer = runner.tokenizer if options.stop else runner.optional_tokenizer
        self._decoder = tokenizer.decoder() if tokenizer else None
        self._stops = StopFilter(options.stop, tokenizer) if options.stop else None
        self._stop_marks = self._stops.marks if self._stops else {}

        self._first_logits: float | None = None
        self._n_results = self._n_checked = self._n_drafted = self._n_accepted = 0
        self._guesses = NO_GUESSES  # of the last pass, while the text follows them
        self._logprobs: list[TokenLogprob] | None = None if options.logprobs is None else []
        self.texts: list[str] = []
        self.unread: collections.deque[Chunk] | None = None  # set by a stream
        self.completion: Completion | None = None

    def _make_speculator(self, runner: "Runner") -> Speculator | None:
        if not (self._options.draft_tokens and runner.drafts.guesses_with(self._options.draft)):
            return None
        find_draft = runner.draft_finder(self._options.draft)
        logits = functools.partial(
            DraftLogits, n_vocab=runner.engine.n_vocab, pass_bytes=runner.pass_bytes, history=self.history
        )
        lookup = Lookup(self.history, runner.drafts.lookup_odds)
        return Speculator(lookup, logits, self._sample, self._constraint, find_draft, lambda: self.cancelled)

    @property
    def most_new_tokens(self) -> float:
        return max(0, min(self._left - 1, self._limit - len(self.tokens)))

    def is_ahead(self) -> bool:
        unread = self.unread
        return unread is not None and len(unread) >= _MOST_UNREAD

    def guess(self, offer: Offer) -> Guesses:
        n_left = min(self._left - 1, self._limit - len(self.tokens))
        most = int(min(offer.most, self._options.draft_tokens, n_left))
        if most <= 0 or not (self._speculator and self.context):
            return NO_GUESSES
        try:
            guesses = self._guesses = self._speculator.guess(self.context, self.tokens, offer, most, n_left)
        except Error as error:
            self.fail(error)
            return NO_GUESSES
        self._n_checked = 0
        self._n_drafted += len(guesses.tokens) + len(guesses.alternatives)
        return guesses

    def n_best(self, n_rows: int) -> int:
        # A prompt's last row may serve other jobs too, and a log-probability is a share of the whole row.
        return self._sample.n_best(n_rows - 1) if self._n_results and self._logprobs is None else 0

    def take_states(self, position: int, states: Floats) -> None:
        if self._speculator:
            self._speculator.take_states(position, states)

    def accept(self, results: Floats) -> None:
        self._n_results += 1
        if self._first_logits is None:
            self._first_logits = time.perf_counter()
        if not self._left:
            return self._finish("length")
        token = self._sample(results)
        if token in self._stop_ids:
            return self._finish("stop", end=self._stop_marks.get(token, ""))
        if token < 0:
            if self._constraint and self._constraint.is_satisfied:
                return self._finish("stop")
            raise OptionError("no token is left to choose: the constraint, bans and samplers rule out all")
        self.tokens.append(token)
        self.history.append(token)
        self._left -= 1
        text = self._decoder.push(token) if self._decoder else ""
        if token in self._stop_marks and self._decoder:
            text += self._decoder.flush() + self._stop_marks[token]
        logprobs = None if self._logprobs is None else self._score(results, token)
        if self._speculator:
            self.can_guess = self._speculator.observe(token)
            if self._guesses.tokens:
                self._count_if_guessed(token)
        is_complete = self._constraint and self._constraint.push(token)
        if self._stops:
            text = self._stops.push(text)
            is_complete = is_complete or self._stops.found is not None
        if is_complete or not self._left:
            return self._finish("stop" if is_complete else "length", Chunk(text, [token], logprobs=logprobs))
        if len(self.tokens) > self._limit:
            self._window.slide(self)
            self.first_state = self.first_state and 0
        self.texts.append(text)
        if (unread := self.unread) is not None:
            unread.append(Chunk(text, [token], None, logprobs))
        return None

    def abandon(self) -> None:
        self._finish("cancelled")

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._let_go()

    def interrupt(self) -> None:
        """The text ends before the token that was being added, as if it had been cancelled."""
        if self.completion:
            self.finished = True
            return
        del self.history[self._n_given + len(self.texts) :]
        if self._logprobs:
            del self._logprobs[len(self.texts) :]
        self._decoder = self._stops = None
        self.abandon()

    def _score(self, logits: Floats, token: int) -> list[TokenLogprob]:
        assert self._logprobs is not None
        self._candidates.reset(logits)
        self._logprobs.append(token_logprob(self._candidates, token, int(self._options.logprobs or 0)))
        return self._logprobs[-1:]

    def _count_if_guessed(self, token: int) -> None:
        guesses, index = self._guesses, self._n_checked
        self._n_accepted += token in (guesses.tokens[index], guesses.alternatives.get(index))
        self._n_checked += 1
        if token != guesses.tokens[index] or self._n_checked == len(guesses.tokens):
            self._guesses = NO_GUESSES

    def _finish(self, reason: FinishReason, last: Chunk | None = None, end: str = "") -> None:
        """`end` is the stop filter's mark for the token that ended the text."""
        last = last or Chunk("", [], logprobs=None if self._logprobs is None else [])
        text, stops = last.text, self._stops
        rest = self._decoder.flush() if self._decoder else ""
        if not stops:
            text += rest
        elif stops.found is None:
            text += stops.push(rest + end) + stops.flush()
        stop_string = stops.found if stops else None
        reason = reason if stop_string is None else "stop"
        self.texts.append(text)
        self.completion = Completion(
            "".join(self.texts),
            self.history[self._n_given :],
            self.n_prompt,
            reason,
            self._timings(),
            self._seed,
            logprobs=self._logprobs,
            dropped_tokens=self._n_given - self.n_prompt,
            stop_string=stop_string,
            json_schema=answer_schema(self._options.json_schema),
        )
        self._let_go()
        if (unread := self.unread) is not None:
            unread.append(Chunk(text, last.tokens, reason, logprobs=last.logprobs))
        self.finished = True

    def _let_go(self) -> None:
        """A draft's cache must not wait for the garbage collector, or for whoever keeps the error."""
        self._sample.close()
        if self._speculator:
            self._speculator.close()
            self._speculator = None

    def _timings(self) -> Timings:
        now, cached = time.perf_counter(), self.cached_tokens or 0
        first_logits = self._first_logits or now
        return Timings(
            prompt_tokens=self.n_prompt - cached if self._first_logits else 0,
            cached_tokens=cached,
            prompt_seconds=first_logits - self._started,
            generated_tokens=max(0, self._n_results - 1),
            generation_seconds=now - first_logits,
            drafted_tokens=self._n_drafted,
            accepted_tokens=self._n_accepted,
        )
