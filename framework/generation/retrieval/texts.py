"""The token ids of a call's texts, and making them fit the context."""

import reprlib
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from framework import validation as check
from framework.errors import ContextOverflowError, OptionError
from framework.progress import Progress

if TYPE_CHECKING:
    from framework.generation.runner import Runner
    from framework.text.tokenizer import Tokenizer

_MARGIN = 64  # tokens before a cut in the text, which that can change
_USUAL_CHARACTERS = 16  # of a token, at most


@attrs.frozen(kw_only=True)
class TextOptions:
    truncate: bool | int = attrs.field(
        default=False,
        validator=check.expect(
            lambda value: isinstance(value, bool) or (check.is_integer(value) and value > 0),
            "True, False or a number of tokens",
        ),
    )
    progress: Progress | None = attrs.field(default=None, validator=check.expect(callable, "a function"))
    on_tokens: Any = attrs.field(default=None, validator=check.expect(callable, "a function"))

    def most_tokens(self, room: int) -> int:
        return room if isinstance(self.truncate, bool) else min(room, int(self.truncate))


class Texts:
    """End to end in arrays, where a token takes two or four bytes and not a list's forty."""

    def __init__(self, n_vocab: int) -> None:
        self.ids = array("H" if n_vocab <= 1 << 16 else "i")
        self.segments = array("B")  # empty unless they are pairs
        self.starts = array("q", [0])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def append(self, ids: Sequence[int], segments: Sequence[int] = ()) -> None:
        self.ids.extend(ids)
        self.segments.extend(segments)
        self.starts.append(len(self.ids))

    def length(self, index: int) -> int:
        return self.starts[index + 1] - self.starts[index]


def require_list(given: object, of: str) -> None:
    if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable):
        raise OptionError(f"expected a list of {of}, not {reprlib.repr(given)}")


def require_text(given: object, name: str) -> None:
    if not isinstance(given, str):
        raise OptionError(f"{name} must be text, not {reprlib.repr(given)}")


def enough_of(text: str, tokenizer: "Tokenizer", n_tokens: int) -> str:
    """All of it, or a start that has more than `n_tokens`, so that a huge text costs little."""
    size = _USUAL_CHARACTERS * (n_tokens + _MARGIN)
    while size < len(text):
        if len(tokenizer.encode(text[:size])) > n_tokens + _MARGIN:
            return text[:size]
        size *= 4
    return text


def too_long(runner: "Runner", subject: str, length: int, is_whole: bool) -> ContextOverflowError:
    limit, trained = runner.context_length, runner.trained_context
    larger = f", or load the model with a context_length of up to {trained}" if trained > limit else ""
    return ContextOverflowError(
        f"{subject} {'' if is_whole else 'over '}{length} tokens, but the context holds {limit}",
        f"shorten it or ask to truncate it{larger}",
    )
