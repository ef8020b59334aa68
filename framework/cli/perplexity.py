import json
import time
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import note, progress_bar, write
from framework.cli.texts import read_prompt

_WINDOW = 512  # llama.cpp's, so that the figures can be compared


@click.command("perplexity", cls=options.Sectioned)
@options.model_argument
@options.prompt_options
@click.option("--json", "as_json", is_flag=True, help="Print the figure and its window as JSON.")
@options.load_options
def command(as_json: bool, **given: Any) -> None:
    """Measure how well a model predicts a text.

    The text is cut into windows of -c tokens, here 512 by default, and the second half of each is scored.
    """
    location = options.model_location(given)
    text = read_prompt(given["prompt"], given["file"])
    with options.load_model(location, given) as model, progress_bar("Scoring") as progress:
        window = given["context_length"] or min(_WINDOW, model.context_length)
        started = time.perf_counter()
        perplexity = model.perplexity(text, context_length=window, progress=progress)
    note(
        f"perplexity in windows of {window} tokens, measured in {time.perf_counter() - started:.1f} s", "dim"
    )
    write(
        json.dumps({"perplexity": perplexity, "window": window}) + "\n" if as_json else f"{perplexity:.4f}\n"
    )
