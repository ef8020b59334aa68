"""A model's tokens and the rules that go with them, whichever file they came from."""

import array
import enum
import re
from collections.abc import Collection, Iterable
from numbers import Integral

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.strings import Strings
from framework.text import roles
from framework.text.framing import FIRST, SECOND, Framing
from framework.text.normalising import Normalizer
from framework.text.splitting import PreTokenizer


class TokenType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_MARKUP = re.compile(rb"<.+>|\[.+\]")


def _packed(strings: Iterable[bytes]) -> Strings:
    return Strings.of(strings)


def _one_byte_each(types: Iterable[int]) -> bytes:
    return bytes(types.astype(np.uint8) if isinstance(types, np.ndarray) else types)


def _doubles(scores: Iterable[float]) -> "array.array[float]":
    return array.array("d", scores.astype(np.float64).tobytes() if isinstance(scores, np.ndarray) else scores)


@attrs.frozen(kw_only=True)
class Vocabulary:
    """Shaped like GGUF's `tokenizer.*` keys. A token's id is its position."""

    model: str  # the algorithm, as `tokenizer.ggml.model` names it
    tokens: Strings = attrs.field(converter=_packed, repr=False)  # spelt as GGUF stores them
    types: bytes = attrs.field(converter=_one_byte_each, repr=False)  # a `TokenType` for each token
    # If there are none, a lower id merges sooner.
    scores: "array.array[float]" = attrs.field(default=(), converter=_doubles, repr=False, hash=False)
    merges: Strings = attrs.field(default=Strings.of(()), converter=_packed, repr=False)  # b"left right"
    pre: str | None = None
    pre_tokenizer: PreTokenizer | None = attrs.field(default=None, repr=False)  # instead of what `pre` names
    normalizer: Normalizer | None = None  # for WordPiece and Unigram, and BPE's NFC
    bos_id: int | None = None
    eos_id: int | None = None
    unknown_id: int | None = None
    stop_ids: tuple[int, ...] = ()  # besides `eos_id`
    suppressed_ids: tuple[int, ...] = ()  # never to be generated
    stripping_ids: frozenset[int] = frozenset()  # added tokens that swallow the white space after them
    add_bos: bool = False
    states_add_bos: bool = True  # if not, a plugin's pre-tokenizer decides
    framing: Framing = attrs.Factory(Framing)
    closes_texts: bool = False  # `encode` adds the closing token too, which suits only an encoder
    add_space_prefix: bool = False
    chat_template: str | None = attrs.field(default=None, repr=False)
    tool_use_template: str | None = attrs.field(default=None, repr=False)  # in its place, given tools
    chat_opening: str | None = attrs.field(default=None, repr=False)  # JSON: messages before every chat's
    name_tag: str | None = None  # what `general.name` must hold, if readers tell any of this by the name
    definition: bytes | None = attrs.field(default=None, repr=False)  # a tokenizer.json

    @types.default
    def _all_normal(self) -> bytes:
        return bytes([TokenType.NORMAL]) * len(self.tokens)

    def __attrs_post_init__(self) -> None:
        size = len(self.tokens)
        if not size:
            raise FormatError("the vocabulary has no tokens")
        for name, count in ("types", len(self.types)), ("scores", len(self.scores) or size):
            if count != size:
                raise FormatError(f"the vocabulary has {size} tokens but {count} token {name}")
        named = [("BOS", self.bos_id), ("EOS", self.eos_id), ("unknown", self.unknown_id)]
        named += [("stop", stop_id) for stop_id in self.stop_ids]
        frame = (*self.framing.single, *self.framing.pair)
        named += [("closing or separating", index) for index, _ in frame if index not in (FIRST, SECOND)]
        for name, token_id in named:
            if token_id is not None and not (isinstance(token_id, Integral) and 0 <= token_id < size):
                raise FormatError(f"the {name} token's id is {token_id}, but there are only {size} tokens")

    def __len__(self) -> int:
        return len(self.tokens)

    def to_gguf(self, size: int) -> dict[str, object]:
        """GGUF's `tokenizer.*` keys, for a model with `size` rows of embeddings."""
        from framework.text.gguf_writing import write_keys

        return write_keys(self, size)

    def ids_of_type(self, *types: TokenType) -> list[int]:
        marked = self.types.translate(bytes(kind in types for kind in range(256)))
        return np.flatnonzero(np.frombuffer(marked, bool)).tolist()

    def of_type(self, *types: TokenType) -> dict[int, bytes]:
        """The tokens that have one of these types, by id."""
        return {index: self.tokens[index] for index in self.ids_of_type(*types)}

    def with_control_tokens(self, spellings: Collection[bytes] = roles.END_OF_TURN) -> "Vocabulary":
        """Marks the tokens that begin and end a text as control tokens, which many converters did not."""
        named = {self.bos_id, self.eos_id, *self.stop_ids}
        marks = [index for index in named if index is not None and _MARKUP.fullmatch(self.tokens[index])]
        return self.with_type(TokenType.CONTROL, [*marks, *self.tokens.find(spellings).values()])

    def with_type(self, kind: TokenType, ids: Iterable[int]) -> "Vocabulary":
        types = bytearray(self.types)
        for index in ids:
            types[index] = kind
        return attrs.evolve(self, types=types)
