"""Where `overflow="smart"` cuts a prompt."""

import collections

from framework.native.bindings import native


class Halves:
    """The later halves to which prompts were cut, so that later prompts are cut at the same place."""

    def __init__(self) -> None:
        self._kept: collections.deque[list[int]] = collections.deque(maxlen=32)

    def cut(self, rest: list[int], room: int) -> list[int]:
        """The end of `rest` that the model is to read, `room` tokens at most."""
        # A window that slides is always nearly full, though not always quite.
        if 4 * len(rest) < 3 * room:
            return rest
        last = rest[-room:]
        for half in reversed(self._kept.copy()):
            start, length = native.longest_match(half, last, 0)
            # Its last tokens may have been edited, or have joined with the text that came after.
            if 4 * length >= 3 * len(half) and 4 * (len(last) - start) >= room:
                return last[start:]
        if len(rest) <= room:
            return rest
        half = rest[-max(1, room // 2) :]
        self._kept.append(half)
        return half
