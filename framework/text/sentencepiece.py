"""Reads SentencePiece's tokenizer.model, a small protocol buffer."""

import math
import struct
from collections.abc import Iterator
from typing import Any

from framework.errors import FormatError, UnsupportedError
from framework.text.spelling import SPACE_MARK
from framework.text.vocabulary import TokenType, Vocabulary

# Field numbers in sentencepiece_model.proto.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_MODEL_TYPE, _UNKNOWN_ID, _BOS_ID, _EOS_ID = 3, 40, 41, 42
_CHARACTER_MAP, _ADD_DUMMY_PREFIX = 2, 3
_BPE = 2


def read_model(data: bytes) -> Vocabulary:
    try:
        fields = list(_fields(data))
        pieces = [dict(_fields(value)) for number, value in fields if number == _PIECES]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (_TRAINER, _NORMALIZER))
        tokens = [b"" + piece[_TEXT] for piece in pieces]
        types = tuple(TokenType(piece.get(_TYPE, TokenType.NORMAL)) for piece in pieces)
        scores = tuple(struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces)
        if any(map(math.isnan, scores)):
            raise ValueError
        unknown_id, bos_id, eos_id = (
            index if (index := trainer.get(number, default)) < len(tokens) else None  # -1 is unsigned here
            for default, number in enumerate((_UNKNOWN_ID, _BOS_ID, _EOS_ID))
        )
    except (LookupError, TypeError, ValueError, struct.error):
        raise FormatError("tokenizer.model is not a SentencePiece model; supply a tokenizer.json") from None
    if trainer.get(_MODEL_TYPE) != _BPE or normalizer.get(_CHARACTER_MAP):
        raise UnsupportedError(
            "tokenizer.model is not BPE or normalises text, which is unsupported; supply a tokenizer.json"
        )
    return Vocabulary(
        model="llama",
        tokens=[
            token.replace(SPACE_MARK, b" ") if kind == TokenType.USER_DEFINED else token
            for token, kind in zip(tokens, types, strict=True)
        ],
        types=types,
        scores=scores,
        unknown_id=unknown_id,
        bos_id=bos_id,
        eos_id=eos_id,
        add_bos=True,
        add_space_prefix=bool(normalizer.get(_ADD_DUMMY_PREFIX, True)),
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
