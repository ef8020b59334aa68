"""Bounded reading of a file that may be damaged, or be overwritten at any moment."""

import array
import contextlib
import os
import stat
import struct
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError, NotFoundError
from framework.formats._prefixed import read_prefixed
from framework.formats.strings import Strings
from framework.system import current_name

Bytes = NDArray[np.uint8]


class TruncatedError(FormatError):
    """A length or an offset points past the end of the file."""


class ChangedError(NotFoundError):
    """The file that was opened is no more."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} has changed since it was opened; load it again once it is complete")


def is_same_version(before: os.stat_result, now: os.stat_result) -> bool:
    """Whether a file is known to hold the same bytes.

    A writer can put the time of modification back, but not the time of change. That one also moves with the
    file's permissions and links, so it counts only where nothing else explains it.
    """
    if any(getattr(before, key) != getattr(now, key) for key in ("st_ino", "st_size", "st_mtime_ns")):
        return False
    is_explained = any(
        getattr(before, key) != getattr(now, key) for key in ("st_mode", "st_uid", "st_gid", "st_nlink")
    )
    return before.st_ctime_ns == now.st_ctime_ns or is_explained


_LARGEST_LIST = 1 << 30


class File:
    """An open file. It stays open while any tensor can still read from it.

    A read gives what the file held when it was opened, or raises. It maps nothing, since touching a page
    that has been cut off the file would kill the process.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Non-blocking, or a named pipe would hang here.
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise NotFoundError(f"cannot open {path}: {error.strerror}") from None
        weakref.finalize(self, os.close, self.descriptor)
        self._status = status = os.fstat(self.descriptor)
        self._name = current_name(self.descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path} is not a regular file")
        self.size = status.st_size

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            raise TruncatedError(
                f"{what} would end at byte {end:,}, but {self.path.name} has only {self.size:,}: "
                "the file is cut short or damaged; download it again"
            )

    def require_unchanged(self) -> None:
        """To call after reading: the system notes a change before it makes it."""
        with self._reading():
            before, now = self._status, os.fstat(self.descriptor)
        if not is_same_version(before, now):
            # Renaming moves the time of change too.
            name = current_name(self.descriptor)
            if name == self._name or (before.st_size, before.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
                raise ChangedError(self.path)
            self._name = name
        self._status = now

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NotFoundError(f"cannot read {self.path}: {error.strerror}") from error

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        with self._reading():
            data = os.pread(self.descriptor, max(0, min(size, self.size - offset)), offset)
        self.require_unchanged()
        return data

    def view(self, offset: int, size: int) -> Bytes:
        """Exactly `size` bytes."""
        self.require(offset + size, "a tensor")
        data, done = np.empty(size, np.uint8), 0
        with self._reading():
            while done < size and (count := os.preadv(self.descriptor, [data[done:].data], offset + done)):
                done += count
        self.require_unchanged()
        if done < size:
            raise ChangedError(self.path)
        return data


class Cursor:
    """Reads little-endian fields in order. `what` names the part being read, for errors."""

    def __init__(self, file: File, offset: int = 0, what: str = "the header", buffer: int = 1 << 18) -> None:
        self.file = file
        self.offset = offset
        self.what = what
        self._buffer_size = buffer
        self._start = 0
        self._buffer = b""

    @property
    def remaining(self) -> int:
        return self.file.size - self.offset

    def skip(self, size: int) -> None:
        if size < 0:
            raise FormatError(f"{self.what} has a negative length")
        self.file.require(self.offset + size, self.what)
        self.offset += size

    def take(self, size: int) -> bytes:
        at = self.offset - self._start
        if not 0 <= at <= at + size <= len(self._buffer):
            self.file.require(self.offset + size, self.what)
            self._start, at = self.offset, 0
            self._buffer = self.file.read(self.offset, max(size, self._buffer_size))
        self.skip(size)
        return self._buffer[at : at + size]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def string(self, length_layout: str, longest: int, trailer: int = 0) -> bytes:
        """The bytes after a length, with the `trailer` bytes that follow them."""
        (size,) = self.unpack(length_layout)
        if size > longest:
            raise FormatError(f"{self.what} has an impossible string of {size:,} bytes")
        return self.take(size + trailer)

    def strings(self, count: int, length_layout: str, longest: int, trailer: int = 0) -> Strings:
        width = struct.calcsize(f"<{length_layout}")
        parts, sizes, start = [], array.array("I"), self.offset
        while len(sizes) < count:
            parts.append(self.string(length_layout, longest, trailer))  # which refills the buffer
            sizes.append(len(parts[-1]))
            data, more, end = read_prefixed(
                self._buffer, self.offset - self._start, count - len(sizes), width, longest, trailer
            )
            parts.append(data)
            sizes.frombytes(more)
            self.offset = self._start + end
            if self.offset - start > _LARGEST_LIST:
                raise FormatError(
                    f"{self.what} is a list of over {_LARGEST_LIST:,} bytes: the file is damaged"
                )
        return Strings(b"".join(parts), sizes)
