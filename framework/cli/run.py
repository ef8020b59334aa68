import contextlib
import math
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from framework.cli import generating, options
from framework.cli.generating import Tally
from framework.cli.terminal import note, write
from framework.cli.texts import read_prompt

if TYPE_CHECKING:
    from framework.api.model import Model
    from framework.cli.interactive import Rules

_OPENINGS = ("So", "Once upon a time", "When", "The", "After", "If", "import", "He", "She", "They")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_TURN_TOKENS = 128  # where nothing but Ctrl-C would give the user the turn

_interactive_options = options.section(
    "Taking turns",
    click.option("-i", "--interactive", is_flag=True, help="Take turns with the model. Ctrl-C interjects."),
    click.option(
        "--interactive-first", "--interactive-start", "user_first", is_flag=True, help="-i, and you begin."
    ),
    click.option(
        "-r",
        "--reverse-prompt",
        "reverse_prompts",
        multiple=True,
        metavar="TEXT",
        help="-i, and you get the turn when the output ends in this. Repeatable.",
    ),
    click.option("-ins", "--instruct", is_flag=True, help="-i, with Alpaca's instructions and responses."),
    click.option("--in-prefix", default="", metavar="TEXT", help="Put before each of your inputs."),
    click.option("--in-suffix", default="", metavar="TEXT", help="Put after each of your inputs."),
    click.option("--color", "colour", is_flag=True, help="Tell the prompt, your input and the output apart."),
)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


def _prompt_text(given: dict[str, Any], interactive: bool) -> str:
    prompt: str | None = given["prompt"]
    file: Path | None = given["file"]
    if given["random_prompt"]:
        if prompt is not None or file:
            raise click.UsageError("--random-prompt cannot be combined with -p or -f")
        return random.Random(given["seed"]).choice(_OPENINGS)
    if interactive and prompt is None and file is None:
        return ""  # a pipe holds the user's turns
    text = read_prompt(prompt, file)
    # Editors and `echo` end the last line, which the writer meant to be continued.
    return text.removesuffix("\n") if prompt is None else text


def _rules(given: dict[str, Any], text: str, model: "Model") -> "Rules":
    from framework.cli.interactive import Rules

    reverse_prompts = (*given["reverse_prompts"], *given["stop"])
    turn_tokens = given["max_tokens"]
    if turn_tokens is None:
        turn_tokens = model.context_length if reverse_prompts or given["instruct"] else _TURN_TOKENS
    return Rules(
        reverse_prompts=reverse_prompts,
        instruct=given["instruct"],
        user_first=given["user_first"] or given["instruct"] or not text,
        turn_tokens=math.inf if turn_tokens < 0 else turn_tokens,
        in_prefix=given["in_prefix"],
        in_suffix=given["in_suffix"],
        colour=given["colour"],
    )


def _converse(
    model: "Model", text: str, ids: list[int], settings: dict[str, Any], given: dict[str, Any]
) -> None:
    from framework.cli.interactive import Dialogue
    from framework.generation.overflow import require_fit

    require_fit(len(ids), model.context_length)
    if sys.stdin is not None and sys.stdin.isatty():
        note("Enter hands the turn to the model, and a line that ends in \\ goes on.", "dim")
        note("Ctrl-C interrupts the model. In your own turn it exits, as Ctrl-D does.\n", "dim")
    with _summed_up(settings) as tally:
        Dialogue(model, _rules(given, text, model), settings, tally).run(text, ids)


def _continue(
    model: "Model", text: str, ids: list[int], settings: dict[str, Any], given: dict[str, Any]
) -> None:
    stream = model.stream(ids, **settings)
    with _summed_up(settings) as tally, tally.counting(stream):
        if sys.stdout.isatty():
            write(text, "yellow" if given["colour"] else None)
        for chunk in stream:
            write(chunk.text)
    done = stream.result()
    if done.finish_reason == "length" and len(done.tokens) != settings.get("max_tokens"):
        note(f"the context of {model.context_length} tokens is full; --overflow shift goes on", "yellow")
    elif done.finish_reason == "stop" and not (done.stop_string or done.text.strip()):
        is_for_chat = model.tokenizer.vocabulary.chat_template and not given["special"]
        advice = (
            "; it is a chat model, which answers with `framework chat MODEL -p TEXT`" if is_for_chat else ""
        )
        note(f"the model ended the text at once{advice}", "yellow")


@contextlib.contextmanager
def _summed_up(settings: dict[str, Any]) -> Iterator[Tally]:
    tally = Tally(settings["seed"])
    try:
        yield tally
    finally:  # after Ctrl-C too
        write("\n")
        note(str(tally), "dim")


@click.command("run", cls=options.Sectioned, context_settings={"allow_extra_args": True})
@options.model_argument
@options.prompt_options
@click.option("--random-prompt", is_flag=True, help="Start from a word chosen by the seed.")
@click.option("-e", "--escape", is_flag=True, help=r"Read \n, \t and \\ in -p, -r and the like.")
@click.option("--special", is_flag=True, help="Read the prompt's control tokens, such as <|im_start|>.")
@click.option("--verbose-prompt", is_flag=True, help="List the prompt's tokens first.")
@_interactive_options
@generating.generation_options
@options.load_options
def command(**given: Any) -> None:
    """Continue a text, or write one in turns with the model."""
    if extra := click.get_current_context().args:
        raise click.UsageError(f"unexpected argument {extra[0]!r}; give a prompt in quotes, after -p")
    location = options.model_location(given)
    if given["escape"]:
        for name in "prompt", "in_prefix", "in_suffix":
            given[name] = given[name] and _unescaped(given[name])
        for name in "reverse_prompts", "stop":
            given[name] = tuple(map(_unescaped, given[name]))
    if "" in given["reverse_prompts"]:
        raise click.UsageError("a reverse prompt cannot be empty")
    interactive = any(given[name] for name in ("interactive", "user_first", "reverse_prompts", "instruct"))
    if given["random_prompt"]:
        given["seed"] = generating.chosen_seed(given["seed"])
    text = _prompt_text(given, interactive)
    with generating.prepared(location, given) as (model, settings):
        ids = model.tokenize(text, special=given["special"])
        if not ids and not interactive:
            ids = model.prompt_ids("")
        if given["verbose_prompt"]:
            note(f"the prompt has {len(ids)} tokens:\n{options.listed_tokens(model.tokenizer, ids)}".rstrip())
        if given["keep"] == -1 or (interactive and given["keep"] is None):
            settings["keep"] = min(len(ids), model.context_length // 2)
        (_converse if interactive else _continue)(model, text, ids, settings, given)
