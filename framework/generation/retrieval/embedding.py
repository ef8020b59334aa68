"""A vector for each text."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs
import numpy as np

from framework import validation as check
from framework.errors import OptionError, UnsupportedError
from framework.generation.retrieval.calls import PoolingCall
from framework.generation.retrieval.pooling import Vector
from framework.generation.retrieval.texts import TextOptions, enough_of, require_list, too_long
from framework.loading.pooling import POOLINGS, EmbeddingInfo

if TYPE_CHECKING:
    from framework.generation.runner import Prompt, Runner

# Every model takes these two, so that one program serves all. Each stands for the first that the model has.
_ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}


@attrs.frozen(kw_only=True)
class EmbeddingOptions(TextOptions):
    """None leaves the choice to the model's files."""

    pooling: str | None = attrs.field(default=None, validator=check.one_of(POOLINGS))
    normalize: bool | None = attrs.field(default=None, validator=check.flag)
    dimensions: int | None = attrs.field(default=None, validator=check.integer(1))
    prompt_name: str | None = attrs.field(default=None, validator=check.instance(str, "a name"))
    prompt: str | None = attrs.field(default=None, validator=check.instance(str, "text"))


class Embedding(PoolingCall):
    def __init__(self, runner: "Runner", given: "str | Iterable[Prompt]", options: EmbeddingOptions) -> None:
        runner.engine.require_open()
        self._info = info = runner.embedding
        modes, most = _pooling(info, options.pooling, runner.engine.width)
        super().__init__(runner, None if isinstance(given, str) else "texts", options, modes, info.layers)
        self._dimensions = options.dimensions or (info.dimensions if most == info.most_dimensions else most)
        if self._dimensions > most:
            raise OptionError(f"dimensions must be at most {most} for this model, not {self._dimensions}")
        self._normalize = info.normalize if options.normalize is None else options.normalize
        self._asked, self._prompt = options, _prompt(info, options)
        self._limit = options.most_tokens(runner.context_length)
        if self._prompt and not info.include_prompt:
            closing = runner.tokenizer.vocabulary.framing.closing
            self.skipped = len(self._text_ids("")) - len(closing)
        require_list(texts := [given] if isinstance(given, str) else given, "prompts")
        for index, text in enumerate(texts):
            with self.naming(index):
                self.add(self._text_ids(text) if isinstance(text, str) else self._given_ids(text))
        self.results = np.empty((len(self.texts), self._dimensions), np.float32)

    def result(self, vector: Vector) -> Vector:
        vector = vector[: self._dimensions]
        if not self._normalize:
            return vector
        return vector / (math.sqrt(np.square(vector, dtype=np.float64).sum()) or 1)

    def _text_ids(self, text: str) -> list[int]:
        tokenizer, limit = self.runner.tokenizer, self._limit
        starts = [enough_of(each, tokenizer, limit) for each in (self._prompt, text)]
        prompt, read = (each.lower() if self._info.lower_case else each for each in starts)
        # Only the model's own prompts may spell control tokens.
        if prompt and self._asked.prompt is None:
            ids = tokenizer.encode(prompt + read, False, True, [(len(prompt), len(prompt + read))])
        else:
            ids = tokenizer.encode(prompt + read, False)
        framed = tokenizer.framed(ids).ids
        if (excess := len(framed) - limit) <= 0:
            return framed or self.runner.prompt_ids("")
        if not self._asked.truncate:
            raise too_long(self.runner, "the text has", len(framed), starts == [self._prompt, text])
        if excess >= len(ids):
            raise OptionError(f"a limit of {limit} tokens leaves no room for the text")
        return tokenizer.framed(ids[:-excess]).ids

    def _given_ids(self, given: "Prompt") -> list[int]:
        """They are read as they are, with nothing added."""
        ids = self.runner.prompt_ids(given)
        if self._prompt and (self._asked.prompt or self._asked.prompt_name or self.skipped):
            raise OptionError('a prompt goes before text, and not before token ids; give text, or prompt=""')
        if len(ids) <= self._limit:
            return ids
        if not self._asked.truncate:
            raise too_long(self.runner, "the text has", len(ids), True)
        tokenizer = self.runner.optional_tokenizer
        closing = tokenizer.vocabulary.framing.closing if tokenizer else []
        kept = closing if ids[-len(closing) :] == closing and len(closing) < self._limit else []
        return ids[: self._limit - len(kept)] + kept


def _pooling(info: EmbeddingInfo, asked: str | None, width: int) -> tuple[tuple[str, ...], int]:
    """The modes, and the length of the vectors that they lead to."""
    if info.refusal:
        raise UnsupportedError(info.refusal)
    if asked is None and not info.pooling:
        raise UnsupportedError(
            "this model is a reranker, whose states are not embeddings; call rerank, or choose a pooling"
        )
    if asked is None:
        return info.pooling, info.most_dimensions
    if info.layers and len(info.pooling) > 1:
        raise OptionError("this model's dense layers take several poolings, so it cannot have another")
    return (asked,), info.most_dimensions if info.layers else width


def _prompt(info: EmbeddingInfo, options: EmbeddingOptions) -> str:
    if options.prompt is not None:
        if options.prompt_name is not None:
            raise OptionError("give prompt or prompt_name, not both")
        return options.prompt
    name = info.default_prompt_name if options.prompt_name is None else options.prompt_name
    if name is None:
        return ""
    if name not in info.prompts and name not in _ROLES:
        raise OptionError(f"prompt_name must be one of {', '.join({**_ROLES, **info.prompts})}, not {name!r}")
    return next(filter(None, map(info.prompts.get, _ROLES.get(name, (name,)))), "")
