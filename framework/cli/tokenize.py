import json
from pathlib import Path
from typing import Any

import click

import framework
from framework.cli import options
from framework.cli.terminal import write
from framework.cli.texts import read_prompt


@click.command("tokenize")
@click.argument("model")
@click.argument("text", required=False)
@options.prompt_options
@options.option("--bos/--no-bos", help="Start with a BOS token.  [default: if the model wants one]")
@click.option("--special", is_flag=True, help="Read control tokens, such as <|im_start|>, as tokens.")
@click.option("--pieces", is_flag=True, help="Print a line for each token, with its text.")
@options.read_options
def command(
    model: str,
    text: str | None,
    prompt: str | None,
    file: Path | None,
    bos: bool | None,
    special: bool,
    pieces: bool,
    **given: Any,
) -> None:
    """Print a text's token ids, as a JSON list."""
    from framework.loading.options import ReadOptions

    if text is not None and prompt is not None:
        raise click.UsageError("give the text after the model or with -p, not both")
    text = read_prompt(prompt if text is None else text, file)
    tokenizer = framework.load_tokenizer(model, **options.pick(ReadOptions, given))
    ids = tokenizer.encode(text, add_bos=bos, special=special)
    write(options.listed_tokens(tokenizer, ids) if pieces else json.dumps(ids) + "\n")
