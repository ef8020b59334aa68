"""What generation returns."""

from typing import Literal

import attrs

# "stop": the model ended the text, or a stop string came. "length": max_tokens, or the context is full.
FinishReason = Literal["stop", "length", "cancelled"]


@attrs.frozen
class Timings:
    prompt_tokens: int  # evaluated now, so without the cached ones
    cached_tokens: int
    prompt_seconds: float  # until the first token's logits
    generated_tokens: int  # forward passes after that
    generation_seconds: float

    @property
    def prompt_tokens_per_second(self) -> float:
        return self.prompt_tokens / self.prompt_seconds if self.prompt_seconds else 0

    @property
    def tokens_per_second(self) -> float:
        return self.generated_tokens / self.generation_seconds if self.generation_seconds else 0


@attrs.frozen
class Chunk:
    """A token and the text that it completes, which may be none yet. The last chunk has a `finish_reason`."""

    text: str
    tokens: list[int]  # empty in a last chunk that only ends the text
    finish_reason: FinishReason | None = None


@attrs.frozen
class Completion:
    text: str
    tokens: list[int]  # the generated ones, without the end-of-text token
    prompt_tokens: int
    finish_reason: FinishReason
    timings: Timings
    seed: int  # pass it back to get this text again
