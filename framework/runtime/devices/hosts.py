"""What makes engines, and the host that makes them in this process."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs
import numpy as np
from numpy.typing import NDArray

from framework.native.bindings import native
from framework.native.library import load_model_code
from framework.native.memory import available_bytes
from framework.runtime.devices import backends
from framework.runtime.devices.device import CPU, Device

# A sequence's id, its next tokens, and for how many of the last of them logits are wanted.
Feed = tuple[int, Sequence[int], int]
Ids = NDArray[np.int32]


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
        devices = (Device(*each) for each in native.describe_devices())
        # ggml takes all of the machine's memory for free.
        return [
            attrs.evolve(each, free_bytes=available_bytes()) if each.name == CPU else each for each in devices
        ]

    def engine(self, recipe: Recipe) -> native.Engine:
        extension, *rest = attrs.astuple(recipe, recurse=False)
        return native.Engine(load_model_code(extension), *rest)


def may_have_devices() -> bool:
    """Found without loading any backend."""
    return native.has_devices() or any(name != "rpc" for name in backends.installed())
