"""Chooses where engines live: in this process, or, if they use workers, in a child."""

import contextlib
from collections.abc import Iterator, Sequence

from framework.runtime.devices.device import Device
from framework.runtime.devices.hosts import Host, ThisProcess
from framework.runtime.devices.options import DeviceOptions


@contextlib.contextmanager
def open_host(options: DeviceOptions) -> Iterator[Host]:
    """Engines outlive the block, unless it raises."""
    if not options.rpc:
        yield ThisProcess()
        return
    from framework.runtime.devices.remote import connect

    with connect(options.rpc, options.rpc_timeout) as host:
        yield host


def list_devices(rpc: str | Sequence[str] = ()) -> list[Device]:
    """This machine's devices, and those of the workers at `rpc`."""
    with open_host(DeviceOptions(rpc=rpc)) as host:
        return host.devices()
