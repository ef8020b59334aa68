"""Decides, before anything is loaded, which device each tensor goes to.

The layers are the blocks `blk.N`, then the output as one more. The last of them go to the devices, each
device taking a run. What comes before the first block, a lookup, is not worth a device's memory.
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


def place(needs: Needs, options: DeviceOptions, available: Sequence[Device]) -> dict[str, str]:
    """The name of a device for every tensor."""
    by_pattern = _match_patterns(list(needs.tensors), options.tensor_devices or {}, available)
    layer_of = {name: _layer_of(name, needs) for name in needs.tensors.keys() - by_pattern.keys()}
    costs = [needs.cache] * needs.n_layer + [0]
    for name, layer in layer_of.items():
        if layer is not None:
            costs[layer] += needs.tensors[name]
    room = {each: each.free_bytes - needs.workspace for each in available if each.name != CPU}
    for name, device in by_pattern.items():
        if device in room:
            room[device] -= needs.tensors[name]
    _require_room({device: 0 for device in by_pattern.values() if device in room}, room)

    placed = _share_out(costs, options, _choose(options, available), room)
    placed_by_layer = dict(enumerate(placed, len(costs) - len(placed)))
    chosen = {name: placed_by_layer[layer] for name, layer in layer_of.items() if layer in placed_by_layer}
    chosen |= by_pattern
    return {name: chosen[name].name if name in chosen else CPU for name in needs.tensors}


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


def _share_out(
    costs: list[int], options: DeviceOptions, shares: Mapping[Device, float], room: Mapping[Device, int]
) -> list[Device]:
    """A device for each of the last layers."""
    if options.gpu_layers not in (None, -1):
        costs = costs[max(0, len(costs) - options.gpu_layers) :]
    if not shares or not costs:
        return []
    spread = _in_proportion(len(costs), shares)
    loads: dict[Device, int] = collections.Counter()
    for device, cost in zip(spread, costs, strict=True):
        loads[device] += cost
    fits = all(load <= room[device] for device, load in loads.items())
    if options.tensor_split or (fits and not options.main_device):
        _require_room(loads, room)
        return spread
    packed = _packed(costs, list(shares), room)
    if len(packed) < len(costs):
        situation = (
            f"only {len(packed)} of {len(costs)} layers fit in {', '.join(map(str, shares))}, with "
            f"{gibibytes(sum(each.free_bytes for each in shares))} free"
        )
        if options.asks_for_devices:
            raise EngineError(
                f"{situation}; keep the rest on the CPU with gpu_layers={len(packed)}, or use a shorter "
                "context or smaller weights"
            )
        logger.warning("%s; the rest stay on the CPU", situation)
    return packed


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


def _require_room(loads: Mapping[Device, int], room: Mapping[Device, int]) -> None:
    for device, load in loads.items():
        if load > room[device]:
            raise EngineError(
                f"{device} is full: it has {gibibytes(device.free_bytes)} free, and needs "
                f"{gibibytes(device.free_bytes + load - room[device])} with its cache and workspace; "
                "give it less with gpu_layers, tensor_split or tensor_devices"
            )
