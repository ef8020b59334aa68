import contextlib
import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

import attrs
import click

from framework.cli import options
from framework.cli.terminal import note
from framework.errors import UnsupportedError
from framework.native.memory import share_one_heap


def _by_id(locations: tuple[str, ...]) -> dict[str, str]:
    """A hub name is its own id. A file or a folder goes by its last name."""
    found: dict[str, str] = {}
    for location in locations:
        path = os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111 (a link keeps its name)
        name = Path(path).name if os.path.lexists(path) else location
        if name in found:
            raise click.UsageError(f"two models would have the id {name}; rename one, or link to it")
        found[name] = location
    if not found:
        raise click.UsageError("give a MODEL: a file, a checkpoint's folder or a hub name")
    return found


@click.command("serve", cls=options.Sectioned)
@click.argument("models", nargs=-1, metavar="MODEL...")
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
@options.chat_options
@options.load_options
def command(
    models: tuple[str, ...], named: tuple[str, ...], host: str, port: int, verbose: bool, **given: Any
) -> None:
    """Serve OpenAI's and KoboldAI's APIs, and a web page."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UnsupportedError(
            "the server is an extra; in the project's folder, run: pip install '.[server]'"
        )
    from framework.server import Settings, create_app, listening

    share_one_heap()
    locations = _by_id((*models, *named))
    settings = Settings(
        **options.pick(Settings, {**given, "template": options.text_or_file(given, "template")})
    )
    logging.getLogger("framework.server").setLevel(logging.INFO if verbose else logging.WARNING)
    # First, so that a port in use does not have to wait for the models.
    listener, is_local = listening.listen(host, port, settings.api_key is not None)
    hosts = (*settings.allowed_hosts, host) if is_local or settings.allowed_hosts else ("*",)
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    with listener, contextlib.ExitStack() as stack:
        loaded = {name: stack.enter_context(options.load_model(at, given)) for name, at in locations.items()}
        app = create_app(loaded, attrs.evolve(settings, allowed_hosts=hosts))
        ready = f"Serving {', '.join(loaded)} at {url} (OpenAI: {url}/v1, KoboldAI: {url}/api)"
        listening.run(app, listener, lambda: note(ready))
