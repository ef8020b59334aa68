"""The options of `framework.load`."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from framework import validation as check
from framework.loading.options import SniffOptions
from framework.plugin.architecture import Blueprint
from framework.progress import Progress
from framework.runtime.devices.options import DeviceOptions

CACHE_TYPES = ("f16", "f32", "q8_0")
MOST_THREADS = 512


@attrs.frozen(kw_only=True)
class LoadOptions(SniffOptions, DeviceOptions):
    context_length: int | None = attrs.field(default=None, validator=check.integer(1))
    batch_size: int | None = attrs.field(default=None, validator=check.integer(1, 1 << 16))
    threads: int | None = attrs.field(default=None, validator=check.integer(1, MOST_THREADS))
    cache_type: str | None = attrs.field(
        default=None, converter=check.lower_case, validator=check.one_of(CACHE_TYPES)
    )
    cache_bytes: int | None = attrs.field(default=None, validator=check.integer(1, 1 << 60))
    prefix_cache_bytes: int | None = attrs.field(default=None, validator=check.integer(0, 1 << 60))
    lora: Any = None  # checked where adapters are read
    generation_defaults: Mapping[str, Any] | None = attrs.field(
        default=None, validator=check.instance(Mapping, "a mapping of generate's options")
    )
    # What `draft="auto"` guesses with: "auto", "lookup", None, or where a smaller model or a predictor is.
    draft: Any = attrs.field(default="auto")
    mlock: bool = attrs.field(default=False, validator=check.flag)
    check_tensors: bool = attrs.field(default=False, validator=check.flag)
    progress: Progress | None = attrs.field(default=None, validator=check.expect(callable, "a function"))
    kernels: str | None = attrs.field(default=None, validator=check.instance(str, "a name"))

    def batch_size_for(self, blueprint: Blueprint, is_encoder: bool) -> int:
        """By default, enough tokens for each expert to get a few dozen, which repay decoding its weights."""
        if self.batch_size:
            return self.batch_size
        if is_encoder:  # its layers are small, and nobody waits for a next token
            return 1024
        used = blueprint.settings.get("experts_used")
        counts = [shape[-1] for name, shape in blueprint.required.items() if name.endswith("_exps.weight")]
        sparsity = max(counts) / used if counts and used and not isinstance(used, Sequence) else 1
        return 256 if sparsity <= 8 else 512 if sparsity <= 32 else 1024
