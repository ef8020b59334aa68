import os
import sys
from typing import TYPE_CHECKING

import click

from framework.cli.terminal import note

if TYPE_CHECKING:
    from framework.runtime.devices.device import Device


def _announce(address: str, devices: "list[Device]") -> None:
    note(f"serving {', '.join(map(str, devices))} at {address}")


@click.command("worker")
@click.option("--host", default="127.0.0.1", show_default=True, help="The IPv4 address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=50052, show_default=True, help="0 for any.")
@click.option("-dev", "--device", metavar="NAME,...", help="[default: the GPUs, or else the CPU]")
@click.option("-t", "--threads", type=click.IntRange(1, 512), help="[default: the cores available]")
def command(host: str, port: int, device: str | None, threads: int | None) -> None:
    """Lend this machine's devices to another, which names it in --rpc.

    Anyone who can connect can run code as you, so reach it through an SSH tunnel.
    """
    from framework.native.cpu import available_cores
    from framework.runtime.devices.worker import serve

    # ggml prints two lines for every connection, and a client makes many.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    serve(host, port, device.split(",") if device else (), threads or available_cores(), _announce)
