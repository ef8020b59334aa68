import os
from typing import Any

import click

import framework
from framework.cli import options
from framework.cli.terminal import write
from framework.errors import NotFoundError


@click.command("pull")
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.read_options
def command(names: tuple[str, ...], **given: Any) -> None:
    """Download models from the Hugging Face hub, and print their paths."""
    from framework.loading.hub_names import as_hub_name, on_the_hub
    from framework.loading.options import ReadOptions
    from framework.loading.stores import listing

    for name in map(on_the_hub, names):
        if not (as_hub_name(name) or os.path.lexists(name) or listing.find(name, None)):
            raise NotFoundError(
                f"{name} is not a hub name such as owner/repo or owner/repo:Q4_K_M; "
                "a model of Ollama's registry loads here once `ollama pull` has fetched it"
            )
        write(f"{framework.pull(name, **options.pick(ReadOptions, given))}\n")
