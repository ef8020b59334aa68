"""A model's tokens and the rules that go with them, whichever file they came from."""

import enum
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import attrs

from framework.errors import FormatError
from framework.text import roles
from framework.text.splitting import PreTokenizer


class TokenType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_MARKUP = re.compile(rb"<.+>|\[.+\]")


def _listed(values: Iterable[bytes]) -> tuple[bytes, ...]:
    return tuple(values)


@attrs.frozen(kw_only=True, slots=False)
class Vocabulary:
    """Shaped like GGUF's `tokenizer.*` keys. A token's id is its position."""

    model: str  # "llama" (SentencePiece), "gpt2" (byte-level BPE), "gemma4" (BPE) or "rwkv" (longest match)
    tokens: tuple[bytes, ...] = attrs.field(converter=_listed, repr=False)  # spelt as GGUF stores them
    types: tuple[int, ...] = attrs.field(repr=False)  # a `TokenType` for each token
    scores: tuple[float, ...] = attrs.field(default=(), repr=False)  # if none, a lower id merges sooner
    merges: tuple[bytes, ...] = attrs.field(default=(), converter=_listed, repr=False)  # b"left right"
    pre: str | None = None
    pre_tokenizer: PreTokenizer | None = attrs.field(default=None, repr=False)  # instead of what `pre` names
    bos_id: int | None = None
    eos_id: int | None = None
    unknown_id: int | None = None
    stop_ids: tuple[int, ...] = ()  # besides `eos_id`
    suppressed_ids: tuple[int, ...] = ()  # never to be generated
    stripping_ids: frozenset[int] = frozenset()  # added tokens that swallow the white space after them
    add_bos: bool = False
    states_add_bos: bool = True  # if not, a plugin's pre-tokenizer decides
    add_space_prefix: bool = False
    chat_template: str | None = attrs.field(default=None, repr=False)
    tool_use_template: str | None = attrs.field(default=None, repr=False)  # in its place, given tools
    definition: str | None = attrs.field(default=None, repr=False)  # the text of a tokenizer.json

    @types.default
    def _all_normal(self) -> tuple[int, ...]:
        return (TokenType.NORMAL,) * len(self.tokens)

    def __attrs_post_init__(self) -> None:
        size = len(self.tokens)
        if not size:
            raise FormatError("the vocabulary has no tokens")
        for name, count in ("types", len(self.types)), ("scores", len(self.scores) or size):
            if count != size:
                raise FormatError(f"the vocabulary has {size} tokens but {count} token {name}")
        named = [("BOS", self.bos_id), ("EOS", self.eos_id), ("unknown", self.unknown_id)]
        for name, token_id in named + [("stop", stop_id) for stop_id in self.stop_ids]:
            if token_id is not None and not 0 <= token_id < size:
                raise FormatError(f"the {name} token's id is {token_id}, but there are only {size} tokens")

    def __len__(self) -> int:
        return len(self.tokens)

    def of_type(self, *types: TokenType) -> dict[int, bytes]:
        """The tokens that have one of these types, other than NORMAL, by id."""
        return {index: self.tokens[index] for index in self._unusual_ids if self.types[index] in types}

    @cached_property
    def _unusual_ids(self) -> Sequence[int]:
        normal = int(TokenType.NORMAL)
        return [index for index, kind in enumerate(self.types) if kind != normal]

    def spelt_as(self, spellings: Collection[bytes]) -> dict[bytes, int]:
        """The ids of the tokens, of any type, that have one of these spellings."""
        ids = itertools.compress(itertools.count(), map(spellings.__contains__, self.tokens))
        return {self.tokens[index]: index for index in reversed(list(ids))}

    def with_control_tokens(self, spellings: Collection[bytes] = roles.END_OF_TURN) -> "Vocabulary":
        """Marks the tokens that begin and end a text as control tokens, which many converters did not."""
        named = {self.bos_id, self.eos_id, *self.stop_ids}
        marks = [index for index in named if index is not None and _MARKUP.fullmatch(self.tokens[index])]
        return self.with_type(TokenType.CONTROL, [*marks, *self.spelt_as(spellings).values()])

    def with_type(self, kind: TokenType, ids: Iterable[int]) -> "Vocabulary":
        types = list(self.types)
        for index in ids:
            types[index] = kind
        return attrs.evolve(self, types=tuple(types))
