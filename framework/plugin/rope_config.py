"""GGUF's rope keys, from a config.json of any age."""

import math
from typing import Any

import numpy as np

from framework.errors import FormatError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.rope import (
    DIVISORS,
    LONG,
    POSITIVE,
    SHORT,
    plain_frequencies,
    unknown_scaling,
    yarn_magnitude,
)
from framework.plugin.transformer import refuse_unless
from framework.plugin.windows import FULL, SLIDING

_ORIGINAL = "original_max_position_embeddings"
_STILL = 1e30  # the divisor of a pair that does not turn


def huggingface_rope(
    config: Metadata,
    head_size: int,
    share: float | None = None,
    *,
    full_layers: bool = False,
    scales_scores: bool = False,
) -> dict[str, Any]:
    """`share` is the default part of a head that turns, for a model that can turn less than all of it.

    `full_layers` is for a model whose windowed layers have a rope of their own. `scales_scores` is for one
    that applies `yarn_score_scale`.
    """
    stated, by_type = _stated(config)
    rope = Metadata(_of_layers(config, stated, full_layers) if by_type else stated)
    kind = _kind(rope)
    base = config.number("rope_theta", config.number("rotary_emb_base", 10000))
    base = rope.number("rope_theta", base, least=1 + POSITIVE)
    n_rot = _turning_channels(config, rope, head_size, 1 if kind == "proportional" else share)
    keys = {"rope.freq_base": base, "rope.dimension_count": n_rot}
    longest = config.integer("max_position_embeddings", 2048)
    # As in transformers, the config's own value goes before that of a rope for all layers.
    trained = (config if _ORIGINAL in config and not by_type else rope).integer(_ORIGINAL, longest)
    match kind:
        case "default" | "mrope":  # a text's positions are the same on all of mrope's axes
            return keys
        case "linear":
            return {**keys, "rope.scaling.type": "linear", "rope.scaling.factor": rope.number("factor")}
        case "dynamic":
            # A key of our own: llama.cpp has none, and aborts on a type that it does not know.
            return {**keys, "rope.scaling.dynamic_factor": rope.number("factor", least=1)}
        case "yarn":
            return keys | _yarn_keys(rope, rope.number("factor", longest / trained), trained, scales_scores)
        case "longrope":
            return keys | _longrope_keys(rope, rope.number("factor", longest / trained), trained)
        case "llama3":
            return {**keys, DIVISORS: _llama3_divisors(rope, base, max(n_rot, 2), trained)}
        case "proportional":
            pairs = np.arange(max(min(head_size, 1 << 16) // 2, 1))
            divisors = np.where(pairs < n_rot // 2, rope.number("factor", 1, least=POSITIVE), _STILL)
            return {**keys, "rope.dimension_count": 2 * len(pairs), DIVISORS: Tensor.of_floats(divisors)}
        case other:
            raise unknown_scaling(other)


def huggingface_window_rope(config: Metadata, head_size: int, base: float | None = None) -> dict[str, Any]:
    """The keys of the windowed layers' rope. Its base defaults to `base`, or else to the other layers'."""
    stated, by_type = _stated(config)
    rope = Metadata((stated.get(SLIDING) or {}) if by_type else {})
    if _kind(rope) != "default":
        raise UnsupportedError(f"the rope scaling {_kind(rope)!r} is not implemented for windowed layers")
    base = base or Metadata(stated).number("rope_theta", config.number("rope_theta", 10000))
    return {
        "rope.freq_base_swa": rope.number("rope_theta", config.number("rope_local_base_freq", base)),
        "rope.dimension_count_swa": _turning_channels(config, rope, head_size, None),
    }


def huggingface_rope_parameters(config: Metadata) -> Metadata:
    """The object that describes the rope, for an architecture that keeps settings of its own there."""
    return Metadata(_stated(config)[0])


def _stated(config: Metadata) -> tuple[dict[str, Any], bool]:
    """The rope's parameters, and whether they are a set for each type of layer."""
    stated = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(stated, dict):
        raise FormatError("the rope's parameters in config.json are not an object")
    by_type = any(isinstance(value, dict) for value in stated.values())
    if by_type:
        # transformers adds its defaults for a single rope beside the sets.
        stated = {kind: value for kind, value in stated.items() if isinstance(value, dict)}
    return stated, by_type


def _of_layers(config: Metadata, by_type: dict[str, Any], full_layers: bool) -> dict[str, Any]:
    if full_layers:
        return dict(by_type.get(FULL, {}))
    used = set(config.texts("layer_types")) if "layer_types" in config else set()
    first, *others = [by_type[kind] for kind in by_type if kind in used] or by_type.values()
    if any(other != first for other in others):
        raise UnsupportedError("rope_parameters that differ between layers are not implemented")
    return dict(first)


def _kind(rope: Metadata) -> str:
    kind = rope.text("rope_type", rope.text("type", "default"))
    # LongRoPE's first checkpoints had other names for it.
    return "longrope" if kind == "su" or (kind == "yarn" and "long_factor" in rope) else kind


def _turning_channels(config: Metadata, rope: Metadata, head_size: int, share: float | None) -> int:
    n_rot = min(head_size, 1 << 16)
    if share is None:
        for place in config, rope:
            refuse_unless(place, {"partial_rotary_factor": 1})
        return n_rot
    share = config.number("partial_rotary_factor", config.number("rotary_pct", share))
    return int(n_rot * min(rope.number("partial_rotary_factor", share), 1))


def _llama3_divisors(rope: Metadata, base: float, n_rot: int, trained: int) -> Tensor:
    low, high = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
    turns = trained * plain_frequencies(base, n_rot) / (2 * math.pi)
    kept = np.clip((turns - low) / max(high - low, POSITIVE), 0, 1)
    return Tensor.of_floats(1 / (kept + (1 - kept) / rope.number("factor", least=POSITIVE)))


def _yarn_keys(rope: Metadata, factor: float, trained: int, scales_scores: bool) -> dict[str, Any]:
    usual = magnitude = yarn_magnitude(factor)
    over, under = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    if over and under:
        magnitude = yarn_magnitude(factor, over) / yarn_magnitude(factor, under)
    multiplier = 0.1 * under if scales_scores else 0
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": trained,
        "rope.scaling.attn_factor": rope.number("attention_factor", magnitude) / (1 if multiplier else usual),
        "rope.scaling.yarn_log_multiplier": multiplier or None,
        "rope.scaling.yarn_beta_fast": rope.number("beta_fast", 0) or None,
        "rope.scaling.yarn_beta_slow": rope.number("beta_slow", 0) or None,
        "rope.scaling.yarn_truncate": None if rope.flag("truncate", True) else False,
    }


def _longrope_keys(rope: Metadata, factor: float, trained: int) -> dict[str, Any]:
    refuse_unless(rope, {"long_mscale": None, "short_mscale": None})
    usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(trained, 2)))

    def divisors(key: str) -> Tensor:
        return Tensor.of_floats(np.minimum(rope.numbers(key, least=POSITIVE) or [1], _STILL))

    return {
        "rope.scaling.type": "longrope",
        "rope.scaling.original_context_length": trained,
        "rope.scaling.attn_factor": rope.number("attention_factor", usual),
        LONG: divisors("long_factor"),
        SHORT: divisors("short_factor"),
    }
