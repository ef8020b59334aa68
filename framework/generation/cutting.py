"""Where `overflow="smart"` cuts a prompt."""

from collections.abc import Sequence

import numpy as np

from framework.errors import OptionError
from framework.validation import is_integer

_HASHED = 16  # tokens after a place that decide whether to cut there
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def smart_cut(ids: Sequence[int], room: int, keep: int = 0) -> list[int]:
    """At most `room` of the ids: all if they fit, or else the first `keep` and the last ones.

    Those fill at least half of the room that is left, and begin where the following tokens have the least
    hash. So the place depends on nothing but the text, and seldom moves while that grows or slides.
    """
    if not (is_integer(room) and is_integer(keep) and 0 <= keep < room):
        raise OptionError(f"keep must be an integer from 0 to below room, not {keep!r} of {room!r}")
    if len(ids) <= room:
        return list(ids)
    tail = np.array(ids[keep - room :], np.uint64)
    n_places = len(tail) // 2 + 1
    hashes = np.zeros(n_places, np.uint64)
    for offset in range(min(_HASHED, len(tail) - n_places + 1)):
        hashes = (hashes + tail[offset : offset + n_places] + np.uint64(1)) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return [*ids[:keep], *ids[keep - room + int(hashes.argmin()) :]]
