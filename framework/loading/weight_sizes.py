"""The memory that a model's weights will take, and which models get a 4-bit copy to guess with."""

from collections.abc import Collection, Iterable, Mapping

from framework.formats.quantisation import quantised
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.plugin.architecture import EMBEDDINGS, OUTPUT, Blueprint, Checkpoint

COPY_TYPE = TensorType.Q4_0
_UNROUNDED = (TensorType.F32, TensorType.F16, TensorType.BF16)
_LEAST_BYTES = 128 << 20  # below this, a pass is not bound by memory
_LEAST_SHARE = 0.6  # of the model's bytes that the copy must stand for


def is_roundable(kind: TensorType, width: int) -> bool:
    return kind in _UNROUNDED and not width % COPY_TYPE.block_values


def copy_cost(matrices: Mapping[str, Tensor], rounded: Collection[str]) -> float | None:
    """Of a pass of a copy that rounds these, in passes of the model. None if such a copy does not pay."""
    replaced = [matrices[name] for name in rounded]
    n_replaced = sum(each.nbytes for each in replaced)
    whole = sum(each.nbytes for name, each in matrices.items() if name in rounded or name.startswith("blk."))
    if not replaced or n_replaced < max(_LEAST_BYTES, _LEAST_SHARE * whole):
        return None
    return 1 - (n_replaced - _once_rounded(replaced)) / whole


def weight_sizes(checkpoint: Checkpoint, blueprint: Blueprint, recipe: str | None) -> tuple[int, int]:
    """The bytes of the weights in the recipe's types, and of their copy. Only an engine knows for sure."""
    tensors, names = checkpoint.tensors, blueprint.matrices(checkpoint.tensors)
    if recipe:
        tensors = quantised(tensors, recipe, names, blueprint.n_layer, checkpoint.settings)
    matrices = {name: tensors[name] for name in names}
    output = OUTPUT if OUTPUT in tensors else EMBEDDINGS
    rounded = {
        name: each
        for name, each in matrices.items()
        if (name == output or "_embd." not in name) and is_roundable(each.type, each.width)
    }
    has_copy = copy_cost(matrices, rounded) is not None
    return sum(each.nbytes for each in tensors.values()), _once_rounded(rounded.values()) if has_copy else 0


def _once_rounded(matrices: Iterable[Tensor]) -> int:
    return sum(each.n_rows * COPY_TYPE.row_bytes(each.width) for each in matrices)
