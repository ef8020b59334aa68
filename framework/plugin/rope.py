"""Rotary positions. Every kind of scaling comes down to a frequency for each pair, and a magnitude."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError, UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Shape
from framework.plugin.architecture import Checkpoint
from framework.plugin.transformer import refuse_unless

# Tensors that divide the frequencies. LongRoPE has one for contexts past the original, and one for the rest.
DIVISORS, LONG, SHORT = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"
POSITIVE = 1e-6

Doubles = NDArray[np.float64]


def unknown_scaling(name: str) -> UnsupportedError:
    return UnsupportedError(f"the rope scaling {name!r} is not implemented for this architecture")


def plain_frequencies(base: float, n_rot: int) -> Doubles:
    return np.power(base, -np.arange(0, n_rot, 2) / n_rot)


def yarn_magnitude(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def rope_settings(
    checkpoint: Checkpoint, head_size: int, *, longrope: bool = False, scales_scores: bool = False
) -> dict[str, Any]:
    """The blueprint settings that the C++ `rope()` block reads.

    `longrope` applies LongRoPE's factors. `scales_scores` is for a model that applies `yarn_score_scale`.
    """
    rope = checkpoint.settings.under("rope")
    scaling = rope.under("scaling")
    n_rot = _turning_channels(rope, "dimension_count", head_size)
    base = rope.number("freq_base", 10000, least=1 + POSITIVE)
    frequencies = plain_frequencies(base * _dynamic_growth(checkpoint, n_rot), n_rot)
    magnitude, factor = scaling.number("attn_factor", 1), _factor(rope)
    match scaling.text("type", "linear"):
        case "none":
            pass
        case "linear":
            frequencies /= factor
        case "longrope" if longrope and LONG in checkpoint.tensors:
            frequencies /= factor
        case "yarn":
            refuse_unless(scaling, {"yarn_ext_factor": 1})
            frequencies *= 1 + _yarn_blend(scaling, base, n_rot, original_context(checkpoint)) * (
                1 / factor - 1
            )
            magnitude *= _stated_yarn_magnitude(scaling, factor, scales_scores)
        case other:
            raise unknown_scaling(other)
    if DIVISORS in checkpoint.tensors:
        frequencies /= _divisors(checkpoint, DIVISORS, n_rot)
    elif longrope and checkpoint.tensors.keys() & {LONG, SHORT}:
        long, short = (_divisors(checkpoint, name, n_rot) for name in (LONG, SHORT))
        frequencies /= long if checkpoint.context_in_use > original_context(checkpoint) else short
    return {"rope_frequencies": frequencies.tolist(), "rope_magnitude": magnitude}


def window_rope_settings(checkpoint: Checkpoint, head_size: int, base: float | None = None) -> dict[str, Any]:
    """The unscaled rope of the windowed layers, for `rope(graph, pairing, "window_")`.

    `base` is for files that state none; without it, the windowed layers have the others' base.
    """
    rope = checkpoint.settings.under("rope")
    n_rot = _turning_channels(rope, rope.first_of("dimension_count_swa", "dimension_count"), head_size)
    key = "freq_base_swa" if base else rope.first_of("freq_base_swa", "freq_base")
    frequencies = plain_frequencies(rope.number(key, base or 10000, least=1 + POSITIVE), n_rot)
    return {"window_rope_frequencies": frequencies.tolist(), "window_rope_magnitude": 1}


def rope_shapes(checkpoint: Checkpoint) -> dict[str, Shape]:
    """The tensors that `rope_settings` checks and uses with `longrope`, for a blueprint's `optional`."""
    used = [DIVISORS] if DIVISORS in checkpoint.tensors else [LONG, SHORT]
    return {name: checkpoint.shape(name) for name in used if name in checkpoint.tensors}


def original_context(checkpoint: Checkpoint) -> int:
    """The context that the model was trained for before its rope was scaled."""
    stated = checkpoint.settings
    return stated.integer(stated.first_of("rope.scaling.original_context_length", "context_length"))


def yarn_score_scale(checkpoint: Checkpoint) -> float:
    """What multiplies attention's scores, in a model whose YaRN scales whole heads rather than its rope."""
    rope = checkpoint.settings.under("rope")
    # Such files state a tenth of the strength.
    magnitude = yarn_magnitude(_factor(rope), 10 * rope.number("scaling.yarn_log_multiplier", 0))
    return magnitude * magnitude


def _turning_channels(rope: Metadata, key: str, head_size: int) -> int:
    n_rot = rope.integer(key, head_size, least=0, most=head_size)
    if n_rot % 2:
        raise VersionMismatchError(f"a rope cannot turn an odd number of channels ({n_rot})")
    return n_rot


def _factor(rope: Metadata) -> float:
    # Some writers use 0 for "not scaled".
    return rope.number("scaling.factor", rope.number("scale_linear", 1)) or 1


def _dynamic_growth(checkpoint: Checkpoint, n_rot: int) -> float:
    """Dynamic NTK raises the base with the length. One length serves throughout, so that caches hold."""
    factor = checkpoint.settings.number("rope.scaling.dynamic_factor", 0)
    if not factor or n_rot <= 2:
        return 1
    excess = max(checkpoint.context_in_use / checkpoint.settings.integer("context_length") - 1, 0)
    if excess and checkpoint.is_encoder:
        raise UnsupportedError(
            "this encoder's rope changes with each text's length past the trained context, which is not "
            f"implemented; use a context_length of {checkpoint.settings.integer('context_length')} or less"
        )
    return math.pow(min(1 + factor * excess, 1e30), n_rot / (n_rot - 2))


def _yarn_blend(scaling: Metadata, base: float, n_rot: int, trained: int) -> Doubles:
    """0 for the fast pairs, which YaRN leaves alone, rising to 1 for the slow ones, which it stretches."""

    def pair_with(key: str, default: float) -> float:
        turns = min(scaling.number(key, default, least=POSITIVE), 1e30)
        return n_rot * math.log(trained / (2 * math.pi * turns)) / (2 * math.log(base))

    first, last = pair_with("yarn_beta_fast", 32), pair_with("yarn_beta_slow", 1)
    if scaling.flag("yarn_truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, n_rot - 1)
    return np.clip((np.arange(n_rot // 2) - first) / max(last - first, 0.001), 0, 1)


def _stated_yarn_magnitude(scaling: Metadata, factor: float, scales_scores: bool) -> float:
    # llama.cpp's converter writes either of a config's keys here. `attention_factor`, which is above 1, is
    # the magnitude itself. `attn_factor`, which is not, changes nothing in transformers or in llama.cpp.
    if (stated := scaling.number("yarn_attn_factor", 1)) > 1:
        return stated
    strength = scaling.number("yarn_log_multiplier", 0)
    return 1 if strength and scales_scores else yarn_magnitude(factor) / yarn_magnitude(factor, strength)


def _divisors(checkpoint: Checkpoint, name: str, n_rot: int) -> NDArray[np.float32]:
    if checkpoint.shape(name) != (n_rot // 2,):
        raise VersionMismatchError(f"{name} is {list(checkpoint.shape(name))}, expected [{n_rot // 2}]")
    divisors: NDArray[np.float32] = checkpoint.tensors[name].floats()[0]
    if not (divisors > 0).all():
        raise FormatError(f"{name} must be positive: the file is damaged")
    return divisors
