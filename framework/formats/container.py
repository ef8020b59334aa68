"""What a model's files are, before any plugin has said what they mean."""

from pathlib import Path

import attrs

from framework.formats.file import File

SNAPSHOTS = "snapshots"  # the hub's cache keeps a repository's files in models--OWNER--NAME/snapshots/COMMIT


def cached_repository(folder: Path) -> Path | None:
    """The repository's own folder, if this one is a commit in the hub's cache."""
    return folder.parents[1] if folder.parent.name == SNAPSHOTS else None


@attrs.frozen
class Source:
    """A folder, a file, or the parts of a split model in order."""

    paths: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def name(self) -> str:
        repository = cached_repository(self.path)
        return repository.name.split("--")[-1] if repository else self.path.name

    def has(self, path: Path) -> bool:
        """Whether `open` will find it. A model's weights may still be on the hub."""
        return path.exists()

    def open(self, path: Path | None = None) -> File:
        return File(path or self.path)

    def head(self, size: int = 512) -> bytes:
        """The first bytes of the first file, where a magic number is. Empty for a folder."""
        return b"" if self.path.is_dir() else self.open().read(0, size)


class Container:
    """The result of the `open_container` hook, which `read_model` hooks tell apart by its class."""

    name: str  # "gguf"

    def __init__(self, source: Source) -> None:
        self.source = source

    @property
    def label(self) -> str:
        """The name, with any version."""
        return self.name

    @property
    def stated_architecture(self) -> str | None:
        """The architecture that the file names, if it names one."""
        return None

    def require_unchanged(self) -> None:
        """Raises if a file that is read only on demand, such as a tokenizer's, is not as it was at first."""
