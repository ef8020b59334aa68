"""Brings the per-channel weights of every source to the one layout that the model and llama.cpp read."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from framework.plugin import Checkpoint, Shape, Tensor, TensorType, VersionMismatchError

Tensors = dict[str, Tensor]


def computed(shape: Shape, sources: Sequence[Tensor], function: Callable[[Any], Any] = np.asarray) -> Tensor:
    """An F32 tensor: `function` of the values of `sources`, end to end. They are read only when it is."""
    if sum(source.size for source in sources) != math.prod(shape):
        raise VersionMismatchError(f"weights of shape {list(sources[0].shape)} cannot make {list(shape)}")

    def read(start: int, stop: int) -> NDArray[np.uint8]:
        with np.errstate(all="ignore"):
            values = function(np.concatenate([source.floats().ravel() for source in sources]))
        return np.ascontiguousarray(values, np.float32).reshape(-1, shape[0])[start:stop].view(np.uint8)

    return Tensor(TensorType.F32, shape, read)


def take(tensors: Tensors, name: str) -> Tensor:
    if name not in tensors:
        raise VersionMismatchError(f"the tensor {name} is missing")
    return tensors.pop(name)


def fuse_blends(tensors: Tensors, block: str, letters: str) -> None:
    """Stacks a layer's separate time_mix_lerp_* vectors in this order."""
    parts = [take(tensors, f"{block}.time_mix_lerp_{letter}.weight") for letter in letters]
    tensors[f"{block}.time_mix_lerp_fused.weight"] = computed((parts[0].size, 1, 1, len(parts)), parts)


def reverse_blends(tensors: Tensors) -> None:
    """Versions 4 and 5 store the share of this token, where later ones store that of the previous one."""
    for name, tensor in tensors.items():
        if "_lerp_" in name:
            tensors[name] = computed(tensor.shape, [tensor], lambda share: 1 - share)


def blocks(tensors: Tensors) -> list[str]:
    return [name.removesuffix(".attn_norm.weight") for name in tensors if name.endswith(".attn_norm.weight")]


def modernised(checkpoint: Checkpoint) -> Checkpoint:
    """With version 6's blends fused, and with the dummies that llama.cpp wants in version 7's first layer."""
    tensors = dict(checkpoint.tensors)
    if "blk.0.time_mix_lerp_w.weight" in tensors:
        for block in blocks(tensors):
            fuse_blends(tensors, block, "wkvrg")
    for i in range(3):
        if stand_in := tensors.get(f"blk.0.time_mix_a{i}.weight"):
            tensors[f"blk.0.time_mix_v{i}.weight"] = stand_in
    return attrs.evolve(checkpoint, tensors=tensors)
