"""The texts that a command is given: in a flag, a file or a pipe."""

import sys
from pathlib import Path
from typing import Any

import click

from framework.errors import FormatError, NotFoundError


def has_pipe() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def read_prompt(prompt: str | None, file: Path | None) -> str:
    if prompt is not None and file is not None:
        raise click.UsageError("give the text with -p or with -f, not both")
    if prompt is not None:
        return prompt
    if file is None and not has_pipe():
        raise click.UsageError("give the text with -p TEXT, with -f FILE or through a pipe")
    return read_text(file)


def text_or_file(given: dict[str, Any], name: str) -> str | None:
    """The value of --NAME, or what is in --NAME-file."""
    text, file = given[name], given[f"{name}_file"]
    if text is not None and file:
        flag = name.replace("_", "-")
        raise click.UsageError(f"give --{flag} or --{flag}-file, not both")
    return read_text(file) if file else text


def read_text(file: Path | None) -> str:
    """Of the file, or of the standard input."""
    name = file or "the standard input"
    try:
        with open(file or sys.stdin.fileno(), encoding="utf-8-sig", closefd=bool(file)) as stream:
            text = stream.read()
    except OSError as error:
        raise NotFoundError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise FormatError(f"{name} has another encoding than UTF-8 ({error}); save it as UTF-8") from None
    if "\0" in text:
        raise FormatError(f"{name} has zero bytes, so its encoding may be UTF-16; save it as UTF-8")
    return text
