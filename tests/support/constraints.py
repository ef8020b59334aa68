"""Follows texts through constraints with a small vocabulary and no model."""

import functools
import itertools

import numpy as np

from framework.generation.constraints.constraint import Constraint
from framework.generation.constraints.table import TokenTable
from framework.text.tokenizer import Tokenizer
from framework.text.vocabulary import TokenType, Vocabulary

# A byte's id is its value.
END, CALL, OPEN, CLOSE, THINK = range(256, 261)
WORDS = [
    *("".join(letters) for size in (2, 3) for letters in itertools.product("abé", repeat=size)),
    *['>{"', ">x", "}<", "}</", '"}', "<to", "ol>", "a<tool>", "<tool>{", "<tool>!", " {", "1s", "s.", "ab"],
]


class _Verbatim(Tokenizer):
    def encode_ordinary(self, text):
        return list(text.encode())

    def token_bytes(self, token_id):
        return self.vocabulary.tokens[token_id]


@functools.cache
def table():
    added = [b"<end>", b"<|call|>", b"<open>", b"<close>", b"<think>"]
    tokens = [*(bytes([byte]) for byte in range(256)), *added, *map(str.encode, WORDS)]
    types = [TokenType.NORMAL] * len(tokens)
    types[END : THINK + 1] = [*[TokenType.CONTROL] * 4, TokenType.USER_DEFINED]
    vocabulary = Vocabulary(model="verbatim", tokens=tokens, types=tuple(types), eos_id=END)
    return TokenTable(_Verbatim(vocabulary), len(tokens) + 3)


def word(text):
    return THINK + 1 + WORDS.index(text)


def allowed(constraint):
    mask = constraint.allowed()
    if mask is None:
        return set(range(table().size))
    return set(np.unpackbits(mask.view(np.uint8), bitorder="little")[: table().size].nonzero()[0].tolist())


def after(part, *pieces):
    """The constraint after these texts and ids, or None if it forbids one."""
    constraint = Constraint(table(), part)
    for token in (
        each for piece in pieces for each in (piece.encode() if isinstance(piece, str) else [piece])
    ):
        if token not in allowed(constraint):
            return None
        constraint.push(token)
    return constraint


def accepts(part, *pieces):
    constraint = after(part, *pieces)
    if constraint is None:
        return False
    assert (END in allowed(constraint)) == constraint.is_satisfied
    return constraint.is_satisfied
