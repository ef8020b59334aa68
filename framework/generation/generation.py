"""The job that writes a continuation."""

import collections
import secrets
import time
from typing import TYPE_CHECKING

from framework.formats.conversion import Floats
from framework.generation.jobs import Job
from framework.generation.options import GenerationOptions
from framework.generation.results import Chunk, Completion, FinishReason, Timings
from framework.generation.sampling import Sampler
from framework.generation.stops import StopFilter

if TYPE_CHECKING:
    from framework.text.tokenizer import Tokenizer

_MOST_UNREAD = 32  # chunks that other callers' steps may add to a stream that nobody is reading


class Generation(Job):
    def __init__(
        self,
        prompt: list[int],
        options: GenerationOptions,
        tokenizer: "Tokenizer | None",
        n_vocab: int,
        context_length: int,
    ) -> None:
        super().__init__(prompt, len(prompt) - 1)
        self._n_prompt = len(prompt)
        room = context_length - len(prompt) + 1  # the last token is never evaluated
        self._end = len(prompt) + (room if options.max_tokens is None else min(room, options.max_tokens))
        self._seed = secrets.randbits(32) if options.seed is None else int(options.seed)
        self._stop_ids = frozenset(i for i in tokenizer.stop_ids if i < n_vocab) if tokenizer else frozenset()
        self._sample = Sampler(options, self._stop_ids if options.ignore_eos else (), self._seed)
        self._decoder = tokenizer.decoder() if tokenizer else None
        self._stops = StopFilter(options.stop)
        self._started = time.perf_counter()
        self._first_logits: float | None = None
        self._passes = 0
        self.texts: list[str] = []
        self.unread: collections.deque[Chunk] | None = None  # set by a stream
        self.completion: Completion | None = None

    @property
    def is_ahead(self) -> bool:
        return self.unread is not None and len(self.unread) >= _MOST_UNREAD

    def accept(self, results: Floats) -> None:
        if self._first_logits is None:
            self._first_logits = time.perf_counter()
        else:
            self._passes += 1
        if len(self.tokens) == self._end:
            return self._finish("length", "", [])
        token = self._sample(results[0], self.tokens)
        if token in self._stop_ids:
            return self._finish("stop", "", [])
        self.tokens.append(token)
        text = self._stops.push(self._decoder.push(token)) if self._decoder else ""
        if self._stops.found or len(self.tokens) == self._end:
            return self._finish("length", text, [token])
        return self._emit(Chunk(text, [token]))

    def abandon(self) -> None:
        self._finish("cancelled", "", [])

    def _emit(self, chunk: Chunk) -> None:
        self.texts.append(chunk.text)
        if self.unread is not None:
            self.unread.append(chunk)

    def _finish(self, reason: FinishReason, text: str, tokens: list[int]) -> None:
        if self._decoder and not self._stops.found:
            text += self._stops.push(self._decoder.flush()) + self._stops.flush()
        reason = "stop" if self._stops.found else reason
        now = time.perf_counter()
        first_logits = self._first_logits or now
        timings = Timings(
            prompt_tokens=self._n_prompt - self.cached_tokens if self._first_logits else 0,
            cached_tokens=self.cached_tokens,
            prompt_seconds=first_logits - self._started,
            generated_tokens=self._passes,
            generation_seconds=now - first_logits,
        )
        whole, generated = "".join(self.texts) + text, self.tokens[self._n_prompt :]
        self.completion = Completion(whole, generated, self._n_prompt, reason, timings, self._seed)
        self._emit(Chunk(text, tokens, reason))
        self.finished = True
