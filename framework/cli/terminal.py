"""Writing to a terminal. Text from a model or a file never reaches one as control characters."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PATIENCE = 0.5  # seconds of work before a progress bar appears


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else repr(found[0])[1:-1], text)


def write(text: str) -> None:
    """To stdout, at once. A pipe gets the text as it is, in UTF-8."""
    if sys.stdout.isatty():
        sys.stdout.buffer.write(harmless(text).encode(sys.stdout.encoding, "replace"))
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def note(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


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
