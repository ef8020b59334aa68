"""What this process can really use of the CPU."""

import contextlib
import math
import os
import platform
from pathlib import Path

from framework.native.cgroups import control_groups, read

_X86_NEEDS = ("avx2", "fma", "f16c", "bmi2")  # what libggml-python is compiled for


def available_cores(root: Path = Path("/")) -> int:
    """Physical cores within the affinity mask, or fewer if a container's quota allows fewer."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = root / "sys/devices/system/cpu"
    cores = {read(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, int(min(len(cores), _quota(root))))


def _quota(root: Path) -> float:
    """In cores: the tightest limit of this process's control group and those above it."""
    tightest = math.inf
    for folder, version in control_groups("cpu", root):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
        with contextlib.suppress(ValueError):  # no file, or "max"
            quota, period = map(int, " ".join(read(folder / file) for file in files).split())
            if quota > 0:
                tightest = min(tightest, quota / period)
    return tightest


def missing_features(cpuinfo: Path = Path("/proc/cpuinfo")) -> list[str]:
    """The instructions that ggml's prebuilt library would crash without."""
    if platform.machine() != "x86_64" or not cpuinfo.exists():
        return []
    with cpuinfo.open() as lines:
        flags = next((line.split() for line in lines if line.startswith("flags")), _X86_NEEDS)
    return [feature for feature in _X86_NEEDS if feature not in flags]
