"""GPUs and other machines, through ggml's backends. `list_devices()` says what there is."""

from collections.abc import Sequence

from framework.devices.device import Device
from framework.devices.options import DeviceOptions

__all__ = ["Device", "list_devices"]


def list_devices(rpc: str | Sequence[str] = ()) -> list[Device]:
    """This machine's devices, and those of the workers at `rpc`."""
    from framework.devices.hosts import open_host

    with open_host(DeviceOptions(rpc=rpc)) as host:
        return host.devices()
