"""Decides, before anything is loaded, which device each tensor goes to.

The layers are the blocks `blk.N`, then the output as one more. The last of them go to the devices, each
device taking a run. What comes before the first block, a lookup, is not worth a device's memory. Where
not all fits, experts are the first to stay on the CPU.
"""

import collections
import itertools
import logging
import re
from collections.abc import Mapping, Sequence

import attrs

from framework.errors import EngineError, OptionError
from framework.runtime.devices.device import CPU, Device, accelerators, gibibytes, missing, named
from framework.runtime.devices.options import DeviceOptions

logger = logging.getLogger(__name__)


@attrs.frozen
class Needs:
    """In bytes."""

    tensors: Mapping[str, int]
    n_layer: int
    cache: int  # of each block
    workspace: int  # of each device that is used
    offloaded: int = 0  # the largest matrix that the CPU may send for a long prompt


def place(needs: Needs, options: DeviceOptions, available: Sequence[Device]) -> dict[str, str]:
    """The name of a device for every tensor."""
    by_pattern = _match_patterns(list(needs.tensors), options.tensor_devices or {}, available)
    room = {each: each.free_bytes - needs.workspace for each in available if each.name != CPU}
    for name, device in by_pattern.items():
        if device in room:
            room[device] -= needs.tensors[name]
    for device in by_pattern.values():
        if room.get(device, 0) < 0:
            raise _full(device, -room[device])

    n_cpu_moe = needs.n_layer if options.cpu_moe else options.n_cpu_moe or 0
    layer_of = {
        name: layer
        for name in needs.tensors.keys() - by_pattern.keys()
        if (layer := _layer_of(name, needs)) is not None and not (layer < n_cpu_moe and _is_expert(name))
    }
    costs, experts = [needs.cache] * needs.n_layer + [0], [0] * (needs.n_layer + 1)
    for name, layer in layer_of.items():
        (experts if _is_expert(name) else costs)[layer] += needs.tensors[name]

    placed = _Sharing(needs, options, _choose(options, available), room).decide(costs, experts)
    chosen = dict(by_pattern)
    for name, layer in layer_of.items():
        if (index := layer + len(placed) - len(costs)) >= 0:
            device, holds_experts = placed[index]
            if holds_experts or not _is_expert(name):
                chosen[name] = device
    return {name: chosen[name].name if name in chosen else CPU for name in needs.tensors}


def _is_expert(name: str) -> bool:
    """Routed ones only, with their biases, scales and adapters."""
    return bool(re.search(r"\.ffn_(up|down|gate|gate_up)_(ch)?exps\.", name))


def _layer_of(name: str, needs: Needs) -> int | None:
    if (block := re.match(r"blk\.(\d+)\.", name)) and int(block[1]) < needs.n_layer:
        return int(block[1])
    if name.startswith("per_layer_") and "_embd." not in name:
        return 0  # it makes an input for every block
    # Some families' files misname the last norm.
    others = "output_norm.weight", "blk.0.layer_output_norm.weight"
    is_last_norm = name.startswith("token_embd_norm.") and needs.tensors.keys().isdisjoint(others)
    return needs.n_layer if is_last_norm or name.startswith("output") else None


def _match_patterns(
    names: Sequence[str], patterns: Mapping[str, str], available: Sequence[Device]
) -> dict[str, Device]:
    """The first pattern wins. A matrix, its bias and its adapters stay together."""
    groups: dict[str, Device] = {}
    for pattern, wanted in patterns.items():
        device = named([wanted], available)[0]
        matches = [name.rpartition(".")[0] for name in names if re.search(pattern, name)]
        if not matches:
            raise OptionError(f"no tensor's name matches {pattern!r}; they are like {names[len(names) // 2]}")
        groups = dict.fromkeys(matches, device) | groups
    return {name: groups[group] for name in names if (group := name.rpartition(".")[0]) in groups}


def _choose(options: DeviceOptions, available: Sequence[Device]) -> dict[Device, float]:
    """The devices for the layers in running order, each with its share."""
    devices = accelerators(available) if options.device_is("auto") else named(options.device, available)
    if any(each.name == CPU for each in devices):
        if options.asks_for_devices:
            raise OptionError(
                "device names the CPU while other devices are asked for; leave it out, and keep layers on "
                "the CPU with gpu_layers"
            )
        return {}
    if not devices and options.asks_for_devices:
        raise missing("GPU", available)
    split = options.tensor_split or [max(each.free_bytes, 1) for each in devices]
    if len(split) != len(devices):
        raise OptionError(
            f"tensor_split needs a proportion for each of {', '.join(each.name for each in devices)}"
        )
    shares = dict(zip(devices, split, strict=True))
    if options.main_device:
        main = named([options.main_device], available)[0]
        if main not in shares:
            raise OptionError(f"main_device must be one of {', '.join(each.name for each in devices)}")
        shares[main] = shares.pop(main)
    return shares


@attrs.frozen
class _Sharing:
    """Shares the last layers out among devices. An arrangement has a device for as many as it reaches."""

    needs: Needs
    options: DeviceOptions
    shares: Mapping[Device, float]
    room: Mapping[Device, int]

    def decide(self, costs: Sequence[int], experts: Sequence[int]) -> list[tuple[Device, bool]]:
        """Each layer's device, and whether its experts go there too. `costs` leave those out."""
        options = self.options
        count = len(costs) if options.gpu_layers in (None, -1) else min(len(costs), options.gpu_layers or 0)
        if not self.shares or not count:
            return []
        n_before, costs, experts = len(costs) - count, costs[-count:], experts[-count:]

        def with_experts_from(first: int) -> list[int]:
            return [cost + experts[i] * (i >= first) for i, cost in enumerate(costs)]

        if self._fits(whole := with_experts_from(0)):
            return [(device, True) for device in self._arranged(whole)]
        if not options.asks_for_devices:
            return self._as_much_as_fits(costs, experts)
        if not self._fits(costs):
            raise self._refusal(costs if options.n_cpu_moe is None else whole)
        if options.n_cpu_moe is None:
            return self._as_much_as_fits(costs, experts)
        enough = next(first for first in range(count + 1) if self._fits(with_experts_from(first)))
        raise self._refusal(whole, f"keep some experts on the CPU with n_cpu_moe={n_before + enough}")

    def _as_much_as_fits(self, costs: Sequence[int], experts: Sequence[int]) -> list[tuple[Device, bool]]:
        """A token reads all of a layer's other weights but few of its experts, so those are placed last."""
        spared = {device: free - self.needs.offloaded for device, free in self.room.items()}
        placed = _in_proportion(len(costs), self.shares)
        if _overfull(placed, costs, self.room):
            placed = self._arranged(costs) if self._fits(costs) else _packed(costs, list(self.shares), spared)
        loads, holds = _loads(placed, costs), []
        for device, size in zip(placed[::-1], experts[::-1], strict=False):
            holds.append(size == 0 or loads[device] + size <= spared[device])
            loads[device] += size * holds[-1]
        if len(placed) < len(costs):
            logger.warning("%s; the rest stay on the CPU", self._only(len(placed), len(costs), "layers"))
        if n_left := holds.count(False):
            n_sparse = sum(map(bool, experts[-len(placed) :]))
            situation = self._only(n_sparse - n_left, n_sparse, "layers' experts")
            logger.warning("%s; the other experts stay on the CPU", situation)
        return list(zip(placed, holds[::-1], strict=True))

    def _arranged(self, costs: Sequence[int]) -> list[Device]:
        spread = _in_proportion(len(costs), self.shares)
        if self.options.tensor_split or not (self.options.main_device or _overfull(spread, costs, self.room)):
            return spread
        return _packed(costs, list(self.shares), self.room)

    def _fits(self, costs: Sequence[int]) -> bool:
        placed = self._arranged(costs)
        return len(placed) == len(costs) and not _overfull(placed, costs, self.room)

    def _only(self, count: int, total: int, what: str) -> str:
        free = gibibytes(sum(each.free_bytes for each in self.shares))
        return f"only {count} of {total} {what} fit in {', '.join(map(str, self.shares))}, with {free} free"

    def _refusal(self, costs: Sequence[int], advice: str = "") -> EngineError:
        placed = self._arranged(costs)
        for device in _overfull(placed, costs, self.room):
            return _full(device, _loads(placed, costs)[device] - self.room[device], advice)
        advice = advice or f"keep the rest on the CPU with gpu_layers={len(placed)}"
        situation = self._only(len(placed), len(costs), "layers")
        return EngineError(f"{situation}; {advice}, or use a shorter context or smaller weights")


def _loads(placed: Sequence[Device], costs: Sequence[int]) -> collections.Counter[Device]:
    loads: collections.Counter[Device] = collections.Counter()
    for device, cost in zip(placed[::-1], costs[::-1], strict=False):
        loads[device] += cost
    return loads


def _overfull(placed: Sequence[Device], costs: Sequence[int], room: Mapping[Device, int]) -> list[Device]:
    return [device for device, load in _loads(placed, costs).items() if load > room[device]]


def _in_proportion(count: int, shares: Mapping[Device, float]) -> list[Device]:
    ends = list(itertools.accumulate(shares.values()))
    edges = [0, *(round(count * end / ends[-1]) for end in ends)]
    return [device for i, device in enumerate(shares) for _ in range(edges[i], edges[i + 1])]


def _packed(costs: Sequence[int], devices: Sequence[Device], room: Mapping[Device, int]) -> list[Device]:
    """Fills the last device from the last layer down, then the one before it, as far as they reach."""
    left, placed = list(costs), []
    for device in reversed(devices):
        free = room[device]
        while left and left[-1] <= free:
            free -= left.pop()
            placed.append(device)
    return placed[::-1]


def _full(device: Device, lacking: int, advice: str = "") -> EngineError:
    return EngineError(
        f"{device} is full: it has {gibibytes(device.free_bytes)} free, and needs "
        f"{gibibytes(device.free_bytes + lacking)} with its cache and workspace; "
        + (advice or "give it less with gpu_layers, tensor_split or tensor_devices")
    )
