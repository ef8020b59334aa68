"""The gated delta net of the hybrids: its sizes, its tensors, and the layouts that they come in."""

from typing import Any

import attrs
import numpy as np

from framework import plugin


@attrs.frozen
class DeltaNet:
    n_key_heads: int
    n_value_heads: int
    key_size: int
    value_size: int
    n_taps: int

    @classmethod
    def of(cls, settings: plugin.Metadata) -> "DeltaNet":
        ssm = settings.under("ssm")
        n_key_heads, n_value_heads = ssm.integer("group_count"), ssm.integer("time_step_rank")
        value_size, left_over = divmod(ssm.integer("inner_size"), n_value_heads)
        if left_over or n_value_heads % n_key_heads:
            raise plugin.VersionMismatchError(
                f"{n_value_heads} value heads do not fit {n_key_heads} key heads and {ssm.prefix}inner_size"
            )
        return cls(
            n_key_heads, n_value_heads, ssm.integer("state_size"), value_size, ssm.integer("conv_kernel")
        )

    @property
    def keys(self) -> int:
        return self.n_key_heads * self.key_size

    @property
    def values(self) -> int:
        return self.n_value_heads * self.value_size

    @property
    def qkv(self) -> int:
        return 2 * self.keys + self.values

    @property
    def settings(self) -> dict[str, int]:
        return {f"delta_{name}": size for name, size in attrs.asdict(self).items()}

    def shapes(self, width: int, gates: dict[str, int]) -> plugin.Shapes:
        """`gates` are the layers that give alpha and beta, with their outputs for each value head."""
        layers: dict[str, plugin.Shape] = {
            "attn_qkv": (width, self.qkv),
            "attn_gate": (width, self.values),
            **{name: (width, count * self.n_value_heads) for name, count in gates.items()},
            "ssm_conv1d": (self.n_taps, self.qkv),
            "ssm_norm": (self.value_size,),
            "ssm_out": (self.values, width),
        }
        by_head = dict.fromkeys(("ssm_a", "ssm_dt.bias"), (self.n_value_heads,))
        return plugin.Shapes.of_layers(layers) | plugin.Shapes(by_head)


def huggingface_delta_net(config: plugin.Metadata) -> dict[str, Any]:
    n_value_heads = config.integer("linear_num_value_heads", 32)
    return {
        "ssm.conv_kernel": config.integer("linear_conv_kernel_dim", 4),
        "ssm.state_size": config.integer("linear_key_head_dim", 128),
        "ssm.group_count": config.integer("linear_num_key_heads", 16),
        "ssm.time_step_rank": n_value_heads,
        "ssm.inner_size": n_value_heads * config.integer("linear_value_head_dim", 128),
    }


def _tile_heads(settings: plugin.Metadata, count: int) -> plugin.Order:
    """From the value heads of each key head in turn, to the first of every key head, then the second."""
    net = DeltaNet.of(settings)
    return (
        plugin.row_grid(count, net.n_key_heads, net.n_value_heads // net.n_key_heads).swapaxes(0, 1).ravel()
    )


def _tile_values(settings: plugin.Metadata, count: int) -> plugin.Order:
    net = DeltaNet.of(settings)
    parts = plugin.split_by_sizes(count, {"queries and keys": 2 * net.keys, "values": net.values})
    return np.concatenate([parts["queries and keys"], parts["values"][_tile_heads(settings, net.values)]])


def _split_side_by_side(settings: plugin.Metadata, count: int) -> dict[str, plugin.Order]:
    net = DeltaNet.of(settings)
    return plugin.split_by_sizes(count, {"attn_qkv": net.qkv, "attn_gate": net.values})


def _split_by_key_heads(settings: plugin.Metadata, count: int) -> dict[str, plugin.Order]:
    net = DeltaNet.of(settings)
    values = net.values // net.n_key_heads
    sizes = {"queries": net.key_size, "keys": net.key_size, "values": values, "gates": values}
    *qkv, gates = plugin.split_by_sizes(count, sizes, net.n_key_heads).values()
    return {"attn_qkv": np.concatenate(qkv), "attn_gate": gates}


# Newer files of Qwen 3.5 fuse the first two; checkpoints and the first files of Qwen3-Next have the third.
FUSED = plugin.Naming(
    splits={
        "attn_qkv_gate": _split_side_by_side,
        "ssm_beta_alpha": plugin.split_evenly("ssm_beta", "ssm_alpha"),
        "ssm_in": _split_by_key_heads,
    }
)
_NAMES = {
    "in_proj_qkv": "attn_qkv",
    "in_proj_z": "attn_gate",
    "in_proj_qkvz": "ssm_in",
    "in_proj_a": "ssm_alpha",
    "in_proj_b": "ssm_beta",
    "in_proj_ba": "ssm_ba",
    "conv1d": "ssm_conv1d",
    "A_log": "ssm_a",
    "dt_bias": "ssm_dt.bias",
    "norm": "ssm_norm",
    "out_proj": "ssm_out",
}
NAMES = FUSED | plugin.Naming.in_blocks(
    {f"linear_attn.{theirs}": ours for theirs, ours in _NAMES.items()},
    transforms={"ssm_a": plugin.elementwise(lambda log: -np.exp(log)), "ssm_conv1d": plugin.without_ones},
)
# The order of the value heads in Qwen 3.5's GGUF files.
TILED = plugin.Naming(
    row_orders={
        **dict.fromkeys(("attn_qkv", "ssm_conv1d"), _tile_values),
        **dict.fromkeys(("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"), _tile_heads),
    },
    column_orders={"ssm_out": _tile_heads},
)
