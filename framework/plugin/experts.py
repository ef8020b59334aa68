"""Routed experts: their settings, their tensors, and what checkpoints call them."""

import enum
from typing import Any

import attrs

from framework.errors import UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Shape
from framework.plugin.architecture import Checkpoint
from framework.plugin.decoder import FEED_FORWARD_LAYERS
from framework.plugin.naming import Naming
from framework.plugin.orders import split_evenly
from framework.plugin.shapes import Shapes
from framework.plugin.transformer import Transformer

_PROJECTIONS = ("gate", "up", "down")

# Until April 2024 a GGUF file had a tensor for each expert.
SEPARATE_EXPERTS = Naming({f"blk.{{}}.ffn_{name}.{{}}": f"blk.{{}}.ffn_{name}_exps" for name in _PROJECTIONS})


class Scoring(enum.IntEnum):
    """How a router's logits become weights. The values are those of GGUF's `expert_gating_func`."""

    SOFTMAX = 1
    SIGMOID = 2
    SOFTMAX_OF_CHOSEN = 3


@attrs.frozen(kw_only=True)
class Experts:
    count: int
    used: int  # by each token
    scoring: Scoring
    normalise: bool  # the chosen experts' weights are scaled to a sum of 1
    scale: float
    groups: int
    groups_used: int
    checkpoint: Checkpoint = attrs.field(repr=False, eq=False)

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, scoring: Scoring = Scoring.SOFTMAX, normalise: bool = False
    ) -> "Experts":
        """`scoring` and `normalise` are the architecture's, for files that do not state them."""
        stated = checkpoint.settings
        count = stated.integer("expert_count")
        groups = stated.integer("expert_group_count", 1, least=0, most=count) or 1
        groups_used = stated.integer("expert_group_used_count", groups, least=0, most=groups) or groups
        if count % groups:
            raise VersionMismatchError(f"{count} experts do not divide into {groups} groups")
        function = stated.integer("expert_gating_func", 0, least=0) or scoring
        if function > max(Scoring):
            raise UnsupportedError(f"{stated.prefix}expert_gating_func = {function} is not implemented")
        return cls(
            count=count,
            used=stated.integer("expert_used_count", most=count // groups * groups_used),
            scoring=Scoring(function),
            normalise=stated.flag("expert_weights_norm", normalise),
            scale=stated.number("expert_weights_scale", 1) or 1,
            groups=groups,
            groups_used=groups_used,
            checkpoint=checkpoint,
        )

    @classmethod
    def if_any(
        cls, checkpoint: Checkpoint, scoring: Scoring = Scoring.SOFTMAX, normalise: bool = False
    ) -> "Experts | None":
        """For an architecture that also has dense models."""
        has_experts = checkpoint.settings.integer("expert_count", 0, least=0) > 0
        return cls.of(checkpoint, scoring, normalise) if has_experts else None

    @property
    def settings(self) -> dict[str, float]:
        """Those that the C++ block reads."""
        return {
            "experts_used": self.used,
            "expert_scoring": self.scoring,
            "expert_normalise": self.normalise,
            "expert_scale": self.scale,
            "expert_groups": self.groups,
            "expert_groups_used": self.groups_used,
        }

    def shapes(self, layer: int, gated: bool = True) -> Shapes:
        """That block's router and experts, fused or not, and its shared expert if the model has one."""
        stated, tensors = self.checkpoint.settings, self.checkpoint.tensors
        width, block = stated.integer("embedding_length"), f"blk.{layer}"
        inputs = _PROJECTIONS[:2] if gated else ["up"]
        # Some converters left the widths out.
        n_ff = stated.integer("expert_feed_forward_length", 0, least=0)
        n_ff = n_ff or self.checkpoint.shape(f"{block}.ffn_down_exps.weight")[0]
        n_shared = stated.integer("expert_shared_feed_forward_length", 0, least=0)
        n_shared = n_shared or n_ff * stated.integer("expert_shared_count", 0, least=0)
        if not n_shared and (down := tensors.get(f"{block}.ffn_down_shexp.weight")):
            n_shared = down.width

        layers: dict[str, Shape] = {"ffn_gate_inp": (width, self.count)}
        if gated and f"{block}.ffn_gate_up_exps.weight" in tensors:
            layers["ffn_gate_up_exps"] = (width, 2 * n_ff, self.count)
        else:
            layers |= {f"ffn_{name}_exps": (width, n_ff, self.count) for name in inputs}
        layers["ffn_down_exps"] = (n_ff, width, self.count)
        optional: dict[str, Shape] = {"exp_probs_b.bias": (self.count,)}
        if n_shared:
            layers |= {f"ffn_{name}_shexp": (width, n_shared) for name in inputs}
            layers["ffn_down_shexp"] = (n_shared, width)
            optional["ffn_gate_inp_shexp.weight"] = (width,)
        return Shapes.of_layers(layers) | Shapes(optional=optional)

    def or_dense(self, model: Transformer, layer: int) -> Shapes:
        """For `dense_or_experts`: `shapes`, or an ordinary feed-forward in a block that has one."""
        is_dense = f"blk.{layer}.ffn_down.weight" in self.checkpoint.tensors
        return model.block(layer).shapes(FEED_FORWARD_LAYERS) if is_dense else self.shapes(layer)


def huggingface_experts(config: Metadata) -> dict[str, Any]:
    """GGUF's keys for the experts, from whichever of their spellings config.json has."""

    def count(*keys: str) -> int | None:
        return config.integer(config.first_of(*keys), 0, least=0) or None

    scoring = config.text("scoring_func", "")
    if scoring not in ("", "softmax", "sigmoid"):
        raise UnsupportedError(f"scoring_func = {scoring!r} is not implemented")
    return {
        "expert_count": count("num_local_experts", "num_experts", "n_routed_experts"),
        "expert_used_count": count("num_experts_per_tok", "experts_per_token", "top_k_experts"),
        "expert_feed_forward_length": count("moe_intermediate_size", "expert_intermediate_size"),
        "expert_shared_count": count("n_shared_experts"),
        "expert_shared_feed_forward_length": count(
            "shared_expert_intermediate_size",
            "shared_intermediate_size",
            "moe_shared_expert_intermediate_size",
        ),
        "expert_group_count": count("n_group"),
        "expert_group_used_count": count("topk_group"),
        "expert_gating_func": int(Scoring[scoring.upper()]) if scoring else None,
        "expert_weights_norm": config.flag("norm_topk_prob") if "norm_topk_prob" in config else None,
        "expert_weights_scale": config.number("routed_scaling_factor", 0) or None,
        "leading_dense_block_count": count("first_k_dense_replace", "num_dense_layers"),
    }


def expert_naming(
    module: str = "mlp", projections: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
) -> Naming:
    """The experts in a block's `module`, one by one or stacked. `projections` are gate, up and down."""
    names = {
        "gate": "ffn_gate_inp",
        "gate.e_score_correction_bias": "exp_probs_b.bias",
        "experts.gate_up_proj": "ffn_gate_up_exps.weight",
        "shared_expert_gate": "ffn_gate_inp_shexp",
    }
    for theirs, ours in zip(projections, _PROJECTIONS, strict=True):
        names[f"experts.{{}}.{theirs}"] = f"ffn_{ours}_exps"
        names[f"experts.{ours}_proj"] = f"ffn_{ours}_exps.weight"
        names[f"shared_expert.{theirs}"] = names[f"shared_experts.{theirs}"] = f"ffn_{ours}_shexp"
    return Naming.in_blocks(
        {f"{module}.{theirs}".lstrip("."): ours for theirs, ours in names.items()},
        # llama.cpp takes the fused form for only some architectures.
        splits={"ffn_gate_up_exps": split_evenly("ffn_gate_exps", "ffn_up_exps")},
    )
