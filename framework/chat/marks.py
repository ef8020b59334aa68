"""Marks, the markup of a reply, taken apart at their joints so that no tag or word is cut in two."""

import itertools
import re
from collections.abc import Iterable, Iterator

import attrs

_TAG = r"<[^<>\s$]{1,64}>|\[/?[A-Z][A-Z_ ]{1,40}\]"
TAG = re.compile(_TAG)
SLOT = re.compile(r"\$\{(\w+)\}")
_ATOM = re.compile(rf"{_TAG}|\$\{{\w+\}}|\w+|.", re.DOTALL)
_PIECE = re.compile(rf"{_TAG}|(?:(?!{_TAG})\S)+")


def atoms(mark: str) -> list[str]:
    """Tags, slots, words and single characters."""
    return _ATOM.findall(mark)


def pieces(mark: str) -> list[str]:
    """Tags, and what stands between tags and spaces."""
    return _PIECE.findall(mark)


def _shared(rows: Iterable[Iterable[str]]) -> list[str]:
    columns = zip(*rows, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


def common_start(*marks: str) -> str:
    return "".join(_shared(map(atoms, marks)))


def common_end(*marks: str) -> str:
    return "".join(reversed(_shared(reversed(atoms(mark)) for mark in marks)))


def without_start(text: str, mark: str) -> str:
    """`text` after `mark`, if it begins with that, however it is spaced."""
    wanted = "".join(mark.split())
    found = re.match("".join(rf"\s*{re.escape(each)}" for each in wanted), text)
    return text[found.end() :].removeprefix(mark[len(mark.rstrip()) :]) if found else text


def without_end(text: str, mark: str) -> str:
    return without_start(text[::-1], mark[::-1])[::-1]


def marks_in(value: object) -> Iterator[str]:
    """Those of a form, or of any part of one."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from marks_in(each)
    elif attrs.has(type(value)):
        yield from marks_in(attrs.astuple(value, recurse=False))  # type: ignore[arg-type]
