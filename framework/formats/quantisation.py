"""Which type each tensor gets when a model is quantised."""

import re
from collections.abc import Callable, Mapping, Set

import attrs
import numpy as np

from framework.errors import OptionError
from framework.formats.codecs import from_floats, require_finite
from framework.formats.file import Bytes
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.validation import is_number

_LARGEST_F16 = float(np.finfo(np.float16).max)

# Routers, convolutions' kernels and the like, which are F32 for their accuracy or for their operations.
_NOT_MATRICES = re.compile(r"_norm\.|ffn_gate_inp|ssm_conv1d|shortconv\.conv\.|position_embd|token_types")
# Small matrices that steer every layer.
_NEVER_ROUNDED = re.compile(r"altup|laurel|per_layer_model_proj")
_IN_BLOCK = re.compile(r"blk\.(\d{1,9})\.(.*)\.weight")
_VALUES = ("attn_v", "attn_qkv", "attn_qkv_gate", "attn_kv_b")
_TABLES = ("token_embd.weight", "per_layer_token_embd.weight")


def is_matrix(name: str, tensor: Tensor) -> bool:
    """Whether it may have another type than F32: a layer's matrix, or a stack of them such as its experts."""
    has_rows = len(tensor.shape) in (2, 3) and tensor.shape[1] > 1
    return has_rows and name.endswith("weight") and not _NOT_MATRICES.search(name)


# Given a matrix's place among its kind, and how many there are.
Places = Callable[[int, int], bool]


def _everywhere(place: int, count: int) -> bool:
    return True


def _first_eighth(place: int, count: int) -> bool:
    return place < count // 8


def _outer_and_every_third(place: int, count: int) -> bool:
    return _first_eighth(place, count) or place >= 7 * count // 8 or (place - count // 8) % 3 == 2


@attrs.frozen
class Recipe:
    """The `usual` type, and finer ones for the matrices that suffer most from rounding, as in llama.cpp."""

    usual: TensorType
    # For attention's values and the feed-forward's output: the first type that is for their place.
    values: Mapping[TensorType, Places] = attrs.Factory(dict)
    down: Mapping[TensorType, Places] = attrs.Factory(dict)
    shared_values: TensorType | None = None  # where each serves four queries or more, and so costs little
    output: TensorType | None = None  # attention's
    output_among_eight: TensorType | None = None  # the same, in a model of eight experts

    def at(self, finer: Mapping[TensorType, Places], place: int, count: int) -> TensorType:
        return next((kind for kind, is_for in finer.items() if is_for(place, count)), self.usual)


_Q3, _Q4, _Q5, _Q6 = TensorType.Q3_K, TensorType.Q4_K, TensorType.Q5_K, TensorType.Q6_K
_ABOUT_HALF = {_Q6: _outer_and_every_third}
_PLAIN = ["f32", "f16", "bf16", "q8_0", "q6_k", "q5_1", "q5_0", "q4_1", "q4_0"]
RECIPES = {name: Recipe(TensorType[name.upper()]) for name in _PLAIN} | {
    "q5_k_m": Recipe(_Q5, _ABOUT_HALF, _ABOUT_HALF),
    "q5_k_s": Recipe(_Q5),
    "q4_k_m": Recipe(_Q4, _ABOUT_HALF, _ABOUT_HALF, output_among_eight=_Q5),
    "q4_k_s": Recipe(_Q4, {_Q5: lambda place, _: place < 4}, {_Q5: _first_eighth}, output_among_eight=_Q5),
    "iq4_nl": Recipe(TensorType.IQ4_NL, down={_Q5: _first_eighth}, shared_values=_Q5, output_among_eight=_Q5),
    "iq4_xs": Recipe(TensorType.IQ4_XS, down={_Q5: _first_eighth}, shared_values=_Q5, output_among_eight=_Q5),
    "q3_k_l": Recipe(_Q3, {_Q5: _everywhere}, {_Q5: _everywhere}, output=_Q5),
    "q3_k_m": Recipe(
        _Q3,
        {_Q5: lambda place, _: place < 2, _Q4: _everywhere},
        {_Q5: lambda place, count: place < count // 16, _Q4: _everywhere},
        output=_Q4,
        output_among_eight=_Q5,
    ),
    "q3_k_s": Recipe(_Q3, output_among_eight=_Q5),
    "q2_k": Recipe(
        TensorType.Q2_K,
        {_Q3: _everywhere},
        {_Q3: _everywhere},
        shared_values=_Q4,
        output=_Q3,
        output_among_eight=_Q5,
    ),
}
RECIPES |= {name: RECIPES[f"{name}_m"] for name in ("q5_k", "q4_k", "q3_k")}

# For rows that are not a whole number of 256-value blocks: a type with small blocks that is no less precise.
_SMALL_BLOCKS = {
    TensorType.Q6_K: TensorType.Q8_0,
    TensorType.Q5_K: TensorType.Q5_1,
    TensorType.Q4_K: TensorType.Q5_0,
}


def _bits(kind: TensorType) -> float:
    return 8 * kind.block_bytes / kind.block_values


def narrowed(tensor: Tensor, kind: TensorType) -> Tensor:
    """`tensor.converted(kind)`, where a value that would become infinite is an error."""
    if kind in (tensor.type, TensorType.F32, TensorType.BF16):
        return tensor.converted(kind)

    def read(start: int, stop: int) -> Bytes:
        values = tensor.floats(start, stop)
        # Quantised blocks keep their scales and minima as F16.
        if not (largest := max(values.max(), -values.min())) <= _LARGEST_F16:
            require_finite(values)
            raise OptionError(f"it holds {largest:.3g}, which is too large for {kind}; use bf16 or f32")
        return from_floats(kind, values)

    return Tensor(kind, tensor.shape, read)


def _first_count(settings: Metadata, key: str, default: int) -> int:
    """Of the first block, if each has its own."""
    stated = settings.get(key)
    count = stated[0] if isinstance(stated, list) and stated else stated
    return int(count) if is_number(count) and 0 <= count < 2**31 else default


def _mix(recipe: Recipe, matrices: Set[str], n_layer: int, settings: Metadata) -> dict[str, TensorType]:
    """The matrices of the blocks that get another type than the usual one."""
    n_head, n_expert = (_first_count(settings, key, 0) for key in ("attention.head_count", "expert_count"))
    n_head_kv = _first_count(settings, "attention.head_count_kv", n_head)
    n_shared = n_head // n_head_kv if n_head_kv else 0
    layers = sorted(
        (int(found[1]), found[2], found[0]) for found in map(_IN_BLOCK.fullmatch, matrices) if found
    )

    mix: dict[str, TensorType] = {}
    values = [name for _, layer, name in layers if layer in _VALUES]
    for place, name in enumerate(values):
        kind = (n_shared >= 4 and recipe.shared_values) or recipe.at(recipe.values, place, len(values))
        is_70b = n_layer == 80 and n_shared > 1
        mix[name] = _Q5 if is_70b and kind in (_Q3, _Q4) else kind
    for place, (block, _, name) in enumerate(each for each in layers if "ffn_down" in each[1]):
        mix[name] = recipe.at(recipe.down, block if n_expert > 1 else place, n_layer)
    for _, layer, name in layers:
        if layer == "attn_output":
            mix[name] = (recipe.output_among_eight if n_expert == 8 else recipe.output) or recipe.usual
        elif n_expert == 8 and layer in (*_VALUES, "attn_k") and recipe.usual.block_values > 1:
            mix[name] = TensorType.Q8_0  # attention is a small part of such a model
    return mix


def quantised(
    tensors: Mapping[str, Tensor], recipe_name: str, matrices: Set[str], n_layer: int, settings: Metadata
) -> dict[str, Tensor]:
    """`tensors`, with the `matrices` among them in the recipe's types. `settings` are the architecture's."""
    recipe = RECIPES[recipe_name]
    mix = _mix(recipe, matrices, n_layer, settings)
    outputs = ("output.weight",) if "output.weight" in tensors else _TABLES
    mix |= dict.fromkeys(outputs, max(recipe.usual, TensorType.Q6_K, key=_bits))
    result = dict(tensors)
    for name in matrices:
        tensor, kind = tensors[name], mix.get(name, recipe.usual)
        # A finer type cannot bring back what is lost.
        if tensor.type == recipe.usual or (kind.block_values > 1 and _NEVER_ROUNDED.search(name)):
            continue
        choices = kind, _SMALL_BLOCKS.get(kind, TensorType.IQ4_NL), TensorType.F16
        result[name] = narrowed(
            tensor, next(each for each in choices if not tensor.width % each.block_values)
        )
    return result
