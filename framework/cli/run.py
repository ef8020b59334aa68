import sys
from pathlib import Path
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import note, write


@click.command("run")
@click.argument("model")
@options.prompt_options
@options.generation_options
@options.load_options
def command(model: str, prompt: str | None, file: Path | None, **given: Any) -> None:
    """Continue a text."""
    from framework.generation.options import GenerationOptions

    text = options.read_prompt(prompt, file)
    sampling = options.pick(GenerationOptions, given)
    GenerationOptions(**sampling)  # a bad option should not have to wait for the model
    with options.load_model(model, given) as loaded:
        stream = loaded.stream(text, **sampling)
        if sys.stdout.isatty():
            write(text)
        for chunk in stream:
            write(chunk.text)
        write("\n")
        done = stream.result()
    timings = done.timings
    note(
        f"seed {done.seed}; prompt: {done.prompt_tokens} tokens at {timings.prompt_tokens_per_second:.0f}/s; "
        f"generated: {len(done.tokens)} tokens at {timings.tokens_per_second:.1f}/s"
    )
