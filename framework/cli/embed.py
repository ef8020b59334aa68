import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import progress_bar, write
from framework.cli.texts import read_prompt
from framework.errors import Error

_AT_ONCE = 256  # texts, so that memory does not grow with their number


@contextlib.contextmanager
def _counting_from(start: int) -> Iterator[None]:
    """An error names its text's place among those of one call."""
    try:
        yield
    except Error as error:
        if error.item:
            name, index = error.item
            error.item = name, start + index
        raise


@click.command("embed", cls=options.Sectioned)
@options.model_argument
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@options.prompt_options
@click.option("--lines", is_flag=True, help="Each line that is not blank is a text of its own.")
@options.option(
    "--prompt-name", metavar="NAME", help="Put the model's prompt for a query or a document first."
)
@options.option("--prefix", metavar="TEXT", help="Put this before each text, in place of such a prompt.")
@options.option("--dimensions", type=int, metavar="N", help="Keep the first N of each vector.")
@options.option("--truncate", is_flag=True, help="Cut what does not fit the context, in place of an error.")
@options.option("--pooling", metavar="MODE", help="mean, cls, last or max.  [default: the model's own]")
@options.option("--normalize/--no-normalize", help="Scale to a length of 1.  [default: as the model does]")
@options.load_options
def command(texts: tuple[str, ...], lines: bool, **given: Any) -> None:
    """Print a vector for each text, as a JSON list on a line."""
    from framework.generation.retrieval.embedding import EmbeddingOptions

    location, texts = options.model_and_texts(given, texts)
    if not texts or given["prompt"] is not None or given["file"]:
        texts += (read_prompt(given["prompt"], given["file"]),)
    if lines:
        texts = tuple(line for text in texts for line in text.split("\n") if line.strip())
    settings = options.pick(EmbeddingOptions, given | {"prompt": given["prefix"]})
    EmbeddingOptions(**settings)
    with options.load_model(location, given) as model, progress_bar("Embedding") as progress:
        for start in range(0, len(texts), _AT_ONCE):
            with _counting_from(start):
                vectors = model.embed(texts[start : start + _AT_ONCE], **settings)
            for vector in vectors:
                # Nine digits give a float32 back exactly.
                write(json.dumps([float(f"{value:.9g}") for value in vector.tolist()]) + "\n")
            if not sys.stdout.isatty():  # there the vectors show the progress
                progress(min(1, (start + _AT_ONCE) / len(texts)))
