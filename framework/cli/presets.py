"""The file of `serve --models-preset`: a section for each model, whose keys are the command's own flags."""

import configparser
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from framework.cli.habits import SWITCHES, in_our_flags, takes_no_value, turning_off
from framework.cli.texts import read_text
from framework.errors import FormatError

_FOR_ALL = "*"


def read_presets(file: Path, for_models: click.Command) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """What the file sets for all models, and for each by its name, as the values of `for_models`."""
    parser = configparser.ConfigParser(interpolation=None, delimiters="=", default_section="\0")
    try:
        # llama.cpp's files begin with a version, outside any section.
        parser.read_string("[\0\0]\n" + read_text(file), str(file))
    except configparser.Error as error:
        raise FormatError(f"{file} is not an INI file: {error.message}") from None
    for key in parser["\0\0"].keys() - {"version"}:
        raise FormatError(f"{file} has {key} before any section; put it under [*] or a model's name")
    sections = {}
    for name in parser.sections()[1:]:
        try:
            sections[name] = _parsed(for_models, parser[name])
        except click.UsageError as error:
            raise FormatError(f"{file}, [{name}]: {error.format_message()}") from None
    return sections.pop(_FOR_ALL, {}), sections


def _parsed(command: click.Command, section: configparser.SectionProxy) -> dict[str, Any]:
    options = [each for each in command.params if isinstance(each, click.Option)]
    own = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
    texts = {_flag(key, own): text for key, text in section.items()}
    arguments = [each for flag, text in texts.items() for each in _arguments(flag, own.get(flag), text)]
    context = command.make_context(command.name, in_our_flags(command, arguments, click.Context(command)))
    # A switch that is off, or an empty list, gives no argument and still goes before [*].
    named = {own[flag].name for flag in texts if flag in own}
    return {
        name: value
        for name, value in context.params.items()
        if name in named or context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _arguments(flag: str, option: click.Option | None, text: str) -> list[str]:
    if option.is_flag if option else takes_no_value(flag):
        if text.lower() not in SWITCHES:
            raise click.UsageError(f"{flag.lstrip('-')} must be true or false, not {text!r}")
        opposite = (
            (option.secondary_opts if flag in option.opts else option.opts) if option else turning_off(flag)
        )
        return {True: [flag], False: opposite[:1], None: []}[SWITCHES[text.lower()]]
    if not option:
        return [f"{flag}={text}"]
    lines = filter(None, text.splitlines()) if option.multiple else [text]
    return [each for line in lines for each in (flag, *(line.rsplit(None, option.nargs - 1) or [""]))]


def _flag(key: str, own: Collection[str]) -> str:
    long, short = "--" + key.replace("_", "-"), f"-{key}"
    return short if long not in own and (short in own or len(key) <= 3) else long
