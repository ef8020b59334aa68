import contextlib
import importlib.util
import logging
import math
from pathlib import Path
from typing import Any

import attrs
import click

from framework.cli import offering, options
from framework.cli.terminal import note
from framework.errors import UnsupportedError
from framework.loading.importing import importing
from framework.native.memory import share_one_heap


@click.command("serve", cls=options.Sectioned)
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("-m", "--model", "named", multiple=True, metavar="MODEL", help="Another way to give a MODEL.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs an API key.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="0: any free one.  [default: 8080]")
@options.option("--api-key", envvar="FRAMEWORK_API_KEY", show_envvar=True, help="What clients must send.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Answer to this Host too.")
@click.option(
    "--allow-origin",
    "allowed_origins",
    multiple=True,
    metavar="URL",
    help="Let this site's pages call the API.",
)
@options.option("--max-queue", type=int, help="Requests that may run or wait at once.  [default: 256]")
@options.option("--max-body-bytes", type=options.Size(), help="[default: 8 MiB]")
@options.option("--shutdown-seconds", type=float, help="For running requests, after SIGTERM.  [default: 20]")
@click.option("-v", "--verbose", is_flag=True, help="Log each request's route, status and time.")
@options.section(
    "Several models",
    options.option("--models-preset", type=Path, help="An INI file with a section of flags for each model."),
    options.option(
        "--weight-bytes", type=options.Size(), help="For all loaded weights.  [default: what can be spared]"
    ),
    options.option(
        "--max-models",
        "--models-max",
        type=int,
        callback=options.unset_by(0),
        help="In memory at once.  [default: as many as fit]",
    ),
    options.option(
        "--idle-seconds",
        "--sleep-idle-seconds",
        type=float,
        callback=lambda _, __, value: math.inf if value == -1 else value,
        help="Until a model that a request loaded is unloaded; -1: never.  [default: 600]",
    ),
)
@offering.model_options
def command(
    models: tuple[str, ...], named: tuple[str, ...], host: str, port: int, verbose: bool, **given: Any
) -> None:
    """Serve models to OpenAI's, Anthropic's, Ollama's and other clients.

    Without a MODEL it offers all that `framework models` lists, and loads each at its first request.
    """
    if not all(map(importlib.util.find_spec, ("pydantic", "starlette", "uvicorn"))):
        raise UnsupportedError(
            "the server is an extra; in the project's folder, run: pip install '.[server]'"
        )
    with importing():
        from framework.server import Settings, create_app, listening

    share_one_heap()
    locations = offering.by_id((*models, *named))
    settings = Settings(**options.pick(Settings, {**given, "template": None}))
    logging.getLogger("framework.server").setLevel(logging.INFO if verbose else logging.WARNING)
    # First, so that a port in use does not have to wait for the models.
    listener, is_local = listening.listen(host, port, settings.api_key is not None)
    hosts = (*settings.allowed_hosts, host) if is_local or settings.allowed_hosts else ("*",)
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    with listener, contextlib.ExitStack() as stack:
        offers = offering.offered(locations, given["models_preset"], given, stack)
        app = create_app(offers, attrs.evolve(settings, allowed_hosts=hosts))
        stack.callback(app.state.service.close)
        served = f"the models on this machine ({len(offers())})" if callable(offers) else ", ".join(offers)
        ready = f"Serving {served} at {url} (OpenAI: {url}/v1, KoboldAI: {url}/api)"
        listening.run(app, listener, lambda: note(ready))
