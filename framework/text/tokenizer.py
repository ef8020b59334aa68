"""What every tokenizer does: check arguments, handle control tokens and BOS, and decode."""

import abc
import bisect
import codecs
import itertools
import operator
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from framework.errors import OptionError, reporting_memory
from framework.text import roles
from framework.text._pieces import Matcher
from framework.text.framing import Framed
from framework.text.vocabulary import TokenType, Vocabulary

Span = tuple[int, int]
Match = tuple[int, int, int]  # start, end, id

_HIDDEN = (TokenType.CONTROL, TokenType.UNKNOWN)
_SPACES = re.compile(r"\s*", re.ASCII)


class Tokenizer(abc.ABC):
    """Turns text into token ids and back. Any thread may call it.

    A new kind of tokenizer implements `encode_ordinary` and `token_bytes`.
    """

    # Whether the space that `add_space_prefix` puts before a text also follows each added token.
    _prefixes_every_stretch = True

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.bos_id = vocabulary.bos_id
        self.eos_id = vocabulary.eos_id
        self._printed: dict[int, bytes] = {}

    @abc.abstractmethod
    def encode_ordinary(self, text: str) -> list[int]:
        """The ids of a non-empty stretch of text between control and user-defined tokens."""

    @abc.abstractmethod
    def token_bytes(self, token_id: int) -> bytes:
        """What a normal or byte token prints."""

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The tokens that end a text or a turn."""
        added = self.vocabulary.of_type(TokenType.CONTROL, TokenType.USER_DEFINED)
        ids = {self.eos_id, *self.vocabulary.stop_ids}
        ids.update(index for index, token in added.items() if token in roles.ENDS)
        false_ends = roles.false_ends(self._added_ids)
        return frozenset(
            index for index in ids if index is not None and self.vocabulary.tokens[index] not in false_ends
        )

    @cached_property
    def marks(self) -> dict[int, bytes]:
        """The marks of a chat format that the file has as user-defined tokens, so that they print."""
        added = self.vocabulary.of_type(TokenType.USER_DEFINED)
        return {index: token for index, token in added.items() if roles.looks_like_mark(token)}

    def token_id(self, text: str) -> int | None:
        """The id of the one token, of any type, that prints exactly `text`."""
        _check_text(text)
        found = self._added_ids.get(text.encode())
        return self._ordinary_ids.get(text.encode()) if found is None else found

    def find_controls(self, text: str) -> list[Match]:
        """Where the text spells control tokens, in order: a start, an end and an id for each."""
        _check_text(text)
        return self._controls.find(text)

    @reporting_memory()
    def encode(
        self, text: str, add_bos: bool | None = None, special: bool = False, plain_spans: Iterable[Span] = ()
    ) -> list[int]:
        """The ids of `text`, after one BOS if `add_bos` (by default, if the model wants one).

        An encoder's closing token comes with its BOS.

        Control tokens are recognised only with `special`, and never where they touch one of
        `plain_spans`, which are (start, end) indices into `text`. Nor are `marks` recognised there.
        """
        _check_text(text)
        return self._with_bos(self._encode(text, special, _checked_spans(plain_spans, len(text))), add_bos)

    @reporting_memory()
    def encode_batch(
        self, texts: Iterable[str], add_bos: bool | None = None, special: bool = False
    ) -> list[list[int]]:
        """What `encode` gives for each text."""
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise OptionError(f"expected a sequence of texts, got {reprlib.repr(texts)}")
        batch = []
        for text in texts:
            _check_text(text)
            batch.append(self._with_bos(self._encode(text, special, ()), add_bos))
        return batch

    def framed(self, first: Sequence[int], second: Sequence[int] | None = None) -> Framed:
        """One text or a pair, inside the model's opening, separating and closing tokens.

        The ids are those that `encode` gives with `add_bos=False`.
        """
        bos = [self.bos_id] if self.vocabulary.add_bos and self.bos_id is not None else []
        return self.vocabulary.framing.apply(bos, first, second)

    @reporting_memory()
    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        """The inverse of `encode`. Control tokens print only with `special`."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise OptionError(f"expected a sequence of token ids, got {reprlib.repr(ids)}")
        text = bytearray()
        prefixed = follows_prefix = self.vocabulary.add_space_prefix
        for position, token_id in enumerate(ids):
            piece = self.piece(token_id, special)
            if prefixed and piece:
                if self.vocabulary.types[token_id] in (*_HIDDEN, TokenType.USER_DEFINED):
                    follows_prefix = self._prefixes_every_stretch or (position, token_id) == (0, self.bos_id)
                elif follows_prefix:
                    piece, follows_prefix = piece.removeprefix(b" "), False
            text += piece
        return text.decode(errors="replace")

    def piece(self, token_id: int, special: bool = False) -> bytes:
        """The bytes that one token prints, which may be part of a character."""
        index = _integer(token_id)
        if not 0 <= index < len(self.vocabulary.tokens):
            raise OptionError(f"token id {index} is out of range: ids run from 0 to {len(self) - 1}")
        if special and self.vocabulary.types[index] in _HIDDEN:
            return self.vocabulary.tokens[index]
        if index not in self._printed:
            self._printed[index] = self._spell(index)
        return self._printed[index]

    def decoder(self) -> "Decoder":
        """Decodes a continuation token by token."""
        return Decoder(self)

    def _with_bos(self, ids: list[int], add_bos: bool | None) -> list[int]:
        vocabulary = self.vocabulary
        wants_bos = vocabulary.add_bos if add_bos is None else add_bos
        if vocabulary.closes_texts and (add_bos is None or add_bos):
            closing = vocabulary.framing.closing
            ids += closing if ids[-len(closing) :] != closing else ()
        if wants_bos and self.bos_id is not None and ids[:1] != [self.bos_id]:
            ids.insert(0, self.bos_id)
        return ids

    def _spell(self, index: int) -> bytes:
        kind = self.vocabulary.types[index]
        if kind == TokenType.USER_DEFINED:
            return self.vocabulary.tokens[index]
        return self.token_bytes(index) if kind in (TokenType.NORMAL, TokenType.BYTE) else b""

    def _encode(self, text: str, special: bool, plain_spans: Sequence[Span]) -> list[int]:
        guards_marks = bool(plain_spans and self.marks)

        def between_controls(stretch: str) -> list[int]:
            found = self._user_defined.find(stretch)
            if guards_marks:
                found = [match for match in found if match[2] not in self.marks]
            return _around(stretch, self._with_spaces(stretch, found), self.encode_ordinary)

        wanted = self._controls.find(text) if special else []
        if guards_marks:
            wanted = (self._controls_and_marks if special else self._marks_alone).find(text)
        if not wanted:
            return between_controls(text)
        return _around(text, self._with_spaces(text, outside(wanted, plain_spans)), between_controls)

    def _with_spaces(self, text: str, matches: list[Match]) -> list[Match]:
        """Extends each match of a token that swallows white space."""
        if not (stripping := self.vocabulary.stripping_ids):
            return matches
        starts = [start for start, _, _ in matches[1:]]
        return [
            (start, spaces.end() if index in stripping and spaces else end, index)
            for (start, end, index), limit in zip(matches, [*starts, len(text)], strict=False)
            for spaces in [_SPACES.match(text, end, limit)]
        ]

    @cached_property
    def _controls(self) -> Matcher:
        return Matcher(self.vocabulary.of_type(*_HIDDEN))

    @cached_property
    def _marks_alone(self) -> Matcher:
        return Matcher(self.marks)

    @cached_property
    def _controls_and_marks(self) -> Matcher:
        return Matcher(self.vocabulary.of_type(*_HIDDEN) | self.marks)

    @cached_property
    def _user_defined(self) -> Matcher:
        return Matcher(self.vocabulary.of_type(TokenType.USER_DEFINED))

    @cached_property
    def _added_ids(self) -> dict[bytes, int]:
        added = self.vocabulary.of_type(*_HIDDEN, TokenType.USER_DEFINED)
        return {token: index for index, token in reversed(added.items())}

    @cached_property
    def _ordinary_ids(self) -> dict[bytes, int]:
        # Later entries win: a piece over the byte token that prints the same, and the lowest of repeats.
        types = self.vocabulary.types
        order = sorted(range(len(self)), key=lambda index: (types[index] != TokenType.BYTE, -index))
        return {piece: index for index in order if (piece := self._spell(index))}


class Decoder:
    """Gives the text of a stream of tokens, holding back the bytes of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._printed = tokenizer._printed
        self._pending = b""

    def push(self, token_id: int) -> str:
        piece = self._printed.get(token_id)
        if piece is None:
            # A model often has more rows than its tokenizer has tokens.
            piece = b"" if _integer(token_id) >= len(self._tokenizer) else self._tokenizer.piece(token_id)
        data = self._pending + piece
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._pending = data[used:]
        return text

    def flush(self) -> str:
        """Ends the stream. An unfinished character becomes U+FFFD."""
        data, self._pending = self._pending, b""
        return data.decode(errors="replace")


def outside(matches: list[Match], spans: Sequence[Span]) -> list[Match]:
    """The matches that overlap none of the sorted, non-empty `spans`."""
    starts = [start for start, _ in spans]
    reach = [0, *itertools.accumulate((end for _, end in spans), max)]
    return [match for match in matches if reach[bisect.bisect_left(starts, match[1])] <= match[0]]


def _around(text: str, matches: list[Match], encode: Callable[[str], list[int]]) -> list[int]:
    ids: list[int] = []
    done = 0
    for start, end, token_id in matches:
        if start > done:
            ids += encode(text[done:start])
        ids.append(token_id)
        done = end
    if done < len(text):
        ids += encode(text[done:])
    return ids


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise OptionError(f"expected text (str), got {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise OptionError(
            f"the text has a lone surrogate at index {error.start}; was it read with the wrong encoding?"
        ) from None


def _checked_spans(spans: Iterable[Span], length: int) -> list[Span]:
    try:
        pairs = sorted((operator.index(start), operator.index(end)) for start, end in spans)
    except (TypeError, ValueError):
        raise OptionError(f"plain_spans must be pairs of integers, not {reprlib.repr(spans)}") from None
    for start, end in pairs:
        if not 0 <= start <= end <= length:
            raise OptionError(f"the plain span ({start}, {end}) is not inside a text of {length} characters")
    return [(start, end) for start, end in pairs if start < end]


def _integer(token_id: int) -> int:
    try:
        if not isinstance(token_id, bool):
            return operator.index(token_id)
    except TypeError:
        pass
    raise OptionError(f"token id {reprlib.repr(token_id)} is not an integer")
