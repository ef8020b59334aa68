"""`NAME.scale` multiplies the matrix `NAME.weight`, or holds a factor for each matrix of a stack.

NVFP4's blocks have no room for that factor, so it stays apart wherever the runtime can apply it.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from framework.formats.codecs import from_floats
from framework.formats.file import Bytes
from framework.formats.quantisation import narrowed
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType

# For kernels that round activations or the cache to as few bits as the weights have. Ours keep more.
ACTIVATION_SCALES = (".input_scale", ".k_scale", ".v_scale")


def scale_name(weight: str) -> str:
    return weight.removesuffix(".weight") + ".scale"


def scaled_weights(tensors: Mapping[str, Tensor]) -> list[str]:
    """The names of those that have a scale."""
    return [
        name
        for name, weight in tensors.items()
        if name.endswith(".weight")
        and len(weight.shape) > 1
        and (scale := tensors.get(scale_name(name)))
        and scale.size == math.prod(weight.shape[2:])
    ]


def folded(tensors: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
    """`tensors`, where those of `names` that have a scale are multiplied by it: as F16, unless F32."""
    result = dict(tensors)
    for name in set(scaled_weights(tensors)).intersection(names):
        product = scaled(tensors[name], result.pop(scale_name(name)))
        result[name] = product if tensors[name].type == TensorType.F32 else narrowed(product, TensorType.F16)
    return result


def scaled(weight: Tensor, scale: Tensor) -> Tensor:
    """Each matrix times its factor, as F32."""

    def read(start: int, stop: int) -> Bytes:
        factors = scale.floats().ravel()[np.arange(start, stop) // weight.shape[1], None]
        with np.errstate(all="ignore"):
            return from_floats(TensorType.F32, weight.floats(start, stop) * factors)

    return Tensor(TensorType.F32, weight.shape, read)
