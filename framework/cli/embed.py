import json
import sys
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import progress_bar, write

_AT_ONCE = 64  # texts, so that memory does not grow with their number


@click.command("embed", cls=options.Sectioned)
@options.model_argument
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@options.prompt_options
@click.option("--lines", is_flag=True, help="Each line that is not blank is a text of its own.")
@options.option("--pooling", metavar="MODE", help="mean or last.  [default: mean]")
@options.option("--normalize/--no-normalize", help="Scale to a length of 1.  [default: normalize]")
@options.load_options
def command(texts: tuple[str, ...], lines: bool, **given: Any) -> None:
    """Print a vector for each text, as a JSON list on a line."""
    from framework.generation.retrieval.embedding import EmbeddingOptions

    if given["named_model"] is not None and given["model"] is not None:
        texts, given["model"] = (given["model"], *texts), None  # after -m, every argument is a text
    location = options.model_location(given)
    if not texts or given["prompt"] is not None or given["file"]:
        texts += (options.read_prompt(given["prompt"], given["file"]),)
    if lines:
        texts = tuple(line for text in texts for line in text.split("\n") if line.strip())
    settings = options.pick(EmbeddingOptions, given)
    EmbeddingOptions(**settings)
    with options.load_model(location, given) as model, progress_bar("Embedding") as progress:
        for start in range(0, len(texts), _AT_ONCE):
            for vector in model.embed(texts[start : start + _AT_ONCE], **settings):
                # Nine digits give a float32 back exactly.
                write(json.dumps([float(f"{value:.9g}") for value in vector.tolist()]) + "\n")
            if not sys.stdout.isatty():  # there the vectors show the progress
                progress(min(1, (start + _AT_ONCE) / len(texts)))
