"""Threads for what would hold up the event loop: parsing, tokenising, compiling and rendering.

A thread that computes in Python slows all others, so there are few. Work waits only for work of its own kind
and size, which leaves the way free for a small request whatever the large ones do.
"""

import asyncio
import bisect
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Kind = Literal["prepare", "compile", "render", "markdown"]

_SIZES = (1 << 13, 1 << 16, 1 << 19, 1 << 22)  # bytes, at which the next lane begins
_THREADS = {("prepare", 0): 4, ("compile", 0): 2}  # the other lanes have one

_lanes: dict[tuple[Kind, int], ThreadPoolExecutor] = {}


async def in_lane(kind: Kind, size: int, call: Callable[..., T], *arguments: Any) -> T:
    """The result of a call that is made in a thread, for a request of `size` bytes."""
    lane = kind, bisect.bisect(_SIZES, size)
    if lane not in _lanes:
        _lanes[lane] = ThreadPoolExecutor(_THREADS.get(lane, 1), f"framework-{kind}")
    run = contextvars.copy_context().run  # which carries the request's call group
    return await asyncio.get_running_loop().run_in_executor(_lanes[lane], lambda: run(call, *arguments))
