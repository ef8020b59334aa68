"""Writes JSON, and a large answer a slice at a time, so that it never has to exist as a whole.

An iterator stands for a list whose items are made only as they are written.
"""

import datetime
import itertools
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

from framework.server.wire.lanes import in_lane

Json = dict[str, Any]

SLICE = 1 << 16  # characters

# In ASCII, so that no client takes a character of the text for the end of a line.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=list).encode


def timestamp(seconds: float) -> str:
    """In RFC 3339's form, from seconds since 1970."""
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).isoformat().replace("+00:00", "Z")


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for index, (key, each) in enumerate(value.items()):
            yield f"{',' if index else '{'}{to_json(key)}:"
            yield from _pieces(each)
        yield "}"
    elif isinstance(value, list) and value:
        for index, each in enumerate(value):
            yield "," if index else "["
            yield from _pieces(each)
        yield "]"
    elif isinstance(value, Iterator):
        yield "["
        count, comma = 1, ""
        while batch := list(itertools.islice(value, count)):
            yield comma + (text := to_json(batch)[1:-1])
            count, comma = count * (2 if len(text) < SLICE // 16 else 1), ","
        yield "]"
    else:
        yield to_json(value)


def _slice(pieces: Iterator[str]) -> str:
    taken, length = [], 0
    for piece in pieces:
        taken.append(piece)
        if (length := length + len(piece)) >= SLICE:
            break
    return "".join(taken)


async def slices(content: Json | list[Json]) -> AsyncIterator[str]:
    """Only the last is shorter than `SLICE`. The event loop makes the first, as most answers end there."""
    pieces = _pieces(content)
    yield (text := _slice(pieces))
    while len(text) >= SLICE:
        yield (text := await in_lane("render", 0, _slice, pieces))
