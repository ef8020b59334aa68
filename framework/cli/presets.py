"""The file of `serve --models-preset`: a section for each model, whose keys are the command's own flags."""

import configparser
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from framework.cli.habits import in_our_flags
from framework.cli.options import read_text
from framework.errors import FormatError

_FOR_ALL = "*"
_TRUTH = configparser.ConfigParser.BOOLEAN_STATES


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
    arguments = in_our_flags(command, list(_arguments(command, section)), click.Context(command))
    context = command.make_context(command.name, arguments)
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _arguments(command: click.Command, section: configparser.SectionProxy) -> Iterator[str]:
    options = [each for each in command.params if isinstance(each, click.Option)]
    own = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
    for key, text in section.items():
        flag = _flag(key, own)
        option, truth = own.get(flag), _TRUTH.get(text.lower())
        if option and option.is_flag and truth is not None:
            opposite = option.secondary_opts if flag in option.opts else option.opts
            yield from [flag] if truth else opposite[:1]
        elif not option and text.lower() in ("true", "false"):  # one of llama.cpp's
            yield from [flag] * bool(truth)
        else:
            for value in filter(None, text.splitlines()) if option and option.multiple else [text]:
                yield from (flag, *(value.rsplit(None, option.nargs - 1) if option else [value]))


def _flag(key: str, own: Collection[str]) -> str:
    long, short = "--" + key.replace("_", "-"), f"-{key}"
    return short if long not in own and (short in own or len(key) <= 3) else long
