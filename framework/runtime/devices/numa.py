"""Machines whose memory is in several nodes, each nearest to some of the cores."""

import contextlib
import os
from pathlib import Path


def nodes(root: Path = Path("/")) -> list[set[int]]:
    """The CPUs that this process may use, by node. Empty where the system does not say."""
    found = (
        {int(cpu.name.removeprefix("cpu")) for cpu in node.glob("cpu[0-9]*")} & os.sched_getaffinity(0)
        for node in sorted(root.glob("sys/devices/system/node/node[0-9]*"))
    )
    return [cpus for cpus in found if cpus]


def isolate(cpus: set[int]) -> None:
    """Confines every thread to `cpus`. The system gives a thread the memory nearest to it."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)
