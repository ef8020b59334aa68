"""A device, and choosing among devices by name."""

from collections.abc import Sequence

import attrs

from framework.errors import EngineError

CPU = "CPU"


@attrs.frozen
class Device:
    name: str  # "CPU", "CUDA0", "RPC1"
    kind: str  # "cpu", "gpu", "integrated" or "worker"
    description: str  # a worker's is its address
    free_bytes: int
    total_bytes: int

    def __str__(self) -> str:
        return f"{self.name} ({self.description})"


def gibibytes(size: float) -> str:
    return f"{size / 2**30:.2f} GiB"


def accelerators(devices: Sequence[Device]) -> list[Device]:
    """What "auto" uses. Workers come first, so that the logits need not cross the network."""
    workers, gpus, integrated = (
        [each for each in devices if each.kind == kind] for kind in ("worker", "gpu", "integrated")
    )
    return workers + (gpus or integrated)


def named(names: Sequence[str], devices: Sequence[Device]) -> list[Device]:
    """A name without its number, such as "cuda", stands for all devices of that backend."""
    chosen = []
    for name in names:
        found = [
            each
            for each in devices
            if name.lower() in (each.name.lower(), each.name.lower().rstrip("0123456789"))
        ]
        if not found:
            raise missing(f"device {name!r}", devices)
        chosen += found
    return list(dict.fromkeys(chosen))


def missing(what: str, devices: Sequence[Device]) -> EngineError:
    return EngineError(
        f"there is no {what}, only {', '.join(each.name for each in devices)}; a GPU needs its backend "
        "(`framework backends add cuda`), and a worker its address in rpc"
    )
