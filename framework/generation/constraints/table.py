"""A model's tokens, in the forms that constraints read."""

import itertools
from collections.abc import Iterable
from functools import cached_property

import llguidance
import numpy as np
from numpy.typing import NDArray

from framework.text._pieces import TokenTrie
from framework.text.tokenizer import Tokenizer

Mask = NDArray[np.uint32]  # a bit for each token


class _Pieces:
    """A vocabulary as llguidance reads one."""

    bos_token_id = None

    def __init__(self, pieces: tuple[bytes, ...]) -> None:
        # One token more than the model has stands for the end, as a vocabulary may have none of its own.
        self.tokens = [piece or b"\xff<[%d]>" % token for token, piece in enumerate([*pieces, b""])]
        self.special_token_ids = [token for token, piece in enumerate([*pieces, b""]) if not piece]
        self.eos_token_id = len(pieces)

    def __call__(self, text: bytes) -> list[int]:
        return []  # never asked, as no grammar forces tokens


class TokenTable:
    def __init__(self, tokenizer: Tokenizer, n_vocab: int) -> None:
        self.tokenizer = tokenizer
        self.size = n_vocab
        self.ends = frozenset(token for token in tokenizer.stop_ids if token < n_vocab)
        self.end_mask = self.mask(self.ends)
        self._going_past: dict[int, list[int]] = {}

    def piece(self, token: int) -> bytes:
        """What the token adds to the text."""
        return b"" if token >= len(self.tokenizer) or token in self.ends else self.tokenizer.piece(token)

    def mask(self, tokens: Iterable[int] = ()) -> Mask:
        flags = np.zeros((self.size // 32 + 1) * 32, bool)
        flags[list(tokens)] = True
        return np.packbits(flags, bitorder="little").view("<u4")

    def spelling(self, text: bytes) -> list[int]:
        """The tokenizer's tokens for the text, after a line break that takes any added space."""
        if not text:
            return []
        ids = self.tokenizer.encode("\n" + text.decode(errors="ignore"), add_bos=False)
        lengths = itertools.accumulate(len(self.piece(token)) for token in reversed(ids))
        count = sum(length <= len(text) for length in lengths)
        tokens = ids[len(ids) - count :]
        return tokens if b"".join(map(self.piece, tokens)) == text and max(tokens) < self.size else []

    def tokens_going_past(self, byte: int) -> list[int]:
        """Those that hold the byte before their last."""
        if byte not in self._going_past:
            self._going_past[byte] = [token for token, piece in enumerate(self.pieces) if byte in piece[:-1]]
        return self._going_past[byte]

    @cached_property
    def pieces(self) -> tuple[bytes, ...]:
        return tuple(map(self.piece, range(self.size)))

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        return {piece[0]: token for token, piece in enumerate(self.pieces) if len(piece) == 1}

    @cached_property
    def trie(self) -> TokenTrie:
        return TokenTrie(self.pieces)

    @cached_property
    def for_llguidance(self) -> llguidance.LLTokenizer:
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Pieces(self.pieces)))
