"""Reads text that is still arriving. Each way to read is a generator, which yields while it needs more.

Nothing is decided on text that might go on, so the outcome does not depend on where chunks end.
"""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Emit = Callable[[str], object]

END = "\udfff"  # follows the last chunk. No decoded text holds a surrogate.
_SPACE = re.compile(r"\s*")


class Scanner:
    """Its patterns must also match, up to the end of the text, whatever could yet become a match."""

    def __init__(self, text: str = "") -> None:
        self._text = text
        self._at = 0
        self._recorded: list[str] | None = None
        self._recorded_to = 0

    def feed(self, text: str) -> None:
        if self._recorded is not None:
            self._recorded.append(self._text[self._recorded_to : self._at])
        self._text, self._at, self._recorded_to = self._text[self._at :] + text, 0, 0

    def record(self) -> None:
        self._recorded, self._recorded_to = [], self._at

    def recording(self) -> str:
        """Stops recording, and returns what was read since it began."""
        text, self._recorded = self._so_far(), None
        return text

    @property
    def undecided(self) -> str:
        return self._so_far() + self._text[self._at :]

    def _so_far(self) -> str:
        return (
            ""
            if self._recorded is None
            else "".join(self._recorded) + self._text[self._recorded_to : self._at]
        )

    def peek(self, length: int = 1) -> Reading[str]:
        while len(self._text) - self._at < length and not self._text.endswith(END):
            yield
        return self._text[self._at : self._at + length]

    def skip(self, length: int = 1) -> None:
        self._at += length

    def skip_text(self, text: str) -> Reading[bool]:
        """Reads `text`, if exactly that is next."""
        is_next = (yield from self.peek(len(text))) == text
        self._at += is_next * len(text)
        return is_next

    def run(self, pattern: re.Pattern[str] = _SPACE) -> Reading[str]:
        """Reads a run of characters of one kind."""
        parts = []
        while True:
            found = pattern.match(self._text, self._at)
            assert found
            parts.append(found[0])
            self._at = found.end()
            if self._at < len(self._text):
                return "".join(parts)
            yield

    def match(self, pattern: re.Pattern[str]) -> Reading[re.Match[str] | None]:
        """What is next, without reading it."""
        while (found := pattern.match(self._text, self._at)) and found.end() == len(self._text):
            yield
        return found

    def take(self, pattern: re.Pattern[str]) -> Reading[re.Match[str] | None]:
        if found := (yield from self.match(pattern)):
            self.accept(found)
        return found

    def accept(self, found: re.Match[str]) -> None:
        """Reads a match, up to its slot `rest` if it has one."""
        rest = group_of(found, "rest")
        self._at = found.start(rest) if rest else found.end()

    def until(self, pattern: re.Pattern[str], emit: Emit) -> Reading[bool]:
        """Passes text on until the pattern is next. False if the end comes first."""
        while True:
            text, at = self._text, self._at
            found = pattern.search(text, at)
            is_over = text.endswith(END)
            self._at = min(found.start() if found else len(text), len(text) - is_over)
            if self._at > at:
                emit(text[at : self._at])
            if found and found.end() < len(text):
                return True
            if is_over:
                return False
            yield


def group_of(found: re.Match[str], slot: str) -> str | None:
    """The first group that matched for a slot. Groups are named as the slot, with a number."""
    groups = found.groupdict().items()
    return next((name for name, text in groups if text is not None and name.startswith(slot)), None)


def finish(reading: Reading[T]) -> T:
    """The outcome of a reading whose text is all there."""
    try:
        next(reading)
    except StopIteration as stop:
        outcome: T = stop.value
        return outcome
    raise AssertionError("a reading waits although its text has ended")
