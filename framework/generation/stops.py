"""Stop strings, which may span tokens."""

from collections.abc import Sequence


class StopFilter:
    """Lets text through, except what is or may yet become a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._initials = frozenset(stop[0] for stop in stops)
        self._held = ""
        self.found: str | None = None

    def push(self, text: str) -> str:
        if not self._held and self._initials.isdisjoint(text):
            return text
        text, self._held = self._held + text, ""
        # The one that is complete first wins, so the result does not depend on where tokens end.
        if hits := [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            _, start, self.found = min(hits)
            return text[:start]
        for start in range(len(text)):
            tail = text[start:]
            if any(stop.startswith(tail) for stop in self._stops):
                self._held = tail
                return text[:start]
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
