"""Bounded reading of a file that may be damaged."""

import mmap
import os
import stat
import struct
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError, NotFoundError

Bytes = NDArray[np.uint8]


class TruncatedError(FormatError):
    """A length or an offset points past the end of the file."""


class File:
    """An open file. It stays open while any tensor can still read from it."""

    def __init__(self, path: Path, mapped: bool = True) -> None:
        self.path = path
        self.mapped = mapped
        try:
            # Non-blocking, or a named pipe would hang here.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise NotFoundError(f"cannot open {path}: {error.strerror}") from None
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{path} is not a regular file")
        self.size = status.st_size

    def require(self, end: int, what: str) -> None:
        if end > self.size:
            raise TruncatedError(
                f"{what} would end at byte {end:,}, but {self.path.name} has only {self.size:,}: "
                "the file is cut short or damaged; download it again"
            )

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        try:
            return os.pread(self._descriptor, max(0, min(size, self.size - offset)), offset)
        except OSError as error:
            raise NotFoundError(f"cannot read {self.path}: {error.strerror}") from None

    def view(self, offset: int, size: int) -> Bytes:
        """Exactly `size` bytes, which take up memory only as long as the array lives."""
        # A mapping past the end of a file that has shrunk would kill the process when touched.
        self.size = os.fstat(self._descriptor).st_size
        self.require(offset + size, "a tensor")
        if not self.mapped or size < 1 << 16:
            step = 1 << 30  # the most that one read returns everywhere
            parts = [
                self.read(at, min(step, offset + size - at)) for at in range(offset, offset + size, step)
            ]
            return np.frombuffer(b"".join(parts), np.uint8)
        skip = offset % mmap.ALLOCATIONGRANULARITY
        try:
            pages = mmap.mmap(self._descriptor, skip + size, access=mmap.ACCESS_READ, offset=offset - skip)
        except OSError as error:
            raise NotFoundError(f"cannot map {self.path} ({error.strerror}); try mmap=False") from None
        return np.frombuffer(pages, np.uint8, offset=skip)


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

    def strings(self, count: int, length_layout: str, longest: int, trailer: int = 0) -> list[bytes]:
        """`count` byte strings, each after its length and with the `trailer` bytes that follow it.

        A vocabulary has 100,000s, so this loop is tight.
        """
        length = struct.Struct(f"<{length_layout}")
        read_length, width, around = length.unpack_from, length.size, length.size + trailer
        found: list[bytes] = []
        while len(found) < count:
            (size,) = self.unpack(length_layout)
            if size > longest:
                raise FormatError(f"{self.what} has an impossible string of {size:,} bytes")
            found.append(self.take(size + trailer))
            buffer, at = self._buffer, self.offset - self._start
            last = len(buffer) - width
            for _ in range(count - len(found) if at <= last else 0):
                end = at + around + read_length(buffer, at)[0]
                if end > last:
                    break
                found.append(buffer[at + width : end])
                at = end
            self.offset = self._start + at
        return found
