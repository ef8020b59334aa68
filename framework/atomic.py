"""Writing a file that appears whole or not at all."""

import contextlib
import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from framework.errors import OptionError, WriteError
from framework.system import copy_access_list, give_name, open_unnamed

_PART_STEM = ".framework"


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


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def check_target(path: Path, overwrite: bool) -> None:
    """Refuses at once what `new_file` would refuse only after the work."""
    with _explained(path):
        existing = _status(path)
        if existing and not stat.S_ISREG(existing.st_mode):
            raise OptionError(f"{path} is a folder or a device; give the name of a file to write")
        if not (folder := path.resolve().parent).is_dir():
            raise WriteError(f"cannot write {path}: there is no folder {folder}")
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError
        if existing and not os.access(path, os.W_OK):
            raise WriteError(f"cannot write {path}: it is write-protected")


@contextlib.contextmanager
def new_file(path: Path, size: int, overwrite: bool) -> Iterator[BinaryIO]:
    """A stream for about `size` bytes, which become `path` if the block ends without an exception.

    A symbolic link is followed, and a file that is replaced hands on its permissions.
    """
    with _explained(path):
        replaced, target = _status(path), path.resolve()
        _remove_abandoned_parts(target)
        disk = shutil.disk_usage(target.parent)
        if disk.total and disk.free < size:  # some network file systems report no sizes
            raise WriteError(f"{path} needs {size:,} bytes, but its disk has only {disk.free:,} free")
        part = target.with_name(f"{_PART_STEM}.{os.urandom(6).hex()}.part")
        try:
            with os.fdopen(_open_part(part, 0o600 if replaced else 0o666), "wb") as stream:
                yield stream
                stream.flush()
                if replaced := _status(target):
                    _copy_permissions(target, replaced, stream.fileno())
                os.fsync(stream.fileno())
                if not part.exists():
                    give_name(stream.fileno(), part)
                _publish(part, target, overwrite)
        finally:
            part.unlink(missing_ok=True)


def _open_part(part: Path, mode: int) -> int:
    """Without a name where that works, so that a killed process leaves nothing. Locked, to show it in use."""
    unnamed = _has_unnamed_files(part)
    while True:
        descriptor = (
            open_unnamed(part.parent, mode)
            if unnamed
            else os.open(part, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode)
        )
        with contextlib.suppress(OSError):  # where nobody can lock, nobody takes a part for abandoned
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if unnamed or part.exists():
            return descriptor
        os.close(descriptor)  # another save removed it before it was locked


def _has_unnamed_files(part: Path) -> bool:
    try:
        with os.fdopen(open_unnamed(part.parent, 0o600), "wb") as probe:
            give_name(probe.fileno(), part)
    except OSError:
        return False
    part.unlink(missing_ok=True)
    return True


def _remove_abandoned_parts(target: Path) -> None:
    # Version 0.1 named a part after its target.
    stems = "|".join(map(re.escape, (_PART_STEM, target.name[:40])))
    pattern = re.compile(rf"({stems})\.[0-9a-f]{{12}}\.part")
    for part in target.parent.glob("*.part"):
        if pattern.fullmatch(part.name):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with contextlib.suppress(OSError), os.fdopen(os.open(part, flags), "rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                part.unlink()


def _copy_permissions(path: Path, status: os.stat_result, descriptor: int) -> None:
    """Whatever cannot be copied leaves the new file more private than the old one."""
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    is_alike = os.fstat(descriptor).st_gid == status.st_gid and copy_access_list(path, descriptor)
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, status.st_mode & (0o777 if is_alike else 0o707))


def _publish(part: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        # A link, unlike a rename, fails if the name has been taken meanwhile.
        with contextlib.suppress(OSError):
            return os.link(part, path)
        path.touch(exist_ok=False)  # so does this, on file systems without links
    part.replace(path)
    return None
