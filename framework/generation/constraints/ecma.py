"""Respells a schema's pattern, which is written for JavaScript or Python, for Rust's `regex`."""

import re

_PIECE = re.compile(
    r"\\[pPxu]\{[^}]*\}|\\.|\[\^\]|\[(?:\\.|\[:\w+:\]|[^\]\\])+\]|\(\?<?[=!]|\{\d+(?:,\d*)?\}|\{,\d+\}|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(r"\\.|\[:\w+:\]|[\[&~]", re.DOTALL)
_ANY_TEXT = "(?s:.*)"
_ESCAPES = {r"\0": r"\x00", r"\<": "<", r"\>": ">"}
_OUTSIDE = _ESCAPES | {"{": r"\{", "}": r"\}", "[^]": "(?s:.)", r"\A": "^", r"\Z": "$", r"\z": "$"}
_INSIDE = _ESCAPES | {"[": r"\[", "&": r"\&", "~": r"\~", r"\b": r"\x08"}


def respelt(pattern: str) -> str:
    pieces = []
    for piece in _PIECE.findall(pattern):
        if piece not in _OUTSIDE and piece.startswith("["):
            piece = "[" + _IN_CLASS.sub(lambda found: _INSIDE.get(found[0], found[0]), piece[1:])
        pieces.append("{0" + piece[1:] if piece.startswith("{,") else _OUTSIDE.get(piece, piece))
    return "".join(pieces)


def for_whole_text(pattern: str) -> str:
    """A schema's pattern matches anywhere in a string, except where it is anchored."""
    branches: list[list[str]] = [[]]
    depth = 0
    for piece in _PIECE.findall(pattern):
        depth += piece.startswith("(") - (piece == ")")
        if piece == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(piece)

    def whole(pieces: list[str]) -> str:
        start = pieces[1:] if pieces[:1] == ["^"] else [_ANY_TEXT, *pieces]
        return "".join(start[:-1] if start[-1:] == ["$"] else [*start, _ANY_TEXT])

    return "|".join(map(whole, branches))


def without_assertions(pattern: str) -> str:
    """Without look-around and word boundaries, so it matches all that it did, and more."""
    kept, depth = [], 0
    for piece in _PIECE.findall(pattern):
        if depth:
            depth += piece.startswith("(") - (piece == ")")
        elif piece.startswith("(?"):
            depth = 1
        elif piece not in (r"\b", r"\B"):
            kept.append(piece)
    return "".join(kept)
