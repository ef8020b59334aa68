"""Encodes a long text in pieces: `tokenizers` keeps the GIL, and takes hundreds of bytes a character."""

import re
from collections.abc import Callable

# Gives the ids that a piece has after a lead, which is one character, or none at the start of the text.
Encode = Callable[[str, str], list[int]]

_SHORTEST = 1 << 13  # characters of a piece
_USUAL = 1 << 15
_LONGEST = 1 << 20
_OVERLAP = 512  # characters after a cut that confirm it
_LONGEST_TOKEN = 256
_NEUTRAL_LEAD = "\n"
_DIGITS = re.compile(r"\d*")
_LATER_BREAK = re.compile(r"[^\S\r\n]*([\r\n]?)")


def encode_in_pieces(text: str, boundary: re.Pattern[str] | None, encode: Encode) -> list[int]:
    """Cuts after a match of `boundary`, or where there is none, between two tokens."""
    ids: list[int] = []
    start, lead = 0, ""
    while len(text) - start > _USUAL:
        if found := boundary and boundary.search(text, start + _SHORTEST, start + _USUAL):
            ids += encode(lead, text[start : found.end()])
            start, lead = found.end(), text[found.end() - 1]
        else:
            first, start = _up_to_a_cut(text, start, lead, encode)
            ids += first
            lead = _NEUTRAL_LEAD
    return ids + encode(lead, text[start:]) if start < len(text) or not start else ids


def _up_to_a_cut(text: str, start: int, lead: str, encode: Encode) -> tuple[list[int], int]:
    """The ids up to a place from which a fresh start gives the same ids, and that place."""
    size = _USUAL
    while (end := start + size) < len(text):
        rest = _sketch_of_rest(text, end)
        ids = encode(lead, text[start:end] + rest)
        for cut in range(end - _OVERLAP, end - _OVERLAP - _LONGEST_TOKEN, -1):
            tail = encode(_NEUTRAL_LEAD, text[cut:end] + rest)
            if tail and ids[-len(tail) :] == tail:
                return ids[: -len(tail)], cut
        if size == _LONGEST:
            return encode(lead, text[start:end]), end
        size *= 2
    return encode(lead, text[start:]), len(text)


def _sketch_of_rest(text: str, end: int) -> str:
    """Some patterns look to the end of a run, to group digits from the right, or for its last line break."""
    pattern = _DIGITS if text[end - 1].isdecimal() else _LATER_BREAK
    run = pattern.match(text, end, end + _LONGEST)
    assert run
    return text[end : end + (run.end() - end) % 3] if pattern is _DIGITS else run[1]
