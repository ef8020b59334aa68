from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Merger:
    def __init__(
        self,
        tokens: tuple[bytes, ...],
        reserved: Sequence[int],
        scores: Sequence[float],
        merges: tuple[bytes, ...],
        byte_ids: Sequence[int],
        whole_words: bool,
    ) -> None: ...
    def encode(self, words: Sequence[str]) -> list[int]: ...

class Matcher:
    def __init__(self, tokens: dict[int, bytes]) -> None: ...
    def find(self, text: str) -> list[tuple[int, int, int]]: ...
    def encode(self, text: str) -> list[int]: ...

class TokenTrie:
    def __init__(self, pieces: tuple[bytes, ...], /) -> None: ...

class Grammar:
    def __init__(
        self,
        rules: Sequence[Sequence[Sequence[tuple[int, int, int]]]],
        token_sets: Sequence[Sequence[tuple[int, int]]],
        /,
    ) -> None: ...

class Parser:
    def __init__(
        self, trie: TokenTrie, grammar: Grammar, opaque: Sequence[tuple[int, int]], ends: Sequence[int], /
    ) -> None: ...
    def fill_mask(self, bits: NDArray[np.uint32], /) -> None: ...
    def push(self, token: int, /) -> bool: ...
    def is_satisfied(self) -> bool: ...
    def is_complete(self) -> bool: ...
