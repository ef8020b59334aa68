"""The `framework` command. Results go to stdout, and everything else to stderr."""

import contextlib
import importlib
import logging
import sys
from typing import Any

import click

from framework.cli.habits import in_our_flags
from framework.cli.terminal import NoteHandler, drop_unwritable, note, stand_in_for_closed_streams, write
from framework.errors import Error

# Each is the `command` of its module, imported only when it is used.
_COMMANDS = (
    "run",
    "chat",
    "serve",
    "models",
    "pull",
    "rm",
    "inspect",
    "convert",
    "perplexity",
    "embed",
    "rerank",
    "tokenize",
    "bench",
    "plugins",
    "devices",
    "backends",
    "worker",
)
_OLLAMAS_NAMES = {"list": "models", "ls": "models", "show": "inspect"}


def _plugin_commands() -> dict[str, click.Command]:
    from framework.loading.registry import default_registry

    offered = (each for _, found in default_registry().ask("commands") for each in found)
    commands = {_dashed(str(each.name)): each for each in offered}
    return {name: command for name, command in commands.items() if name not in _COMMANDS}


def _dashed(name: str) -> str:
    """Makes --top_k the same flag as --top-k."""
    return name.replace("_", "-")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *sorted(_plugin_commands())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            ours = _OLLAMAS_NAMES.get(cmd_name)
            return _plugin_commands().get(cmd_name) or (self.get_command(ctx, ours) if ours else None)
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and command.name in _COMMANDS and not isinstance(command, click.Group):
            rest = in_our_flags(command, rest, click.Context(command, ctx, name))
        return name, command, rest


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    import framework

    write(f"framework {framework.__version__}\n")
    from framework.native.bindings import native
    from framework.native.cpu import available_cores
    from framework.runtime.start import kernel_sets

    write(f"ggml {native.ggml_version()} with {' '.join(native.ggml_features())}\n")
    write(f"CPU: {available_cores()} cores; kernels, fastest first: {' '.join(kernel_sets())}\n")
    context.exit()


@click.group(
    cls=Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "token_normalize_func": _dashed,
    },
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and the CPU's features.",
)
def cli() -> None:
    """Run GGUF files, older ggml files and Hugging Face checkpoints.

    MODEL is a file, a folder, a name that `framework models` lists, or a hub name: owner/repo, or
    owner/repo:Q4_K_M for a GGUF.
    """


def _run() -> Any:
    """The exit status."""
    try:
        status = cli.main(prog_name="framework", standalone_mode=False)
        write("")  # flushes what a plugin's command has printed
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except BrokenPipeError:  # the reader has gone, as `head` does
        return 141
    except (Error, OSError) as error:
        note(f"error: {error}")
        return 1
    return status


def main() -> None:
    stand_in_for_closed_streams()
    logging.getLogger("framework").addHandler(NoteHandler())
    try:
        sys.exit(_run())
    finally:
        drop_unwritable()
