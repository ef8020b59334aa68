"""Where engines live: in this process, or, if they use workers, in a child."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import attrs

from framework.devices import backends
from framework.devices.device import Device
from framework.devices.options import DeviceOptions
from framework.runtime.library import load_model_code
from framework.runtime.native import native


@attrs.frozen
class Recipe:
    """All that an engine is made from but its weights' values."""

    extension: str
    settings: Mapping[str, Sequence[float]]
    tensors: Sequence[tuple[str, int, Sequence[int], str]]  # name, type, shape and device
    kernels: str
    cache_type: int
    threads: int


class Host(Protocol):
    def devices(self) -> list[Device]: ...
    def engine(self, recipe: Recipe) -> native.Engine: ...


class ThisProcess:
    def devices(self) -> list[Device]:
        backends.load_all()
        return [Device(*each) for each in native.describe_devices()]

    def engine(self, recipe: Recipe) -> native.Engine:
        extension, *rest = attrs.astuple(recipe, recurse=False)
        return native.Engine(load_model_code(extension), *rest)


def may_have_devices() -> bool:
    """Found without loading any backend."""
    return native.has_devices() or any(name != "rpc" for name in backends.installed())


@contextlib.contextmanager
def open_host(options: DeviceOptions) -> Iterator[Host]:
    """Engines outlive the block, unless it raises."""
    if not options.rpc:
        yield ThisProcess()
        return
    from framework.devices.remote import connect

    with connect(options.rpc, options.rpc_timeout) as host:
        yield host
