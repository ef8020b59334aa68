"""The options of `framework.load`."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from framework import validation as check
from framework.devices.options import DeviceOptions
from framework.formats.quantisation import RECIPES
from framework.registry import Registry

CACHE_TYPES = ("f16", "f32", "q8_0")
MOST_THREADS = 512

# Called with the share of the weights loaded so far. Returning False cancels the load.
Progress = Callable[[float], bool | None]

_name = check.instance(str, "a name")
_overrides = check.expect(
    lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
    "a mapping from GGUF keys to values",
)


@attrs.frozen(kw_only=True)
class ReadOptions:
    """How a file is understood. `sniff` and `load_tokenizer` take these too."""

    overrides: Mapping[str, Any] | None = attrs.field(default=None, validator=_overrides)
    architecture: str | None = attrs.field(default=None, converter=check.lower_case, validator=_name)
    format: str | None = attrs.field(default=None, converter=check.lower_case, validator=_name)
    plugin: str | None = attrs.field(default=None, validator=_name)
    tokenizer: Any = None  # a `Tokenizer`, or anything that `load_tokenizer` takes
    mmap: bool = attrs.field(default=True, validator=check.flag)
    registry: Registry | None = attrs.field(default=None, validator=check.instance(Registry, "a Registry"))


@attrs.frozen(kw_only=True)
class LoadOptions(ReadOptions, DeviceOptions):
    context_length: int | None = attrs.field(default=None, validator=check.integer(1))
    batch_size: int = attrs.field(default=256, validator=check.integer(1, 1 << 16))
    threads: int | None = attrs.field(default=None, validator=check.integer(1, MOST_THREADS))
    cache_type: str | None = attrs.field(
        default=None, converter=check.lower_case, validator=check.one_of(CACHE_TYPES)
    )
    prefix_cache_bytes: int = attrs.field(default=1 << 28, validator=check.integer(0, 1 << 60))
    quantize: str | None = attrs.field(
        default=None, converter=check.lower_case, validator=check.one_of(RECIPES)
    )
    lora: Any = None  # checked where adapters are read
    mlock: bool = attrs.field(default=False, validator=check.flag)
    check_tensors: bool = attrs.field(default=False, validator=check.flag)
    progress: Progress | None = attrs.field(default=None, validator=check.expect(callable, "a function"))
    kernels: str | None = attrs.field(default=None, validator=_name)
