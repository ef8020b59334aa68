"""Turns marks into patterns for a scanner.

A control token prints nothing, so it reaches the scanner as a code: a surrogate, which no text can hold.
A mark that is a control token in the vocabulary therefore matches only that token, never its spelling.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

from framework.chat import marks
from framework.chat.controls import Controls
from framework.chat.reading.scanner import END

_CODES = range(0xD800, ord(END))
_CODE = re.compile("[\ud800-\udfff]")
_SPACE = r"\s{0,64}"
_SLOTS = {
    "any": f"[^{{}}\n{END}]{{0,64}}?",
    "key": "[^\\s/<>\ud800-\udfff][^\n<>\ud800-\udfff]{0,255}?",
    "index": r"\d{1,9}",
    "rest": "",
}
_WORD = r"[\w.:-]{1,128}"


def without_codes(text: str) -> str:
    return text if text.isascii() else _CODE.sub("", text)


class Patterns:
    def __init__(self, known: Iterable[str], controls: Controls, name_characters: str) -> None:
        self._controls = controls
        tokens = {token: mark[start:end] for mark in known for start, end, token in controls.find(mark)}
        self.codes = dict(zip(tokens, map(chr, _CODES), strict=False))
        self._spellings = {ord(code): tokens[token] for token, code in self.codes.items()}
        self._slots = {**_SLOTS, "name": rf"[\w.{re.escape(name_characters)}-]{{1,256}}"}
        self.any_of = functools.lru_cache(maxsize=512)(self._any_of)

    def coded(self, mark: str) -> str:
        for start, end, token in reversed(self._controls.find(mark)):
            mark = mark[:start] + self.codes.get(token, "") + mark[end:]
        return mark

    def spelt(self, text: str) -> str:
        return text if text.isascii() else text.translate(self._spellings)

    def pieces(self, mark: str) -> list[str]:
        """As `marks.pieces`, but no control token is cut."""
        found, done = [], 0
        for start, end, _ in self._controls.find(mark):
            found += [*marks.pieces(mark[done:start]), mark[start:end]]
            done = end
        return found + marks.pieces(mark[done:])

    def has_control(self, mark: str) -> bool:
        return bool(self._controls.find(mark))

    def _any_of(self, *choices: str, before: str = "") -> re.Pattern[str]:
        """Matches the first of the marks that is there, and with it the white space `before`, if that is."""
        numbers = itertools.count()
        written = ["".join(self._parts(each, numbers)) for each in dict.fromkeys(choices) if each.strip()]
        lead = f"(?:{''.join(_or_end(re.escape(each)) for each in before)})?" if before else ""
        return re.compile(f"{lead}(?:{'|'.join(written) or '(?!)'})")

    def _parts(self, mark: str, numbers: Iterator[int]) -> Iterator[str]:
        atoms = [atom for atom in marks.atoms(self.coded(mark)) if not atom.isspace()]
        for at, atom in enumerate(atoms):
            if at and atom != "${rest}":
                yield _SPACE
            if slot := marks.SLOT.fullmatch(atom):
                yield f"(?P<{slot[1]}{next(numbers)}>{_or_end(self._slots.get(slot[1], _WORD))})"
            else:
                yield from (_or_end(re.escape(each)) for each in atom)


def _or_end(pattern: str) -> str:
    return rf"(?:{pattern}|\Z)"
