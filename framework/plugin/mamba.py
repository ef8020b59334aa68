"""Mamba 2's mixer: its settings, its tensors, and what checkpoints call them."""

import math
from typing import Any

import attrs
import numpy as np

from framework.errors import FormatError, UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Checkpoint
from framework.plugin.naming import Naming, without_ones
from framework.plugin.shapes import Shapes

# Keys of our own: llama.cpp never bounds a step.
_LEAST_STEP, _LARGEST_STEP = "ssm.least_time_step", "ssm.largest_time_step"
_UNBOUNDED = (math.inf, {"__float__": "Infinity"})  # as transformers 4 and 5 write it


@attrs.frozen(kw_only=True)
class Mamba2:
    width: int
    n_head: int
    head_size: int
    n_groups: int  # of heads that share B and C, and a norm
    state_size: int
    n_taps: int
    least_step: float  # 0 for no bound, here and below
    largest_step: float

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Mamba2":
        stated = checkpoint.settings
        inner, n_groups = stated.integer("ssm.inner_size"), stated.integer("ssm.group_count")
        n_head = stated.integer("ssm.time_step_rank")
        if inner % n_head or n_head % n_groups:
            raise VersionMismatchError(
                f"{inner} channels do not divide into {n_head} Mamba heads in {n_groups} groups"
            )
        if stated.flag("ssm.dt_b_c_rms", False) or stated.number("ssm.norm_epsilon", 0):
            raise UnsupportedError("ssm.dt_b_c_rms and ssm.norm_epsilon are not implemented")
        return cls(
            width=stated.integer("embedding_length"),
            n_head=n_head,
            head_size=inner // n_head,
            n_groups=n_groups,
            state_size=stated.integer("ssm.state_size"),
            n_taps=stated.integer("ssm.conv_kernel"),
            least_step=stated.number(_LEAST_STEP, 0),
            largest_step=stated.number(_LARGEST_STEP, 0),
        )

    @property
    def settings(self) -> dict[str, float]:
        """Those that the C++ block reads."""
        return {
            "mamba_heads": self.n_head,
            "mamba_head_size": self.head_size,
            "mamba_groups": self.n_groups,
            "mamba_state_size": self.state_size,
            "mamba_least_step": self.least_step,
            "mamba_largest_step": self.largest_step,
        }

    @property
    def shapes(self) -> Shapes:
        inner = self.n_head * self.head_size
        convolved = inner + 2 * self.n_groups * self.state_size
        layers = {
            "ssm_in": (self.width, inner + convolved + self.n_head),
            "ssm_conv1d": (self.n_taps, convolved),
            "ssm_out": (inner, self.width),
        }
        return Shapes.of_layers(layers) | Shapes(
            {
                "ssm_dt.bias": (self.n_head,),
                "ssm_a": (1, self.n_head),
                "ssm_d": (1, self.n_head),
                "ssm_norm.weight": (inner // self.n_groups, self.n_groups),
            }
        )


def huggingface_mamba(
    config: Metadata, *, n_head: int, inner_size: int, n_groups: int, state_size: int, n_taps: int
) -> dict[str, Any]:
    """GGUF's keys. Each family spells the sizes in its own way."""
    key = config.first_of("mamba_dt_limit", "time_step_limit")
    limits = config.get(key) or [0, math.inf]
    if not isinstance(limits, list) or len(limits) != 2:
        raise FormatError(f"the setting {key} must be a list of two numbers")
    least = Metadata({key: limits[0]}).number(key)
    largest = None if limits[1] in _UNBOUNDED else Metadata({key: limits[1]}).number(key, least=1e-30)
    return {
        "ssm.time_step_rank": n_head,
        "ssm.inner_size": inner_size,
        "ssm.group_count": n_groups,
        "ssm.state_size": state_size,
        "ssm.conv_kernel": n_taps,
        _LEAST_STEP: least or None,
        _LARGEST_STEP: largest,
    }


def _as_column(values: Tensor, _: Metadata) -> Tensor:
    return values.reshaped((1, values.size))


def _decay_rates(logarithms: Tensor, settings: Metadata) -> Tensor:
    return _as_column(logarithms.mapped(lambda values: -np.exp(values)), settings)


def _by_groups(weight: Tensor, settings: Metadata) -> Tensor:
    n_groups = settings.integer("ssm.group_count")
    return weight.reshaped((weight.size // n_groups, n_groups))


def mamba_naming(module: str) -> Naming:
    """The mixer in a block's `module`."""
    names = {
        "in_proj": "ssm_in",
        "conv1d": "ssm_conv1d",
        "dt_bias": "ssm_dt.bias",
        "A_log": "ssm_a",
        "D": "ssm_d",
        "norm": "ssm_norm",
        "out_proj": "ssm_out",
    }
    return Naming.in_blocks(
        {f"{module}.{theirs}": ours for theirs, ours in names.items()},
        transforms={
            "ssm_conv1d": without_ones,
            "ssm_a": _decay_rates,
            "ssm_d": _as_column,
            "ssm_norm": _by_groups,
        },
    )
