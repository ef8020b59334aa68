"""Writing a file that appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from framework.errors import OptionError, WriteError


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise OptionError(
            f"{path} exists; choose another name, or replace it with --force (overwrite=True)"
        ) from None
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror}") from None


def check_target(path: Path, overwrite: bool) -> None:
    """Refuses at once what `new_file` would refuse only after the work."""
    with _explained(path):
        if path.exists() and not path.is_file():
            raise OptionError(f"{path} is a folder or a device; give the name of a file to write")
        if not path.parent.is_dir():
            raise WriteError(f"cannot write {path}: there is no folder {path.parent}")
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError


@contextlib.contextmanager
def new_file(path: Path, size: int, overwrite: bool) -> Iterator[BinaryIO]:
    """A stream for about `size` bytes, which become `path` if the block ends without an exception."""
    draft = path.with_name(f"{path.name[:40]}.{os.urandom(6).hex()}.part")
    with _explained(path):
        disk = shutil.disk_usage(path.parent)
        if disk.total and disk.free < size:  # some network file systems report no sizes
            raise WriteError(f"{path} needs {size:,} bytes, but its disk has only {disk.free:,} free")
        try:
            with draft.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            _publish(draft, path, overwrite)
        finally:
            draft.unlink(missing_ok=True)


def _publish(draft: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        # A link, unlike a rename, fails if the name has been taken meanwhile.
        with contextlib.suppress(OSError):
            return os.link(draft, path)
        path.touch(exist_ok=False)  # so does this, on file systems without links
    draft.replace(path)
    return None
