"""How much cache a sequence takes."""

from collections.abc import Sequence

import attrs

from framework.native.bindings import native

_PAGE = native.PAGE_POSITIONS
_FULL, _RECURRENT = 0, -1


@attrs.frozen
class Footprint:
    # For each kind of layer on each device: its window or one of the two kinds above, and a page's bytes.
    costs: Sequence[tuple[int, str, int]]

    @property
    def state_bytes(self) -> int:
        return sum(size for window, _, size in self.costs if window == _RECURRENT)

    @property
    def has_window(self) -> bool:
        return any(window > 0 for window, _, _ in self.costs)

    @property
    def has_positions(self) -> bool:
        """False where all that a sequence remembers is a recurrent state."""
        return any(window != _RECURRENT for window, _, _ in self.costs)

    def outgrows_window(self, length: int) -> bool:
        return any(0 < window < length for window, _, _ in self.costs)

    def on(self, device: str) -> "Footprint":
        return Footprint([each for each in self.costs if each[1] == device])

    def of(self, length: int, step: int = 1) -> int:
        """The most that a sequence needs on its way to `length` tokens, in passes of `step`."""
        n_pages = -(-length // _PAGE)

        def count(window: int) -> int:
            if window == _RECURRENT:
                return 2  # a pass reads one state and writes another
            return n_pages if window == _FULL else min(n_pages, -(-(window + step - 1) // _PAGE) + 1)

        return sum(count(window) * size for window, _, size in self.costs)

    def shared(self, length: int) -> int:
        """What a sequence saves for good by starting as a copy of another's first `length` tokens."""
        return length // _PAGE * sum(size for window, _, size in self.costs if window == _FULL)
