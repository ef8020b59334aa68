"""How much more memory this process can have."""

import contextlib
import ctypes
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from framework.native.cgroups import control_groups, read

_M_ARENA_MAX = -8
# The files of a group's limit and usage, and the prefix of its statistics, by version.
_GROUP_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def available_bytes(resident: int = 0, mapped: int = 0, root: Path = Path("/")) -> int:
    """The least that the machine, the control groups and the resource limits can spare.

    Memory that the caller holds and could use again counts as spare: `mapped` bytes, of which `resident`.
    """
    physical = min([_on_machine(root), *_in_groups(root)]) + resident
    return max(0, min(physical, room_within_limits(root) + mapped))


def room_within_limits(root: Path = Path("/")) -> int:
    """What the resource limits leave. They count addresses, whether or not there is memory behind them."""
    return min(_within_limits(root), default=sys.maxsize)


def share_one_heap() -> None:
    """For a program's start. glibc reserves 64 MiB of addresses for each thread, which a limit counts."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def process_bytes(kind: str, root: Path = Path("/")) -> int:
    """What this process has of a kind that /proc knows, such as VmData. 0 where the system does not say."""
    return _figures(root / "proc/self/status").get(kind, 0)


def free_swap(root: Path = Path("/")) -> int | None:
    """None where the system does not say."""
    return _figures(root / "proc/meminfo").get("SwapFree")


def _figures(path: Path) -> dict[str, int]:
    found = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", read(path), re.MULTILINE)
    return {name: int(figure) << (10 if unit else 0) for name, figure, unit in found}


def _on_machine(root: Path) -> int:
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2  # where the system does not say
    return _figures(root / "proc/meminfo").get("MemAvailable", half)


def _in_groups(root: Path) -> Iterator[int]:
    for folder, version in control_groups("memory", root):
        limit, usage, prefix = _GROUP_FILES[version]
        with contextlib.suppress(ValueError):  # no file, or "max"
            room = int(read(folder / limit)) - int(read(folder / usage))
            # Files that the system has cached count as used, but it drops them on demand.
            cached = _figures(folder / "memory.stat")
            yield room + cached.get(f"{prefix}active_file", 0) + cached.get(f"{prefix}inactive_file", 0)


def _within_limits(root: Path) -> Iterator[int]:
    for kind, usage in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - process_bytes(usage, root)
