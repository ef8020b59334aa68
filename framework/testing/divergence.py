"""Finds where a model first departs from a reference."""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from framework.api.model import Model
from framework.errors import OptionError
from framework.formats.codecs import Floats
from framework.testing.checkpoints import reference_logits, reference_states

_LOGITS, _STATES = "logits", "final states"


def relative_error(found: Floats, expected: Floats) -> float:
    """The L2 norm of the difference, as a share of `expected`'s."""
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def final_states(encoder: Model, ids: Sequence[int], segments: Sequence[int] | None = None) -> Floats:
    arrays = (np.array(each, np.int32) for each in (ids, segments or [0] * len(ids), [len(ids)]))
    tokens, in_segments, lengths = arrays
    return encoder.runner.engine.encode(tokens, in_segments, lengths)


@attrs.frozen
class Divergence:
    name: str  # the first norm whose input is wrong, such as "blk.3.ffn_norm", "logits" or "final states"
    after: str | None  # the last one whose input is right
    error: float

    def __str__(self) -> str:
        subject = (
            f"the {self.name} are" if self.name in (_LOGITS, _STATES) else f"the input of {self.name} is"
        )
        start = f"between the input of {self.after} and there" if self.after else "before it"
        return f"{subject} off by {self.error:.2g} (relative L2): the fault lies {start}"


def first_divergence(
    model: Model, reference: Any, ids: Sequence[int], tolerance: float = 1e-3
) -> Divergence | None:
    """Compares the input of every norm, which is the output of the layer before it, and then the logits.

    `reference` is a transformers model, or a mapping from some of those names to [n_tokens, width] arrays.
    """
    found = model.runner.engine.trace(ids)
    if model.info.is_encoder:
        found[_STATES] = final_states(model, ids)
    else:
        found[_LOGITS] = model.logits(ids, all_positions=True)
    expected = reference if isinstance(reference, Mapping) else _recorded(model, reference, ids)
    compared = [name for name in found if name in expected]
    if not compared:
        raise OptionError(f"the reference has none of this model's names: {', '.join(found)}")
    for after, name in zip([None, *compared], compared, strict=False):
        wanted = np.asarray(expected[name], np.float32)
        error = relative_error(found[name], wanted) if found[name].shape == wanted.shape else math.inf
        if not error <= tolerance:
            return Divergence(name, after, error)
    return None


def _recorded(model: Model, reference: Any, ids: Sequence[int]) -> dict[str, Floats]:
    """The inputs of the reference's modules that take the residual stream, by the plugin's names for them."""
    inputs: dict[str, Floats] = {}

    def record(name: str, _module: Any, arguments: tuple[Any, ...]) -> None:
        if arguments and getattr(arguments[0], "shape", None) == (1, len(ids), model.info.width):
            inputs[name] = arguments[0][0].float().numpy().copy()

    offered = model.runner.registry.plugins()[model.info.plugin]
    namings = [translation.naming for each in offered for translation in each.huggingface]
    with contextlib.ExitStack() as hooks:
        for theirs, module in reference.named_modules():
            for ours in {naming.rename(f"{theirs}.weight").removesuffix(".weight") for naming in namings}:
                hooks.enter_context(module.register_forward_pre_hook(functools.partial(record, ours)))
        last, compute = (_STATES, reference_states) if model.info.is_encoder else (_LOGITS, reference_logits)
        inputs[last] = compute(reference, ids)
    return inputs
