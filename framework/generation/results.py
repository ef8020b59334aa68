"""What generation returns."""

import functools
import json
from typing import Any, Literal

import attrs

from framework.generation.constraints.parts import Schema, is_type

# "stop": the model ended the text, a stop string came, or a constraint is complete.
# "length": max_tokens, or the context is full.
FinishReason = Literal["stop", "length", "cancelled"]


@attrs.frozen
class Timings:
    prompt_tokens: int  # evaluated now, so without the cached ones
    cached_tokens: int
    prompt_seconds: float  # until the first token's logits
    generated_tokens: int  # positions computed after that
    generation_seconds: float
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # of the drafted ones

    @property
    def prompt_tokens_per_second(self) -> float:
        return self.prompt_tokens / self.prompt_seconds if self.prompt_seconds else 0

    @property
    def tokens_per_second(self) -> float:
        return self.generated_tokens / self.generation_seconds if self.generation_seconds else 0


@attrs.frozen
class TokenLogprob:
    """Natural logarithms of the model's own probabilities, before any sampler or constraint."""

    token: int
    logprob: float
    alternatives: list[tuple[int, float]]  # the likeliest tokens with their log-probabilities, best first


@attrs.define  # a frozen class takes five times as long to make, once for each token
class Chunk:
    """A token and the text that it completes, which may be none yet. The last chunk has a `finish_reason`."""

    text: str
    tokens: list[int]  # empty in a last chunk that only ends the text
    finish_reason: FinishReason | None = None
    logprobs: list[TokenLogprob] | None = None  # one for each token


@attrs.frozen
class Completion:
    text: str
    tokens: list[int]  # the generated ones, without the end-of-text token
    prompt_tokens: int  # without `dropped_tokens`
    finish_reason: FinishReason
    timings: Timings
    seed: int  # pass it back to get this text again
    logprobs: list[TokenLogprob] | None = attrs.field(default=None, kw_only=True)  # one for each token
    dropped_tokens: int = attrs.field(default=0, kw_only=True)  # what `overflow` cut from the prompt
    stop_string: str | None = attrs.field(default=None, kw_only=True)  # the one that ended the text
    json_schema: Schema | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)  # as given

    @functools.cached_property
    def parsed(self) -> Any:
        """The text as a value of `json_schema`. None without one, or if the text is not a whole value.

        Raises `FormatError` if a class's own checks refuse the value.
        """
        if self.json_schema is None or self.finish_reason != "stop" or self.stop_string is not None:
            return None
        text = self._json_text
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return None
        if not is_type(self.json_schema):
            return value
        from framework.generation.constraints.typed import value_of

        return value_of(self.json_schema, text)

    @property
    def _json_text(self) -> str:
        return self.text


@attrs.frozen
class Activity:
    """A model's calls at one moment."""

    running: int
    waiting: int  # for a place in the batch
