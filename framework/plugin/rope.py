"""Rotary positions. Every kind of scaling comes down to a frequency for each pair, and a magnitude."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError, UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Checkpoint
from framework.plugin.transformer import refuse_unless

_DIVISORS = "rope_freqs.weight"
_POSITIVE = 1e-6


def _unknown_scaling(name: str) -> UnsupportedError:
    return UnsupportedError(f"the rope scaling {name!r} is not implemented; linear, yarn and llama3 are")


def _frequencies(base: float, n_rot: int) -> NDArray[np.float64]:
    return np.power(base, -np.arange(0, n_rot, 2) / n_rot)


def _yarn_magnitude(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def _yarn_blend(scaling: Metadata, base: float, n_rot: int, trained: int) -> NDArray[np.float64]:
    """0 for the fast pairs, which YaRN leaves alone, rising to 1 for the slow ones, which it stretches."""

    def pair_with(turns: float) -> float:
        return n_rot * math.log(trained / (2 * math.pi * turns)) / (2 * math.log(base))

    first = max(math.floor(pair_with(scaling.number("yarn_beta_fast", 32, least=_POSITIVE))), 0)
    last = min(math.ceil(pair_with(scaling.number("yarn_beta_slow", 1, least=_POSITIVE))), n_rot - 1)
    return np.clip((np.arange(n_rot // 2) - first) / max(last - first, 0.001), 0, 1)


def rope_settings(checkpoint: Checkpoint, head_size: int) -> dict[str, Any]:
    """The blueprint settings that the C++ `rope()` block reads."""
    rope = checkpoint.settings.under("rope")
    scaling = rope.under("scaling")
    n_rot = rope.integer("dimension_count", head_size, least=0, most=head_size)
    if n_rot % 2:
        raise VersionMismatchError(f"a rope cannot turn an odd number of channels ({n_rot})")
    base = rope.number("freq_base", 10000, least=1 + _POSITIVE)
    frequencies = _frequencies(base, n_rot)
    magnitude = scaling.number("attn_factor", 1)
    # Some writers use 0 for "not scaled".
    factor = scaling.number("factor", rope.number("scale_linear", 1)) or 1
    match scaling.text("type", "linear"):
        case "none":
            pass
        case "linear":
            frequencies /= factor
        case "yarn":
            refuse_unless(scaling, {"yarn_log_multiplier": 0, "yarn_ext_factor": 1, "yarn_attn_factor": 1})
            trained = scaling.integer(
                "original_context_length", checkpoint.settings.integer("context_length")
            )
            frequencies *= 1 + _yarn_blend(scaling, base, n_rot, trained) * (1 / factor - 1)
            magnitude *= _yarn_magnitude(factor)
        case other:
            raise _unknown_scaling(other)
    if _DIVISORS in checkpoint.tensors:
        if checkpoint.shape(_DIVISORS) != (n_rot // 2,):
            raise VersionMismatchError(
                f"{_DIVISORS} is {list(checkpoint.shape(_DIVISORS))}, expected [{n_rot // 2}]"
            )
        divisors = checkpoint.tensors[_DIVISORS].floats()[0]
        if not (divisors > 0).all():
            raise FormatError(f"{_DIVISORS} must be positive: the file is damaged")
        frequencies /= divisors
    return {"rope_frequencies": frequencies.tolist(), "rope_magnitude": magnitude}


def _llama3_divisors(rope: Metadata, base: float, n_rot: int, trained: int) -> Tensor:
    low, high = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
    turns = trained * _frequencies(base, n_rot) / (2 * math.pi)
    kept = np.clip((turns - low) / max(high - low, _POSITIVE), 0, 1)
    return Tensor.of_floats(1 / (kept + (1 - kept) / rope.number("factor", least=_POSITIVE)))


def _yarn_keys(rope: Metadata, factor: float, trained: int) -> dict[str, Any]:
    refuse_unless(rope, {"truncate": True})
    usual = magnitude = _yarn_magnitude(factor)
    if (over := rope.number("mscale", 0)) and (under := rope.number("mscale_all_dim", 0)):
        magnitude = _yarn_magnitude(factor, over) / _yarn_magnitude(factor, under)
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": trained,
        "rope.scaling.attn_factor": rope.number("attention_factor", magnitude) / usual,
        "rope.scaling.yarn_beta_fast": rope.number("beta_fast", 0) or None,
        "rope.scaling.yarn_beta_slow": rope.number("beta_slow", 0) or None,
    }


def huggingface_rope(config: Metadata, head_size: int, share: float | None = None) -> dict[str, Any]:
    """GGUF's rope keys from a config.json of any age.

    `share` is the default part of a head that turns, for an architecture that can turn less than all of it.
    """
    stated = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(stated, dict):
        raise FormatError("the rope's parameters in config.json are not an object")
    rope = Metadata(stated)
    base = config.number("rope_theta", config.number("rotary_emb_base", 10000))
    base = rope.number("rope_theta", base, least=1 + _POSITIVE)
    n_rot = min(head_size, 1 << 16)
    if share is None:
        for place in config, rope:
            refuse_unless(place, {"partial_rotary_factor": 1})
    else:
        share = config.number("partial_rotary_factor", config.number("rotary_pct", share))
        n_rot = int(n_rot * min(rope.number("partial_rotary_factor", share), 1))
    keys = {"rope.freq_base": base, "rope.dimension_count": n_rot}
    longest = config.integer("max_position_embeddings", 2048)
    trained = rope.integer("original_max_position_embeddings", longest)
    match rope.text("rope_type", rope.text("type", "default")):
        case "default":
            return keys
        case "linear":
            return {**keys, "rope.scaling.type": "linear", "rope.scaling.factor": rope.number("factor")}
        case "yarn":
            return keys | _yarn_keys(rope, rope.number("factor", longest / trained), trained)
        case "llama3":
            return {**keys, _DIVISORS: _llama3_divisors(rope, base, max(n_rot, 2), trained)}
        case other:
            raise _unknown_scaling(other)
