"""Looking around in folders that may be missing, unreadable or another program's."""

import contextlib
import os
from pathlib import Path
from typing import Any

from framework.errors import Error
from framework.formats.file import File
from framework.formats.json_files import parse_json

_LONGEST_TEXT = 1 << 24


def expanded(text: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown user or home)


def from_environment(name: str) -> Path | None:
    text = os.environ.get(name, "").strip().strip("\"'")
    return expanded(text) if text else None


def children(folder: Path, pattern: str = "*") -> list[Path]:
    """A store that cannot be read is an empty one."""
    try:
        return sorted(folder.glob(pattern))
    except (OSError, ValueError):
        return []


def files_in(folder: Path) -> list[str]:
    """At any depth, without pipes and links that lead nowhere."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths if os.path.isfile(path))  # noqa: PTH113


def text_of(path: Path) -> str:
    return File(path).read(0, _LONGEST_TEXT).decode(errors="replace")


def settings_in(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one in place of anything else."""
    with contextlib.suppress(Error):
        return parse_json(text_of(path), path.name)
    return {}
