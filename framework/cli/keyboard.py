"""Reading what the user types."""

import io
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TextIO

from framework.cli.terminal import note
from framework.errors import FormatError

# Shows a prompt and returns a line without its end. Raises EOFError when there are no more.
ReadLine = Callable[[str], str]


def read_turn(read_line: ReadLine, first: str = "", further: str = "") -> str:
    """A line, and the next one for as long as they end in a backslash."""
    lines = [read_line(first)]
    while lines[-1].endswith("\\"):
        lines[-1] = lines[-1][:-1]
        try:
            lines.append(read_line(further))
        except EOFError:
            break
    return "\n".join(lines)


def plain_lines() -> ReadLine:
    """From a pipe, or from a terminal that does the editing itself. No prompt is shown."""
    stream: TextIO = io.StringIO()
    if sys.stdin is not None:
        stream = open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False)  # noqa: SIM115

    def read_line(_: str) -> str:
        try:
            line = stream.readline()
        except UnicodeDecodeError as error:
            raise FormatError(f"the standard input has another encoding than UTF-8 ({error})") from None
        if not line:
            raise EOFError
        return line.removesuffix("\n")

    return read_line


def edited_lines(commands: Collection[str], history: Path | None, colour: bool) -> ReadLine:
    """From a terminal, with history, completion of `commands`, and Alt-Enter for a new line."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import FileHistory, InMemoryHistory
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output
    from prompt_toolkit.shortcuts import CompleteStyle

    if history:
        try:
            history.touch(0o600)
            history.open("ab").close()
        except OSError as error:
            note(f"cannot keep the history in {history}: {error.strerror}")
            history = None
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    output = create_output(sys.stderr, always_prefer_tty=True)
    # Only menus need the cursor's position, and a terminal that does not tell it would stall each prompt.
    output.enable_cpr = False  # type: ignore[attr-defined]
    session: PromptSession[str] = PromptSession(
        history=FileHistory(history) if history else InMemoryHistory(),
        completer=WordCompleter([*commands], sentence=True),
        complete_style=CompleteStyle.READLINE_LIKE,
        key_bindings=keys,
        output=output,
    )
    return lambda prompt: session.prompt([("bold ansigreen" if colour else "", prompt)])
