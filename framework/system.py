"""What POSIX has no way to ask. These are Linux's ways, and each does without where the system lacks it."""

import contextlib
import ctypes
import errno
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")

_ACCESS_LIST = "system.posix_acl_access"
_M_ARENA_MAX = -8
# The files of a group's limit and usage, and the prefix of its statistics, by version.
_GROUP_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def physical_cores(root: Path = ROOT) -> int:
    """Those of the allowed CPUs."""
    cpus = root / "sys/devices/system/cpu"
    return len({_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed_cpus()})


def cpu_quota(root: Path = ROOT) -> float:
    """In cores: the tightest limit of this process's control group and those above it."""
    tightest = math.inf
    for folder, version in _control_groups("cpu", root):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
        with contextlib.suppress(ValueError):  # no file, or "max"
            quota, period = map(int, " ".join(_read(folder / file) for file in files).split())
            if quota > 0:
                tightest = min(tightest, quota / period)
    return tightest


def cpu_features(root: Path = ROOT) -> list[str] | None:
    """None where the system does not say."""
    with contextlib.suppress(OSError), (root / "proc/cpuinfo").open() as lines:
        return next((line.split() for line in lines if line.startswith("flags")), None)
    return None


def numa_nodes(root: Path = ROOT) -> list[set[int]]:
    """The allowed CPUs, by the node of memory that is nearest. Empty where the system does not say."""
    found = (
        {int(cpu.name.removeprefix("cpu")) for cpu in node.glob("cpu[0-9]*")} & allowed_cpus()
        for node in sorted(root.glob("sys/devices/system/node/node[0-9]*"))
    )
    return [cpus for cpus in found if cpus]


def confine_threads(cpus: set[int]) -> None:
    """Confines every thread to `cpus`. The system gives a thread the memory nearest to it."""
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)


def free_memory(root: Path = ROOT) -> int:
    """The least that the machine and the control groups can spare."""
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2  # where the system does not say
    least = _figures(root / "proc/meminfo").get("MemAvailable", half)
    for folder, version in _control_groups("memory", root):
        limit, usage, prefix = _GROUP_FILES[version]
        with contextlib.suppress(ValueError):  # no file, or "max"
            room = int(_read(folder / limit)) - int(_read(folder / usage))
            # Files that the system has cached count as used, but it drops them on demand.
            figures = _figures(folder / "memory.stat")
            cached = figures.get(f"{prefix}active_file", 0) + figures.get(f"{prefix}inactive_file", 0)
            least = min(least, room + cached)
    return least


def free_swap(root: Path = ROOT) -> int | None:
    """None where the system does not say."""
    return _figures(root / "proc/meminfo").get("SwapFree")


def process_bytes(kind: str, root: Path = ROOT) -> int:
    """What this process has of a kind that /proc knows, such as VmData. 0 where the system does not say."""
    return _figures(root / "proc/self/status").get(kind, 0)


def use_one_heap() -> None:
    """glibc otherwise reserves 64 MiB of addresses for each thread."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def mapped_files(part_of_name: str) -> list[str]:
    lines = _read(Path("/proc/self/maps")).splitlines()
    return sorted({line.split(maxsplit=5)[-1] for line in lines if part_of_name in line})


def current_name(descriptor: int) -> Path | None:
    """Of an open file, which may have been renamed. None where the system does not say."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/fd/{descriptor}").readlink()
    return None


def open_unnamed(folder: Path, mode: int) -> int:
    """A new file to write, which vanishes when it is closed unless it has been given a name."""
    if not hasattr(os, "O_TMPFILE"):
        raise OSError(errno.ENOTSUP, "this system has no unnamed files")
    return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)


def give_name(descriptor: int, name: Path) -> None:
    # Python follows the link only if it is given a folder's descriptor, which an absolute path ignores.
    os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor, follow_symlinks=True)


def copy_access_list(path: Path, descriptor: int) -> bool:
    """False if the open file may now admit others than `path` does."""
    if not hasattr(os, "getxattr"):
        return True
    with contextlib.suppress(OSError):  # the one that the folder gave it
        os.removexattr(descriptor, _ACCESS_LIST)
    try:
        os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(path, _ACCESS_LIST))
    except OSError as error:
        return error.errno in (errno.ENODATA, errno.ENOTSUP)
    return True


def _read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _figures(path: Path) -> dict[str, int]:
    found = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", _read(path), re.MULTILINE)
    return {name: int(figure) << (10 if unit else 0) for name, figure, unit in found}


def _control_groups(controller: str, root: Path) -> Iterator[tuple[Path, int]]:
    """The folders of this process's group and of those above it, each with its version: 1 or 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in group, *group.parents:
                yield root / "sys/fs/cgroup" / controllers / level, 1 if controllers else 2
