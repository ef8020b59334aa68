"""The limits that a container puts on this process."""

from collections.abc import Iterator
from pathlib import Path


def read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text()
    except OSError:
        return ""


def control_groups(controller: str, root: Path) -> Iterator[tuple[Path, int]]:
    """The folders of this process's group and of those above it, each with its version: 1 or 2."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in group, *group.parents:
                yield root / "sys/fs/cgroup" / controllers / level, 1 if controllers else 2
