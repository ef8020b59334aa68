"""Many short strings in one buffer. As objects, a vocabulary's would take five times the memory."""

import array
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


class Strings(Sequence[bytes]):
    """Reads like a tuple of `bytes`."""

    def __init__(self, data: bytes, sizes: "array.array[int]") -> None:
        self.data = data
        self._offsets = array.array("I", [0])  # where each starts, and then where the last ends
        self._offsets.frombytes(np.cumsum(sizes, dtype=np.uint32).tobytes())

    @classmethod
    def of(cls, strings: Iterable[bytes]) -> "Strings":
        if isinstance(strings, Strings):
            return strings
        listed = list(strings)
        # One `join` would take 80 bytes for each string.
        data = b"".join(b"".join(listed[start : start + 4096]) for start in range(0, len(listed), 4096))
        return cls(data, array.array("I", map(len, listed)))

    @property
    def offsets(self) -> NDArray[np.uint32]:
        return np.frombuffer(memoryview(self._offsets).toreadonly(), np.uint32)

    @property
    def longest(self) -> int:
        return int(np.diff(self.offsets).max(initial=0))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[bytes, ...]: ...
    def __getitem__(self, index: int | slice) -> bytes | tuple[bytes, ...]:
        chosen = range(len(self._offsets) - 1)[index]
        if isinstance(chosen, range):
            return tuple(map(self.__getitem__, chosen))
        return self.data[self._offsets[chosen] : self._offsets[chosen + 1]]

    def __iter__(self) -> Iterator[bytes]:
        data = self.data
        return (data[start:end] for start, end in itertools.pairwise(self._offsets))

    def __contains__(self, string: object) -> bool:
        return isinstance(string, bytes) and bool(self.find([string]))

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, Strings):
            return self.data == other.data and self._offsets == other._offsets
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<{len(self)} strings>"

    def find(self, wanted: Collection[bytes]) -> dict[bytes, int]:
        """Where each of these first comes, if it does. An empty string is never found."""
        if not self.data:
            return {}
        data, offsets = np.frombuffer(self.data, np.uint8), self.offsets
        is_first, is_last = np.zeros((2, 256), bool)
        for string in filter(None, wanted):
            is_first[string[0]] = is_last[string[-1]] = True
        likely = np.flatnonzero(is_first[data.take(offsets[:-1], mode="clip")])
        likely = likely[is_last[data.take(offsets[likely + 1] - 1, mode="clip")]]
        found = ((self[index], index) for index in reversed(likely.tolist()))
        return {string: index for string, index in found if string and string in wanted}
