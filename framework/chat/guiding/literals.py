"""Marks as parts of a constraint."""

import re
from collections.abc import Iterator

from framework.chat import marks
from framework.chat.controls import Controls
from framework.generation.constraints.parts import Part, Regex, Sequence, Text, Token, Until

SPACE = Regex(r"[ \n]{0,16}")  # bounded, since a small model may never stop writing it
_SLOTS = {"index": r"[0-9]{1,4}", "type": "[a-z]{1,12}", "any": ""}
_WORD = "[A-Za-z0-9_-]{1,40}"


def edges(mark: str) -> tuple[Text, Text]:
    """The white space before it and after it."""
    return Text(mark[: len(mark) - len(mark.lstrip())]), Text(
        mark[len(mark.rstrip()) :] if mark.strip() else ""
    )


class Literals:
    def __init__(self, controls: Controls) -> None:
        self._controls = controls

    def of(self, mark: str, **slots: str) -> Part:
        """Without the white space at its edges. That inside it is optional."""
        return Sequence(*self._parts(mark, slots))

    def until(self, mark: str, **slots: str) -> Part:
        """Any text, then the mark."""
        first, *rest = self._parts(mark, slots)
        while isinstance(first, Text) and rest and isinstance(rest[0], Text):
            first = Text(first.text + rest[0].text)
            del rest[0]
        if isinstance(first, Text | Token):
            return Sequence(Until(first.text if isinstance(first, Text) else first.id), *rest)
        return Sequence(Regex("(?s:.*)"), first, *rest)

    def _parts(self, mark: str, slots: dict[str, str]) -> Iterator[Part]:
        found = self._controls.find(mark)
        # A control token may hold white space of its own.
        done = min([len(mark) - len(mark.lstrip()), *(start for start, _, _ in found)])
        for start, end, token in found:
            yield from _plain(mark[done:start], slots)
            yield Token(token)
            done = end
        yield from _plain(mark[done:].rstrip(), slots)


def _plain(text: str, slots: dict[str, str]) -> Iterator[Part]:
    for piece in filter(None, re.split(r"(\s+|\$\{\w+\})", text)):
        if slot := marks.SLOT.fullmatch(piece):
            yield Text(slots[slot[1]]) if slot[1] in slots else Regex(_SLOTS.get(slot[1], _WORD))
        else:
            yield Regex(rf"[ \n]{{0,{len(piece) + 1}}}") if piece.isspace() else Text(piece)
