"""Stop strings, which may span tokens and spell control tokens."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from framework.errors import OptionError

if TYPE_CHECKING:
    from framework.text.tokenizer import Tokenizer

# A control token prints nothing, so in the filter a surrogate stands for it: no decoded text has one.
_MARKS = range(0xD800, 0xE000)
_MARK = re.compile("[\ud800-\udfff]")


class StopFilter:
    """Lets text through, except what is or may yet become a stop string."""

    def __init__(self, stops: Sequence[str], tokenizer: "Tokenizer | None" = None) -> None:
        self.marks: dict[int, str] = {}  # to push for each control token that a stop string spells
        self._stops = {stop: stop for stop in stops if not _MARK.search(stop)}  # by what to look for
        if tokenizer:
            self._stops |= {self._marked(stop, tokenizer): stop for stop in self._stops}
        self._initials = frozenset(stop[0] for stop in self._stops)
        self._held = ""
        self.found: str | None = None

    def push(self, text: str) -> str:
        return self._printed(self._passing(text))

    def flush(self) -> str:
        held, self._held = self._held, ""
        return self._printed(held)

    def _passing(self, text: str) -> str:
        if not self._held and self._initials.isdisjoint(text):
            return text
        text, self._held = self._held + text, ""
        # The one that is complete first wins, so the result does not depend on where tokens end.
        if hits := [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            _, start, stop = min(hits)
            self.found = self._stops[stop]
            return text[:start]
        for start in range(len(text)):
            tail = text[start:]
            if any(stop.startswith(tail) for stop in self._stops):
                self._held = tail
                return text[:start]
        return text

    def _printed(self, text: str) -> str:
        return _MARK.sub("", text) if self.marks else text

    def _marked(self, stop: str, tokenizer: "Tokenizer") -> str:
        for start, end, token in reversed(tokenizer.find_controls(stop)):
            if token not in self.marks:
                if len(self.marks) == len(_MARKS):
                    raise OptionError(f"stop may spell at most {len(_MARKS):,} different control tokens")
                self.marks[token] = chr(_MARKS[len(self.marks)])
            stop = stop[:start] + self.marks[token] + stop[end:]
        return stop
