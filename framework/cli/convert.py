import signal
import sys
from typing import Any

import click

import framework
from framework.cli import options
from framework.cli.terminal import note, progress_bar


@click.command("convert")
@click.argument("source")
@click.argument("out")
@options.option("--type", metavar="TYPE", help="f16, q8_0, q4_k_m, q4_0, ...  [default: the source's types]")
@options.lora_options
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@options.read_options
def command(source: str, out: str, type: str | None, force: bool, **given: Any) -> None:
    """Write any model as a current GGUF file, with any adapters merged in."""
    from framework.loading.options import ReadOptions

    # As an exception, so that the unfinished file is removed.
    for ending in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    lora, reading = options.adapters(given), options.pick(ReadOptions, given)
    with progress_bar("Converting") as progress:
        written = framework.convert(source, out, type, lora, force, progress, **reading)
    note(f"wrote {written} ({written.stat().st_size / 1e6:,.1f} MB)")
