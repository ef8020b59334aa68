import datetime
import json

import click

import framework
from framework.cli.terminal import harmless, in_bytes, note, write

_FIELDS = ("name", "aliases", "store", "path", "size", "modified")


@click.command("models")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON, with their paths and aliases.")
def command(as_json: bool) -> None:
    """List the models on this machine: the hub's, Ollama's, LM Studio's and llama.cpp's."""
    models = framework.list_models()
    if as_json:
        listed = [{name: getattr(each, name) for name in _FIELDS} for each in models]
        return write(json.dumps(listed, indent=2, default=str) + "\n")
    if not models:
        return note("There are no models yet. Try: framework pull HuggingFaceTB/SmolLM2-135M-Instruct")
    rows = [("NAME", "STORE", "SIZE", "MODIFIED")] + [
        (
            harmless(each.name),
            each.store,
            in_bytes(each.size),
            str(datetime.date.fromtimestamp(each.modified)),
        )
        for each in models
    ]
    width = max(len(row[0]) for row in rows)
    return write(
        "".join(f"{name:<{width}}  {store:<9}  {size:>9}  {day}\n" for name, store, size, day in rows)
    )
