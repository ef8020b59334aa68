"""Ends a text at a line, as editors want it for a suggestion."""

import time


class LineLimits:
    """At a line that is indented by less than `indent`, or at the first line break after `seconds`."""

    def __init__(self, indent: int, seconds: float) -> None:
        self.is_reached = False
        self._indent = indent
        self._seconds = seconds
        self._started: float | None = None
        self._n_spaces: int | None = None  # while a line has nothing else

    def kept(self, text: str) -> str:
        self._started = self._started or time.monotonic()
        for at, character in enumerate(text):
            if self._n_spaces is not None and character in " \t":
                self._n_spaces += 1
            elif self._n_spaces is not None and self._n_spaces < self._indent:
                self.is_reached = True
                return text[:at]
            else:
                self._n_spaces = 0 if character == "\n" else None
        self.is_reached = "\n" in text and 0 < self._seconds < time.monotonic() - self._started
        return text
