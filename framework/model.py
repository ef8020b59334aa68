"""A loaded model."""

import functools
import os
import reprlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from framework.errors import ContextOverflowError, OptionError, UnsupportedError
from framework.formats.conversion import Floats
from framework.generation.generation import Generation
from framework.generation.jobs import Evaluation, not_a_number
from framework.generation.options import GenerationOptions
from framework.generation.results import Completion
from framework.generation.scheduler import Scheduler
from framework.generation.stream import Stream
from framework.info import ModelInfo
from framework.options import LoadOptions
from framework.runtime.engine import Engine
from framework.validation import is_integer, parse_options

if TYPE_CHECKING:
    from framework.text.tokenizer import Tokenizer

Prompt = str | Sequence[int]

_schedulers: "weakref.WeakSet[Scheduler]" = weakref.WeakSet()


def _after_fork() -> None:
    for scheduler in _schedulers:
        scheduler.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Model:
    """Made by `framework.load`. Any thread may call it; calls that overlap share their forward passes."""

    def __init__(
        self,
        info: ModelInfo,
        engine: Engine,
        make_tokenizer: "Callable[[], Tokenizer | None]",
        context_length: int,
        options: LoadOptions,
    ) -> None:
        self.info = info
        self.context_length = context_length
        self.threads = engine.threads
        self.kernels = engine.kernels
        self._engine = engine
        self._make_tokenizer = make_tokenizer
        self._scheduler = Scheduler(engine, options.batch_size, options.prefix_cache_bytes)
        _schedulers.add(self._scheduler)

    def __repr__(self) -> str:
        return f"<Model {self.info.name} ({self.info.architecture})>"

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the weights and caches now. Calls under way, and any later ones, raise."""
        self._engine.close()
        self._make_tokenizer = lambda: None  # it holds the files open

    @functools.cached_property
    def _tokenizer(self) -> "Tokenizer | None":
        return self._make_tokenizer()

    @property
    def tokenizer(self) -> "Tokenizer":
        self._engine.require_open()
        if self._tokenizer is None:
            raise UnsupportedError(f"{self.info.path} comes without a tokenizer, so it takes only token ids")
        return self._tokenizer

    def tokenize(self, text: str, add_bos: bool | None = None, special: bool = False) -> list[int]:
        """By default with a BOS where the model wants one. Control tokens are parsed only with `special`."""
        return self.tokenizer.encode(text, add_bos, special)

    def detokenize(self, ids: Iterable[int], special: bool = False) -> str:
        # A model often has more rows than its tokenizer has tokens. Those print nothing.
        size = len(self.tokenizer)
        return self.tokenizer.decode([each for each in self._checked_ids(ids) if each < size], special)

    def logits(self, prompt: Prompt) -> Floats:
        """The scores of every token that could come next: float32 [n_vocab]."""
        tokens = self._prompt_ids(prompt)
        job = Evaluation(tokens, len(tokens) - 1)
        self._scheduler.run(job)
        if np.isnan(job.rows[0]).any():
            raise not_a_number()
        return np.array(job.rows[0][0])

    def generate(self, prompt: Prompt, **options: Any) -> Completion:
        """Continues text or token ids. The options are the fields of `GenerationOptions`."""
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Completion]:
        """What `generate` gives for each prompt, computed together."""
        if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
            raise OptionError(f"expected a list of prompts, not {reprlib.repr(prompts)}")
        parsed = parse_options(GenerationOptions, options)
        jobs = [self._generation(prompt, parsed) for prompt in prompts]
        self._scheduler.run(*jobs)
        return [job.completion for job in jobs if job.completion]

    def stream(self, prompt: Prompt, **options: Any) -> Stream:
        """`generate`, a chunk at a time."""
        return Stream(self._scheduler, self._generation(prompt, parse_options(GenerationOptions, options)))

    def chat(self, messages: Any, **options: Any) -> Any:
        """The reply to a conversation. The options are those of `generate` and of `framework.chat.chat`."""
        from framework.chat import chat

        return chat(self, messages, **options)

    def stream_chat(self, messages: Any, **options: Any) -> Any:
        """`chat`, a chunk at a time."""
        from framework.chat import stream_chat

        return stream_chat(self, messages, **options)

    def infill(self, prefix: str, suffix: str, **options: Any) -> Any:
        """The text that belongs between `prefix` and `suffix`."""
        from framework.chat import infill

        return infill(self, prefix, suffix, **options)

    def _generation(self, prompt: Prompt, options: GenerationOptions) -> Generation:
        tokens = self._prompt_ids(prompt)
        tokenizer = self.tokenizer if options.stop else self._tokenizer
        return Generation(tokens, options, tokenizer, self._engine.n_vocab, self.context_length)

    def _prompt_ids(self, prompt: Prompt) -> list[int]:
        self._engine.require_open()
        if isinstance(prompt, str):
            # An empty text starts from the token that the model saw between texts.
            start = self.tokenizer.eos_id if self.tokenizer.bos_id is None else self.tokenizer.bos_id
            prompt = self.tokenize(prompt) or ([] if start is None else [start])
        tokens = self._checked_ids(prompt)
        if not tokens:
            raise OptionError("the prompt is empty; give at least one token")
        if len(tokens) > self.context_length:
            raise ContextOverflowError(
                f"the prompt has {len(tokens)} tokens, but the context holds {self.context_length}; "
                "shorten it, or load the model with a larger context_length"
            )
        return tokens

    def _checked_ids(self, ids: Iterable[int]) -> list[int]:
        given: Any = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
            raise OptionError(f"expected a list of token ids, not {reprlib.repr(ids)}")
        tokens, n_vocab = list(given), self._engine.n_vocab
        for token in tokens:
            if type(token) is not int and not is_integer(token):
                raise OptionError(f"token id {reprlib.repr(token)} is not an integer")
            if not 0 <= token < n_vocab:
                raise OptionError(
                    f"token id {token} is out of range: this model's ids run from 0 to {n_vocab - 1}"
                )
        return list(map(int, tokens))
