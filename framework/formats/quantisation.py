"""Which type each tensor gets when a model is quantised."""

from collections.abc import Mapping

from framework.formats.tensor import Tensor
from framework.formats.types import TensorType

# A recipe's usual type, and its type for the matrices that suffer most from rounding.
_PLAIN = ["f32", "f16", "bf16", "q8_0", "q6_k", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "iq4_xs"]
RECIPES = {name: (TensorType[name.upper()],) * 2 for name in _PLAIN} | {
    "q5_k_m": (TensorType.Q5_K, TensorType.Q6_K),
    "q5_k_s": (TensorType.Q5_K, TensorType.Q5_K),
    "q5_k": (TensorType.Q5_K, TensorType.Q6_K),
    "q4_k_m": (TensorType.Q4_K, TensorType.Q6_K),
    "q4_k_s": (TensorType.Q4_K, TensorType.Q4_K),
    "q4_k": (TensorType.Q4_K, TensorType.Q6_K),
    "q3_k_m": (TensorType.Q3_K, TensorType.Q4_K),
    "q3_k_s": (TensorType.Q3_K, TensorType.Q3_K),
    "q3_k": (TensorType.Q3_K, TensorType.Q4_K),
    "q2_k": (TensorType.Q2_K, TensorType.Q3_K),
}

# For rows that are not a whole number of 256-value blocks: a type with small blocks that is no less precise.
_SMALL_BLOCKS = {
    TensorType.Q6_K: TensorType.Q8_0,
    TensorType.Q5_K: TensorType.Q5_1,
    TensorType.Q4_K: TensorType.Q5_0,
}


def _bits(kind: TensorType) -> float:
    return 8 * kind.block_bytes / kind.block_values


def _is_sensitive(name: str, n_layer: int) -> bool:
    """Values and the feed-forward's output, in the outer layers and every third one between them."""
    match name.split("."):
        case ["blk", number, "attn_v" | "attn_qkv" | "ffn_down", _]:
            layer, edge = int(number), n_layer // 8
            return layer < edge or layer >= 7 * n_layer // 8 or (layer - edge) % 3 == 2
    return False


def quantised(
    tensors: Mapping[str, Tensor], recipe: str, matrices: set[str], n_layer: int
) -> dict[str, Tensor]:
    """`tensors`, with the `matrices` among them in the recipe's types."""
    usual, sensitive = RECIPES[recipe]
    output = "output.weight" if "output.weight" in tensors else "token_embd.weight"
    result = dict(tensors)
    for name in matrices:
        kind = sensitive if _is_sensitive(name, n_layer) else usual
        if name == output:
            kind = max(kind, TensorType.Q6_K, key=_bits)
        if tensors[name].width % kind.block_values:
            kind = _SMALL_BLOCKS.get(kind, TensorType.IQ4_NL)
        if tensors[name].width % kind.block_values == 0:
            result[name] = tensors[name].converted(kind)
    return result
