"""What this process can really use of the CPU."""

import platform
from pathlib import Path

from framework import system

_X86_NEEDS = ("avx2", "fma", "f16c", "bmi2")  # what libggml-python is compiled for


def available_cores(root: Path = system.ROOT) -> int:
    """Physical cores within the affinity mask, or fewer if a container's quota allows fewer."""
    return max(1, int(min(system.physical_cores(root), system.cpu_quota(root))))


def missing_features(root: Path = system.ROOT) -> list[str]:
    """The instructions that ggml's prebuilt library would crash without."""
    if platform.machine() != "x86_64" or (present := system.cpu_features(root)) is None:
        return []
    return [feature for feature in _X86_NEEDS if feature not in present]
