"""The options of `framework.load` that say where a model runs."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from framework import validation as check

NUMA_POLICIES = ("distribute", "isolate")
MOST_DEVICES = 15  # what ggml's scheduler takes beside the CPU


def _as_tuple(value: Any) -> Any:
    """One text may hold a list, with commas."""
    if isinstance(value, str):
        return tuple(each.strip() for each in value.split(","))
    return tuple(value) if isinstance(value, list) else value


def _is_address(value: Any) -> bool:
    found = isinstance(value, str) and re.fullmatch(r"[\w.-]{1,253}:(\d{1,5})", value, re.ASCII)
    return bool(found and 0 < int(found[1]) < 1 << 16)


def _is_pattern(value: Any) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value))
    except (re.error, OverflowError, RecursionError):
        return False


_names = check.expect(
    lambda value: isinstance(value, tuple) and bool(value) and all(isinstance(each, str) for each in value),
    '"auto", "cpu", a device\'s name or a list of names',
)
_addresses = check.expect(
    lambda value: (
        isinstance(value, tuple)
        and all(map(_is_address, value))
        and len(set(value)) == len(value) <= MOST_DEVICES
    ),
    f'a list of up to {MOST_DEVICES} different addresses, each "host:port"',
)
_shares = check.expect(
    lambda value: (
        isinstance(value, tuple)
        and all(check.is_number(each) and 0 <= each < 1e30 for each in value)
        and sum(value) > 0
    ),
    "a list of proportions, such as [3, 1]",
)
_patterns = check.expect(
    lambda value: (
        isinstance(value, Mapping)
        and all(_is_pattern(key) and isinstance(name, str) for key, name in value.items())
    ),
    "a mapping from regular expressions to devices' names",
)


@attrs.frozen(kw_only=True, slots=False)  # so that it can be one of two bases
class DeviceOptions:
    device: tuple[str, ...] = attrs.field(default="auto", converter=_as_tuple, validator=_names)
    gpu_layers: int | None = attrs.field(default=None, validator=check.integer(-1))
    main_device: str | None = attrs.field(default=None, validator=check.instance(str, "a device's name"))
    tensor_split: tuple[float, ...] | None = attrs.field(default=None, converter=_as_tuple, validator=_shares)
    tensor_devices: Mapping[str, str] | None = attrs.field(default=None, validator=_patterns)
    cpu_moe: bool = attrs.field(default=False, validator=check.flag)
    n_cpu_moe: int | None = attrs.field(default=None, validator=check.integer(0))
    offload_batch: int | None = attrs.field(default=None, validator=check.integer(0))
    rpc: tuple[str, ...] | None = attrs.field(default=None, converter=_as_tuple, validator=_addresses)
    rpc_timeout: float = attrs.field(default=120, validator=check.number(0.1, 1e6))
    numa: str | None = attrs.field(default=None, validator=check.one_of(NUMA_POLICIES))

    def device_is(self, word: str) -> bool:
        return [name.lower() for name in self.device] == [word]

    @property
    def asks_for_devices(self) -> bool:
        """Then what is missing or full is an error, and nothing falls back to the CPU."""
        return not (self.device_is("auto") or self.device_is("cpu")) or any(
            (self.gpu_layers, self.main_device, self.tensor_split, self.rpc)
        )
