"""Cuts text into the words that byte-level BPE encodes one by one."""

import re
from collections.abc import Iterable
from typing import Any

import attrs

from framework.errors import UnsupportedError, require_room


def _listed(patterns: Iterable[str]) -> tuple[str, ...]:
    listed = (patterns,) if isinstance(patterns, str) else tuple(patterns)
    if not all(isinstance(pattern, str) for pattern in listed):
        raise TypeError(f"a pre-tokenizer's patterns must be text, not {listed!r}")
    return listed


def _compiled(pattern: str | re.Pattern[str] | None) -> re.Pattern[str] | None:
    return None if pattern is None else re.compile(pattern)


@attrs.frozen
class PreTokenizer:
    """Each pattern in turn cuts every word so far into its matches and the stretches between them.

    Patterns are written as in a tokenizer.json. `word_end` is for Python's `re`: a long text may be cut
    after any of its matches without changing a word.
    """

    patterns: tuple[str, ...] = attrs.field(converter=_listed)
    whole_words: bool = False  # a word that is itself a token skips the merging
    add_bos: bool = False  # for a file that does not say
    word_end: re.Pattern[str] | None = attrs.field(default=None, converter=_compiled)
    # The model's own patterns, where GGUF's name for them stands for an approximation.
    original: tuple[str, ...] = attrs.field(default=(), converter=_listed, kw_only=True)

    def as_trained(self) -> "PreTokenizer":
        return attrs.evolve(self, patterns=self.original or self.patterns)


def splitter(patterns: Iterable[str]) -> Any:
    """A pre-tokenizer of the `tokenizers` library, whose words are in the byte-level alphabet."""
    from tokenizers import Regex, pre_tokenizers

    require_room(1 << 20)
    steps: list[Any] = []
    for pattern in patterns:
        try:
            steps.append(pre_tokenizers.Split(Regex(pattern), "isolated"))
        except Exception as error:  # the library has no class of its own
            raise UnsupportedError(f"the pre-tokenizer's pattern {pattern!r} is not valid: {error}") from None
    respell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([*steps, respell])


def with_room(text: str) -> str:
    """For a text on its way to `tokenizers`, which aborts if it cannot allocate."""
    require_room(400 * len(text.encode()))
    return text
