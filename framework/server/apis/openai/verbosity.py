"""OpenAI's models are trained on a setting for the length of an answer. Others have to be told in words."""

from typing import Literal

from framework.server.wire.rendering import Json

Verbosity = Literal["low", "medium", "high"]

_WORDS = {"low": "Keep your answers brief.", "high": "Answer thoroughly and in detail."}


def instructing(verbosity: Verbosity, instructions: str | None = None) -> list[Json]:
    """The system message, if there is anything to say."""
    text = "\n\n".join(filter(None, (instructions, _WORDS.get(verbosity))))
    return [{"role": "system", "content": text}] if text else []
