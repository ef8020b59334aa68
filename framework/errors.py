"""Every failure that the package reports."""

import contextlib
import errno
import mmap
import os
import re
import resource
import sys
from collections.abc import Iterator
from typing import Literal


class Error(Exception):
    """The base of every error that framework raises."""

    item: tuple[str, int] | None = None  # the caller's list, and the place in it that is at fault

    def __str__(self) -> str:
        return ("{}[{}]: ".format(*self.item) if self.item else "") + super().__str__()

    def __reduce__(self) -> tuple[object, ...]:
        # Unpickling would otherwise pass the finished message to an `__init__` that expects something else.
        return BaseException.__new__, (type(self), *self.args), vars(self)


class NotFoundError(Error):
    """A file, folder or hub repository is missing or cannot be read."""


class NotDownloadedError(NotFoundError):
    """The hub's cache lacks it, and `framework.offline` forbids fetching it."""


class WriteError(Error):
    """A file cannot be written."""


class FormatError(Error):
    """A file is damaged, or is not a model."""


class VersionMismatchError(FormatError):
    """A reading does not fit the file. The loader goes on to the next one."""


class UnsupportedError(Error):
    """A sound file needs an architecture or a feature that is not implemented."""


class OptionError(Error, ValueError):
    """An argument has the wrong type or is out of range."""


class ContextOverflowError(Error):
    """More tokens than the context holds, or than there is room for in the cache."""

    def __init__(
        self, finding: str, advice: str = "", limit: Literal["context", "cache"] = "context"
    ) -> None:
        super().__init__(f"{finding}; {advice}" if advice else finding)
        self.advice = advice
        self.limit = limit

    @property
    def finding(self) -> str:
        """The message without its advice, for an interface that has other options than the library."""
        return str(self).removesuffix(f"; {self.advice}")


class CancelledError(Error):
    """The caller asked for the work to stop."""


class PluginError(Error):
    """A plugin is broken, or two of them claim one file."""


class EngineError(Error):
    """The runtime cannot start or cannot go on: an unsuitable CPU, a lost worker, a closed model."""


class OutOfMemoryError(EngineError):
    """The system, a device or `cache_bytes` has no room for the work."""


@contextlib.contextmanager
def blaming(subject: object, kind: type[Error] = Error) -> Iterator[None]:
    """Puts a file's or a tensor's name before an error's message, unless it is there already."""
    try:
        yield
    except kind as error:
        if str(subject) not in str(error):
            error.args, error.item = (f"{subject}: {error}",), None
        raise


@contextlib.contextmanager
def blaming_item(name: str | None, index: int, kind: type[Error] = Error) -> Iterator[None]:
    """Sets an error's `item`. `name` is that of the caller's list, or None where it gave a single text."""
    try:
        yield
    except kind as error:
        if name:
            error.item = name, index
        raise


_HEAP_GROWTH = 2 << 20  # what malloc may ask for beyond a request
# The system's loader has only words for it.
_NO_MEMORY = re.compile(
    r"failed to map segment|cannot map zero-fill|[Cc]annot allocate memory|out of memory|bad_alloc"
)


def raise_if_out_of_memory(error: BaseException) -> None:
    """For whoever would blame a file or a plugin for `error`, whose first cause may be a lack of memory."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OutOfMemoryError):
            raise cause
        if (
            isinstance(cause, MemoryError)
            or getattr(cause, "errno", None) == errno.ENOMEM
            or (isinstance(cause, ImportError | OSError) and _NO_MEMORY.search(str(cause)))
        ):
            raise OutOfMemoryError(
                "out of memory; free some, raise the limit, or use a smaller model"
            ) from error
        cause = cause.__cause__ or (cause.__context__ if cause.__suppress_context__ else None)


@contextlib.contextmanager
def reporting_memory() -> Iterator[None]:
    """Turns every way of running out of memory into `OutOfMemoryError`. It is also a decorator."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except Exception as error:
        raise_if_out_of_memory(error)
        raise


def require_room(size: int) -> None:
    """To call before code that ends the process if it cannot allocate about `size` bytes."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if any(limit != resource.RLIM_INFINITY for limit in limits):
        with reporting_memory():
            mmap.mmap(-1, size + _HEAP_GROWTH, flags=mmap.MAP_PRIVATE).close()


def require_room_for_numpy() -> None:
    """As it is imported, its BLAS takes a buffer and a stack for each core, or exits."""
    if "numpy" not in sys.modules:
        from framework.system import allowed_cpus

        cores = len(allowed_cpus())
        asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
        threads = min(cores, 64, int(asked) if asked.isdecimal() and int(asked) else cores)
        require_room((56 + 42 * threads) << 20)
