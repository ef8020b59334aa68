"""Serves this machine's devices to another, by ggml's RPC protocol."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Callable, Sequence

from framework.errors import EngineError
from framework.native.bindings import native
from framework.runtime.devices import backends
from framework.runtime.devices.device import CPU, Device, accelerators, named
from framework.runtime.devices.hosts import ThisProcess

logger = logging.getLogger(__name__)


def serve(
    host: str, port: int, names: Sequence[str], threads: int, on_ready: Callable[[str, list[Device]], None]
) -> None:
    """Until the process ends. Without `names` it serves the GPUs, or else the CPU. Port 0 is any free one."""
    backends.load_all(with_rpc=True)
    available = ThisProcess().devices()
    devices = named(names, available) if names else accelerators(available) or named([CPU], available)
    host, port = _claim(host, port)
    interface = ipaddress.ip_address(host)
    if not interface.is_loopback:
        logger.warning(
            "warning: the protocol has no authentication, so anyone who can reach %s:%d can run code as "
            "this user. On a network that you do not trust, listen on 127.0.0.1 and use an SSH tunnel",
            host,
            port,
        )
    address, failures = f"{host}:{port}", []

    def run() -> None:
        try:
            native.serve_devices(address, [each.name for each in devices], threads)
        except EngineError as error:
            failures.append(error)

    # ggml never returns to Python, which would then not see Ctrl-C.
    server = threading.Thread(target=run, daemon=True)
    server.start()
    is_ready = False
    while server.is_alive():
        if not is_ready and (is_ready := _listens("127.0.0.1" if interface.is_unspecified else host, port)):
            on_ready(address, devices)
        server.join(0.5 if is_ready else 0.02)
        for message in native.take_warnings():
            logger.warning("%s", message.rstrip())
    raise failures[0] if failures else EngineError(f"cannot go on serving at {address}")


def _claim(host: str, port: int) -> tuple[str, int]:
    """ggml takes only a numeric address, and does not say why one fails."""
    try:
        with socket.create_server((host, port)) as trial:
            found: tuple[str, int] = trial.getsockname()
            return found
    except (OSError, TypeError) as error:
        raise EngineError(
            f"cannot listen on {host}:{port} ({error}); give another --host or --port"
        ) from None


def _listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0
