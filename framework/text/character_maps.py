"""Compiles a normaliser into SentencePiece's character map, the only form that GGUF has for one."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_BLOCK = 256  # a node's children lie in one block of units, each at its byte
_IS_LEAF, _HAS_LEAF, _OFFSET_SHIFT = 1 << 31, 1 << 8, 10
# The rest of Unicode is surrogates, ideographs or private, which no normaliser changes.
_CHANGEABLE = range(0xD800), range(0xF900, 0x20000), range(0x2F800, 0x2FB00), range(0xE0000, 0xE0200)
# NFKC joins these half-width kana and their voicing marks, though NFC does not.
_VOICED_KANA = [chr(kana) + mark for kana in range(0xFF66, 0xFF9E) for mark in "\uff9e\uff9f"]


def compile_map(normalize: Callable[[str], str]) -> bytes:
    """For a normaliser that takes one character at a time. Empty if it changes none."""
    changes = {
        text.encode(): new.encode() for text in _suspects(normalize) if (new := normalize(text)) != text
    }
    return _double_array(changes) if changes else b""


def _suspects(normalize: Callable[[str], str]) -> Iterator[str]:
    for start in (start for codes in _CHANGEABLE for start in codes[::_BLOCK]):
        block = "".join(map(chr, range(start or 1, start + _BLOCK)))
        if normalize(block) != block:
            yield from block
    yield from (pair for pair in _VOICED_KANA if len(normalize(pair)) == 1)


def _double_array(changes: Mapping[bytes, bytes]) -> bytes:
    """The layout that `native/text/character_map.cpp` reads."""
    root: dict[int, Any] = {}
    replacements = bytearray()
    for text, replacement in changes.items():
        node = root
        for byte in text:
            node = node.setdefault(byte, {})
        node[0] = len(replacements)
        replacements += replacement + b"\0"

    units = [0] * _BLOCK
    spare: list[int] = []  # in blocks of nothing but leaves, where no byte finds a child

    def new_block() -> int:
        units.extend([0] * _BLOCK)
        return len(units) - _BLOCK

    def place(node: dict[int, Any], position: int, label: int) -> None:
        if node.keys() == {0}:
            if not spare:
                spare.extend(range(new_block(), len(units)))
            base = spare.pop()
        else:
            base = new_block()
        units[position] = (position ^ base) << _OFFSET_SHIFT | _HAS_LEAF * (0 in node) | label
        for byte, child in node.items():
            if byte:
                place(child, base ^ byte, byte)
            else:
                units[base] = _IS_LEAF | child

    place(root, 0, 0)
    return np.array([4 * len(units), *units], "<u4").tobytes() + replacements
