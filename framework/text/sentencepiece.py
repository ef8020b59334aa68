"""Reads SentencePiece's tokenizer.model, a small protocol buffer."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import attrs

from framework.errors import FormatError, UnsupportedError
from framework.text.framing import Framing
from framework.text.normalising import Normalizer
from framework.text.spelling import SPACE_MARK
from framework.text.vocabulary import TokenType, Vocabulary

# Field numbers in sentencepiece_model.proto.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_MODEL_TYPE, _WHITESPACE_AS_SUFFIX, _UNKNOWN_ID, _BOS_ID, _EOS_ID = 3, 24, 40, 41, 42
_CHARACTER_MAP, _ADD_DUMMY_PREFIX, _REMOVE_EXTRA_WHITESPACES = 2, 3, 4
_UNIGRAM, _BPE = 1, 2


def read_model(data: bytes, name: str = "tokenizer.model") -> Vocabulary:
    try:
        fields = list(_fields(data))
        pieces = [dict(_fields(value)) for number, value in fields if number == _PIECES]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (_TRAINER, _NORMALIZER))
        tokens = [b"" + piece[_TEXT] for piece in pieces]
        types = tuple(TokenType(piece.get(_TYPE, TokenType.NORMAL)) for piece in pieces)
        scores = tuple(struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces)
        character_map = b"" + normalizer.get(_CHARACTER_MAP, b"")
        if any(map(math.isnan, scores)):
            raise ValueError
        unknown_id, bos_id, eos_id = (
            index if (index := trainer.get(number, default)) < len(tokens) else None  # -1 is unsigned here
            for default, number in enumerate((_UNKNOWN_ID, _BOS_ID, _EOS_ID))
        )
    except (LookupError, TypeError, ValueError, struct.error):
        raise FormatError(f"{name} is not a SentencePiece model; supply a tokenizer.json") from None
    kind = trainer.get(_MODEL_TYPE, _UNIGRAM)
    is_unigram = kind == _UNIGRAM and TokenType.BYTE not in types
    if trainer.get(_WHITESPACE_AS_SUFFIX) or not (is_unigram or (kind == _BPE and not character_map)):
        raise UnsupportedError(
            f"{name} is neither Unigram without byte tokens nor BPE without a normaliser, "
            "or it ends words with spaces; supply a tokenizer.json"
        )
    merges_spaces = bool(normalizer.get(_REMOVE_EXTRA_WHITESPACES, True))
    return Vocabulary(
        model="t5" if is_unigram else "llama",
        normalizer=Normalizer(character_map=character_map, merges_spaces=merges_spaces)
        if is_unigram
        else None,
        tokens=[
            token.replace(SPACE_MARK, b" ") if kind == TokenType.USER_DEFINED else token
            for token, kind in zip(tokens, types, strict=True)
        ],
        types=types,
        scores=scores,
        unknown_id=unknown_id,
        bos_id=bos_id,
        eos_id=eos_id,
        add_bos=not is_unigram,
        add_space_prefix=bool(normalizer.get(_ADD_DUMMY_PREFIX, True)),
    )


def in_fairseq_order(vocabulary: Vocabulary) -> Vocabulary:
    """fairseq's encoders put four tokens of their own in place of the first three, and a mask last."""
    control = TokenType.CONTROL
    return attrs.evolve(
        vocabulary,
        tokens=[b"<s>", b"<pad>", b"</s>", b"<unk>", *vocabulary.tokens[3:], b"<mask>"],
        types=[control, control, control, TokenType.UNKNOWN, *vocabulary.types[3:], control],
        scores=[0, 0, 0, 0, *vocabulary.scores[3:], 0],
        bos_id=0,
        eos_id=2,
        unknown_id=3,
        add_bos=True,
        framing=Framing.by_separator(2, is_doubled=True),
    )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with an integer or the field's bytes."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 70, 7):
            value |= (message[at] & 0x7F) << shift
            at += 1
            if message[at - 1] < 0x80:
                return value
        raise ValueError

    while at < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            yield number, varint()
            continue
        size = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
        at += size
        if at > len(message):
            raise ValueError
        yield number, message[at - size : at]
