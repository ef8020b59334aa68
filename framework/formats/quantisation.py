"""Which type each tensor gets when a model is quantised."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np

from framework.errors import OptionError
from framework.formats.codecs import from_floats, require_finite
from framework.formats.file import Bytes
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType

_LARGEST_F16 = float(np.finfo(np.float16).max)

# The matrices that suffer most from rounding.
_VALUES_AND_DOWN = ("attn_v", "attn_qkv", "ffn_down")
_ALL_OUTPUTS = (*_VALUES_AND_DOWN, "attn_output")


def _first_eighth(block: int, n_layer: int) -> bool:
    return block < n_layer // 8


def _outer_and_every_third(block: int, n_layer: int) -> bool:
    return _first_eighth(block, n_layer) or block >= 7 * n_layer // 8 or (block - n_layer // 8) % 3 == 2


@attrs.frozen
class Recipe:
    """The `usual` type, but a `finer` one for these `layers` of the `blocks` chosen."""

    usual: TensorType
    finer: TensorType | None = None
    layers: tuple[str, ...] = _VALUES_AND_DOWN
    blocks: Callable[[int, int], bool] = lambda block, n_layer: True

    def type_of(self, name: str, n_layer: int) -> TensorType:
        match name.split("."):
            case ["blk", block, layer, _] if layer in self.layers and self.blocks(int(block), n_layer):
                return self.finer or self.usual
        return self.usual


_PLAIN = ["f32", "f16", "bf16", "q8_0", "q6_k", "q5_1", "q5_0", "q4_1", "q4_0"]
RECIPES = {name: Recipe(TensorType[name.upper()]) for name in _PLAIN} | {
    "q5_k_m": Recipe(TensorType.Q5_K, TensorType.Q6_K, blocks=_outer_and_every_third),
    "q5_k_s": Recipe(TensorType.Q5_K),
    "q4_k_m": Recipe(TensorType.Q4_K, TensorType.Q6_K, blocks=_outer_and_every_third),
    "q4_k_s": Recipe(TensorType.Q4_K, TensorType.Q5_K, blocks=_first_eighth),
    "iq4_nl": Recipe(TensorType.IQ4_NL, TensorType.Q5_K, blocks=_first_eighth),
    "iq4_xs": Recipe(TensorType.IQ4_XS, TensorType.Q5_K, blocks=_first_eighth),
    "q3_k_l": Recipe(TensorType.Q3_K, TensorType.Q5_K, _ALL_OUTPUTS),
    "q3_k_m": Recipe(TensorType.Q3_K, TensorType.Q4_K, _ALL_OUTPUTS),
    "q3_k_s": Recipe(TensorType.Q3_K),
    "q2_k": Recipe(TensorType.Q2_K, TensorType.Q3_K, _ALL_OUTPUTS),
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


def quantised(
    tensors: Mapping[str, Tensor], recipe_name: str, matrices: set[str], n_layer: int
) -> dict[str, Tensor]:
    """`tensors`, with the `matrices` among them in the recipe's types."""
    recipe = RECIPES[recipe_name]
    output = "output.weight" if "output.weight" in tensors else "token_embd.weight"
    result = dict(tensors)
    for name in matrices:
        tensor = tensors[name]
        if tensor.type == recipe.usual:
            continue  # a finer type cannot bring back what is lost
        kind = recipe.type_of(name, n_layer)
        if name == output:
            kind = max(kind, TensorType.Q6_K, key=_bits)
        choices = kind, _SMALL_BLOCKS.get(kind, TensorType.IQ4_NL), TensorType.F16
        result[name] = narrowed(
            tensor, next(each for each in choices if not tensor.width % each.block_values)
        )
    return result
