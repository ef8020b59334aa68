"""How much more memory this process can have."""

import resource
import sys
from pathlib import Path

from framework import system


def available_bytes(resident: int = 0, mapped: int = 0, root: Path = system.ROOT) -> int:
    """The least that the machine, the control groups and the resource limits can spare.

    Memory that the caller holds and could use again counts as spare: `mapped` bytes, of which `resident`.
    """
    return max(0, min(system.free_memory(root) + resident, room_within_limits(root) + mapped))


def room_within_limits(root: Path = system.ROOT) -> int:
    """What the resource limits leave. They count addresses, whether or not there is memory behind them."""
    room = sys.maxsize
    for kind, usage in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room = min(room, limit - system.process_bytes(usage, root))
    return room


def share_one_heap() -> None:
    """For a program's start. A limit counts the addresses that each thread's own heap reserves."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        system.use_one_heap()
