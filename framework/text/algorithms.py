"""The tokenizers that `tokenizer.ggml.model` can name."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.strings import Strings
from framework.text import patterns, spelling, splitting
from framework.text._pieces import CharacterMap, Matcher, Merger, TokenTable, Unigram, WordPiece
from framework.text.long_texts import encode_in_pieces
from framework.text.normalising import BertWords, Normalizer
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import TokenType, Vocabulary

# A character of three or four bytes, each written as a two-byte letter of the byte-level alphabet.
_LONG_CHARACTER = re.compile(rb"\xc3[\xa0-\xaf].{4}|\xc3[\xb0-\xb4].{6}")
_LINES = re.compile(r"[^\n]+|\n+")
_SPACES = re.compile("  +")


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FormatError(f"the vocabulary is damaged: {error}") from None


def _table(vocabulary: Vocabulary) -> TokenTable:
    reserved = vocabulary.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED, TokenType.BYTE)
    return TokenTable(vocabulary.tokens, reserved)


def _unknown_id(vocabulary: Vocabulary) -> int:
    if vocabulary.unknown_id is None:
        raise FormatError("the vocabulary has no unknown token, for the text that it cannot spell")
    return vocabulary.unknown_id


@_reporting_damage()
def _merger(
    vocabulary: Vocabulary,
    table: TokenTable,
    merges: Strings,
    byte_ids: Sequence[int],
    whole_words: bool = False,
) -> Merger:
    scores = () if merges else vocabulary.scores or -np.arange(len(vocabulary))
    return Merger(table, np.asarray(scores, np.float64), merges, byte_ids, whole_words)


@_reporting_damage()
def unigram(vocabulary: Vocabulary) -> Unigram:
    return Unigram(_table(vocabulary), np.asarray(vocabulary.scores), _unknown_id(vocabulary))


class _WithSpaceMarks(Tokenizer):
    def token_bytes(self, token_id: int) -> bytes:
        return spelling.from_sentencepiece(self.vocabulary.tokens[token_id])


class SentencePieceTokenizer(_WithSpaceMarks):
    """SentencePiece's BPE, which spells a character that it lacks in byte tokens."""

    def encode_ordinary(self, text: str) -> list[int]:
        prefix = " " if self.vocabulary.add_space_prefix else ""
        return self._merger.encode([spelling.with_space_marks(prefix + text)])

    @cached_property
    def _merger(self) -> Merger:
        return _merger(self.vocabulary, self._table, Strings.of(()), self._byte_ids())

    @cached_property
    def _table(self) -> TokenTable:
        return _table(self.vocabulary)

    def _byte_ids(self) -> list[int]:
        ids = {token: index for index, token in self.vocabulary.of_type(TokenType.BYTE).items()}
        unknown = -1 if self.vocabulary.unknown_id is None else self.vocabulary.unknown_id
        # Without byte tokens, a character's first byte stands for all of it.
        return [
            ids.get(token, -1 if 0x80 <= byte < 0xC0 else unknown)
            for token, byte in spelling.BYTE_TOKENS.items()
        ]


class LineTokenizer(SentencePieceTokenizer):
    """BPE with a list of merges and SentencePiece's spelling. No token reaches across a line's end."""

    def encode_ordinary(self, text: str) -> list[int]:
        takes_breaks = self.vocabulary.pre in patterns.WHOLE_BREAK_NAMES
        ids: list[int] = []
        for part in _LINES.finditer(spelling.with_space_marks(text)):
            whole = self._table.find(part[0]) if takes_breaks and part[0][0] == "\n" else -1
            ids += self._merger.encode([part[0]]) if whole < 0 else (whole,)
        return ids

    @cached_property
    def _merger(self) -> Merger:
        return _merger(self.vocabulary, self._table, self.vocabulary.merges, self._byte_ids())


class BytePairTokenizer(Tokenizer):
    """Byte-level BPE. Without a list of merges, the pair that makes the lowest id joins first."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._pre = vocabulary.pre_tokenizer or patterns.pre_tokenizer(vocabulary.pre)

    def encode_ordinary(self, text: str) -> list[int]:
        if (normalizer := self.vocabulary.normalizer) and normalizer.nfc:
            text = unicodedata.normalize("NFC", text)
        ids = encode_in_pieces(text, self._pre.word_end, self._encode_piece)
        if spelt := self._stand_in_bytes:
            return [part for index in ids for part in spelt.get(index, (index,))]
        return ids

    def token_bytes(self, token_id: int) -> bytes:
        return spelling.from_byte_level(self.vocabulary.tokens[token_id])

    def _encode_piece(self, _: str, piece: str) -> list[int]:
        words = self._splitter.pre_tokenize_str(splitting.with_room(piece))
        return self._merger.encode([word for word, _ in words])

    def merges_make_every_word(self) -> bool:
        """Whether taking whole words would change nothing. For a tokenizer that does not take them."""
        for index, token in enumerate(self.vocabulary.tokens):
            word = token.decode(errors="replace")
            if self.vocabulary.types[index] == TokenType.NORMAL and len(self._merger.encode([word])) > 1:
                text = self.token_bytes(index).decode(errors="replace")
                if [each for each, _ in self._splitter.pre_tokenize_str(text)] == [word]:
                    return False
        return True

    @cached_property
    def _merger(self) -> Merger:
        vocabulary = self.vocabulary
        if self._stand_ins:
            vocabulary = attrs.evolve(
                vocabulary,
                tokens=[*vocabulary.tokens, *self._stand_ins],
                types=[*vocabulary.types, *[TokenType.NORMAL] * len(self._stand_ins)],
                scores=tuple(-index for index in [*range(len(self)), *self._stand_ins.values()]),
            )
        return _merger(vocabulary, _table(vocabulary), vocabulary.merges, [-1] * 256, self._pre.whole_words)

    @cached_property
    def _stand_ins(self) -> dict[bytes, int]:
        """The beginnings of characters that are tokens but that no two tokens make, with the character's id.

        Old converters lost every token that is part of a character. These take their place while merging.
        """
        if self.vocabulary.merges or self.vocabulary.pre_tokenizer:
            return {}
        known = set(self.vocabulary.tokens)
        stand_ins: dict[bytes, int] = {}
        for index, token in enumerate(self.vocabulary.tokens):
            if _LONG_CHARACTER.fullmatch(token):
                cuts = range(2, len(token), 2)
                if not any(token[:cut] in known and token[cut:] in known for cut in cuts):
                    for cut in cuts[1:]:
                        stand_ins.setdefault(token[:cut], index)
        return stand_ins

    @cached_property
    def _stand_in_bytes(self) -> dict[int, list[int]]:
        """The single bytes that replace a stand-in which did not become a character."""
        return {
            index: self._merger.encode(list(token.decode(errors="replace")))
            for index, token in enumerate(self._stand_ins, len(self))
        }

    @cached_property
    def _splitter(self) -> Any:
        return splitting.splitter(self._pre.patterns)


class WordPieceTokenizer(_WithSpaceMarks):
    """BERT's. As in GGUF, a token that begins a word has SentencePiece's space, and no other has `##`."""

    _prefixes_every_stretch = False

    def encode_ordinary(self, text: str) -> list[int]:
        return self._word_piece.encode(text.translate(self._words))

    @cached_property
    def _words(self) -> BertWords:
        return BertWords(self.vocabulary.normalizer or Normalizer())

    @cached_property
    def _word_piece(self) -> WordPiece:
        return WordPiece(_table(self.vocabulary), _unknown_id(self.vocabulary))


class UnigramTokenizer(_WithSpaceMarks):
    """SentencePiece's other algorithm, which takes the likeliest way to cut the text."""

    def encode_ordinary(self, text: str) -> list[int]:
        normalizer = self.vocabulary.normalizer or Normalizer()
        if normalizer.nfc:
            text = unicodedata.normalize("NFC", text)
        if normalizer.character_map:
            with _reporting_damage():
                text = self._character_map.apply(text)
        if normalizer.merges_spaces:
            text = _SPACES.sub(" ", text).strip(" ")
        prefix = " " if self.vocabulary.add_space_prefix and text.strip(" ") else ""
        return self._unigram.encode([spelling.with_space_marks(prefix + text)])

    @cached_property
    def _character_map(self) -> CharacterMap:
        return CharacterMap((self.vocabulary.normalizer or Normalizer()).character_map)

    @cached_property
    def _unigram(self) -> Unigram:
        return unigram(self.vocabulary)


class LongestMatchTokenizer(Tokenizer):
    """Takes the longest token that starts the remaining bytes, again and again."""

    def encode_ordinary(self, text: str) -> list[int]:
        return self._matcher.encode(text)

    def token_bytes(self, token_id: int) -> bytes:
        return spelling.unescape(self.vocabulary.tokens[token_id])

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher({index: self._spell(index) for index in range(len(self))})


ALGORITHMS: dict[str, type[Tokenizer]] = {
    "llama": SentencePieceTokenizer,
    "gemma4": LineTokenizer,
    "gpt2": BytePairTokenizer,
    "bert": WordPieceTokenizer,
    "t5": UnigramTokenizer,
    "rwkv": LongestMatchTokenizer,
}
