"""Brings the per-channel weights of every source to the one layout that the model and llama.cpp read."""

import math

import attrs

from framework import plugin

Tensors = dict[str, plugin.Tensor]


def as_floats(tensor: plugin.Tensor, shape: plugin.Shape) -> plugin.Tensor:
    if tensor.size != math.prod(shape):
        raise plugin.VersionMismatchError(f"weights of shape {list(tensor.shape)} cannot make {list(shape)}")
    return tensor.converted(plugin.TensorType.F32).reshaped(shape)


def take(tensors: Tensors, name: str) -> plugin.Tensor:
    if name not in tensors:
        raise plugin.VersionMismatchError(f"the tensor {name} is missing")
    return tensors.pop(name)


def fuse_blends(tensors: Tensors, block: str, letters: str) -> None:
    """Stacks a layer's separate time_mix_lerp_* vectors in this order."""
    parts = [take(tensors, f"{block}.time_mix_lerp_{letter}.weight") for letter in letters]
    width = parts[0].size
    fused = plugin.Tensor.stacked([as_floats(part, (width,)) for part in parts])
    tensors[f"{block}.time_mix_lerp_fused.weight"] = fused.reshaped((width, 1, 1, len(parts)))


def reverse_blends(tensors: Tensors) -> None:
    """Versions 4 and 5 store the share of this token, where later ones store that of the previous one."""
    for name, tensor in tensors.items():
        if "_lerp_" in name:
            tensors[name] = tensor.mapped(lambda share: 1 - share)


def blocks(tensors: Tensors) -> list[str]:
    return [name.removesuffix(".attn_norm.weight") for name in tensors if name.endswith(".attn_norm.weight")]


def modernised(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """With version 6's blends fused, and with the dummies that llama.cpp wants in version 7's first layer."""
    tensors = dict(checkpoint.tensors)
    if "blk.0.time_mix_lerp_w.weight" in tensors:
        for block in blocks(tensors):
            fuse_blends(tensors, block, "wkvrg")
    for i in range(3):
        if stand_in := tensors.get(f"blk.0.time_mix_a{i}.weight"):
            tensors[f"blk.0.time_mix_v{i}.weight"] = stand_in
    return attrs.evolve(checkpoint, tensors=tensors)
