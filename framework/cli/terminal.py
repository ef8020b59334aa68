"""Writing to a terminal. Text from a model or a file never reaches one as control characters."""

import contextlib
import errno
import logging
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator

from framework.errors import WriteError

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PATIENCE = 0.5  # seconds of work before a progress bar appears
_STYLES = {"dim": "\x1b[2m", "red": "\x1b[31m", "yellow": "\x1b[33m", "green": "\x1b[1;32m"}
_PLAIN = "\x1b[0m"

_colour: bool | None = None


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else repr(found[0])[1:-1], text)


def scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    power = min(len(units) - 1, int(math.log(max(value, 1), base)))
    return f"{value / base**power:.4g} {units[power]}".strip()


def in_bytes(size: int) -> str:
    return scaled(size, 1024, ("bytes", "KiB", "MiB", "GiB", "TiB"))


def allow_colour(wanted: bool | None) -> bool:
    """Settles whether notes are coloured: by default on a terminal, unless NO_COLOR is set."""
    global _colour
    _colour = wanted
    return _notes_in_colour()


def _notes_in_colour() -> bool:
    if _colour is not None:
        return _colour
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def stand_in_for_closed_streams() -> None:
    """Writing to a closed stdout then fails as any write can, and no file opened later takes its place."""
    for number, name in (1, "stdout"), (2, "stderr"):
        if getattr(sys, name) is None:
            _to_nowhere(number, os.O_RDONLY if name == "stdout" else os.O_WRONLY)
            setattr(sys, name, open(number, "w", encoding="utf-8", closefd=False))  # noqa: SIM115


def _to_nowhere(number: int, mode: int = os.O_WRONLY) -> None:
    if (opened := os.open(os.devnull, mode)) != number:
        os.dup2(opened, number)
        os.close(opened)


def drop_unwritable() -> None:
    """Python would complain at its exit about what a full or broken stream still holds."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            _to_nowhere(stream.fileno())


def _send(text: str) -> None:
    data = text.encode(sys.stdout.encoding if sys.stdout.isatty() else "utf-8", "replace")
    try:
        while data:  # an unbuffered stream may take only a part
            data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = "it is closed" if error.errno == errno.EBADF else error.strerror
        raise WriteError(f"cannot write to the standard output: {reason}") from None


@contextlib.contextmanager
def coloured(style: str | None) -> Iterator[None]:
    """For all that appears on stdout meanwhile, the echo of what is typed too."""
    try:
        _send(_STYLES[style] if style else "")
        yield
    finally:
        _send(_PLAIN if style else "")


def write(text: str, style: str | None = None) -> None:
    """To stdout, at once. A pipe gets the text as it is, in UTF-8."""
    with coloured(style) if style else contextlib.nullcontext():
        _send(harmless(text) if sys.stdout.isatty() else text)


def note(message: str, style: str | None = None, end: str = "\n") -> None:
    text = harmless(message)
    with contextlib.suppress(OSError):  # there is nowhere left to say so
        styled = _STYLES[style] + text + _PLAIN if style and _notes_in_colour() else text
        print(styled, end=end, file=sys.stderr, flush=True)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. Quick work shows nothing, and never imports rich."""
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        update: Callable[[float], None] | None = None

        def report(share: float) -> None:
            nonlocal update
            if update is None and time.monotonic() - started > _PATIENCE and sys.stderr.isatty():
                update = stack.enter_context(_rich_bar(title))
            if update:
                update(share)

        yield report


@contextlib.contextmanager
def _rich_bar(title: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)
