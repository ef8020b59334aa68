"""Every failure that the package reports."""

import contextlib
from collections.abc import Iterator


class Error(Exception):
    """The base of every error that framework raises."""


class NotFoundError(Error):
    """A file, folder or hub repository is missing or cannot be read."""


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
    """More tokens than the context holds."""


class CancelledError(Error):
    """The caller asked for the work to stop."""


class PluginError(Error):
    """A plugin is broken, or two of them claim one file."""


class EngineError(Error):
    """The runtime cannot start or cannot go on: an unsuitable CPU, a lost worker, a closed model."""


class OutOfMemoryError(EngineError):
    """The system, a device or `cache_bytes` has no room for the work."""


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Puts a file's or a tensor's name before an error's message, unless it is there already."""
    try:
        yield
    except Error as error:
        if str(subject) not in str(error):
            error.args = (f"{subject}: {error}",)
        raise
