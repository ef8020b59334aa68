"""Brings another format's tensors to GGUF's names, shapes and row order."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from framework.errors import UnsupportedError, VersionMismatchError, blaming
from framework.formats.codecs import Floats
from framework.formats.metadata import Metadata
from framework.formats.tensor import Order, Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import folded, scale_name
from framework.plugin.orders import RowOrder, Split

T = TypeVar("T")
# Given a weight and the architecture's settings: the weight as GGUF holds it.
Transform = Callable[[Tensor, Metadata], Tensor]

_INDEX = re.compile(r"(?<![A-Za-z_\d])\d+(?=[./])|(?<=^h)\d+(?=/)")
_PARTS = re.compile(r"(?P<block>(blk\.\d+\.)?)(?P<layer>.*?)(?P<kind>(\.(weight|bias|\w*scale))?)", re.DOTALL)
_WEIGHTS = (".weight", "")  # GGUF gives a few parameters no suffix


@attrs.frozen
class Naming:
    # The format's name for a layer or a whole tensor, and GGUF's. {} stands for the block's number. A second
    # one that GGUF's name lacks numbers the tensors of a stack, such as a layer's experts.
    names: Mapping[str, str] = attrs.Factory(dict)
    prefixes: tuple[str, ...] = ()  # dropped from the front of a name, in this order
    suffixes: Mapping[str, str] = attrs.Factory(lambda: {".weight": ".weight", ".bias": ".bias"})
    ignored: str | None = None  # a pattern for buffers that are not weights
    # The rest are keyed by GGUF's name for a layer, such as "attn_qkv".
    transposed: Collection[str] = ()
    row_orders: Mapping[str, RowOrder] = attrs.Factory(dict)
    # Added to every value of a weight. GGUF holds 1 + w for a norm that multiplies by that.
    weight_offsets: Mapping[str, float] = attrs.Factory(dict)
    transforms: Mapping[str, Transform] = attrs.Factory(dict)  # before the orders
    column_orders: Mapping[str, RowOrder] = attrs.Factory(dict)
    splits: Mapping[str, Split] = attrs.Factory(dict)  # last; each new layer is then treated in its turn
    # After the orders. These only move values about, so they serve for an adapter's change too.
    rearrangements: Mapping[str, Transform] = attrs.Factory(dict)

    def __or__(self, other: "Naming") -> "Naming":
        """Both together. Where they disagree, `other` is right."""
        return Naming(
            names={**self.names, **other.names},
            prefixes=(*self.prefixes, *other.prefixes),
            suffixes={**self.suffixes, **other.suffixes},
            ignored="|".join(filter(None, (self.ignored, other.ignored))) or None,
            transposed=(*self.transposed, *other.transposed),
            row_orders={**self.row_orders, **other.row_orders},
            weight_offsets={**self.weight_offsets, **other.weight_offsets},
            transforms={**self.transforms, **other.transforms},
            column_orders={**self.column_orders, **other.column_orders},
            splits={**self.splits, **other.splits},
            rearrangements={**self.rearrangements, **other.rearrangements},
        )

    @classmethod
    def in_blocks(cls, names: Mapping[str, str], **fields: Any) -> "Naming":
        """`names` are those within a block, which the format calls `layers.N`."""
        return cls({f"layers.{{}}.{theirs}": f"blk.{{}}.{ours}" for theirs, ours in names.items()}, **fields)

    def is_ignored(self, name: str) -> bool:
        return bool(self.ignored and re.search(self.ignored, name))

    def knows(self, name: str) -> bool:
        return self.is_ignored(name) or self._look_up(name) is not None

    def rename(self, name: str) -> str:
        """An unknown name stays, for the blueprint to refuse."""
        return (self._look_up(name) or (name,))[0]

    def place(self, name: str) -> int | None:
        """Which of a stack's tensors it is, if it is one."""
        place = (self._look_up(name) or ("", ""))[1]
        return int(place[:9]) if place else None

    def as_tensorflow(self) -> "Naming":
        """The same layers as TensorFlow names them: model/h0/ln_1/g for h.0.ln_1.weight."""
        names = {theirs.replace(".{}", "{}").replace(".", "/"): ours for theirs, ours in self.names.items()}
        return Naming(names, ("model/",), {"": ".weight", "/w": ".weight", "/g": ".weight", "/b": ".bias"})

    def _look_up(self, name: str) -> tuple[str, str] | None:
        """GGUF's name, and the tensor's place in a stack, or "" if it stands alone."""
        short = functools.reduce(str.removeprefix, self.prefixes, name)
        for count in 1, 2:
            pattern, indices = _INDEX.sub("{}", short, count=count), _INDEX.findall(short)[:count]
            for theirs, ours in {"": "", ".scale": ".scale", **self.suffixes}.items():
                if pattern.endswith(theirs) and (found := self.names.get(pattern.removesuffix(theirs))):
                    is_stacked = len(indices) == 2 and found.count("{}") == 1
                    renamed = found.format(*indices, None, None)
                    return renamed.removesuffix(ours) + ours, indices[1] if is_stacked else ""
        return None

    def apply(self, tensors: Mapping[str, Tensor], settings: Metadata) -> dict[str, Tensor]:
        stacks: dict[str, dict[str, Tensor]] = {}
        for original, tensor in tensors.items():
            if not self.is_ignored(original):
                name, place = self._look_up(original) or (original, "")
                _add(stacks.setdefault(name, {}), place, tensor, name)
        renamed: dict[str, Tensor] = {}
        origins: dict[str, str] = {}
        for name, stack in stacks.items():
            with blaming(name):
                parts = self._split(name, self._treat(name, _stacked(stack), settings), settings)
                for new, part in parts.items():
                    _add(renamed, new, part if new == name else self._treat(new, part, settings), new)
                origins |= dict.fromkeys(parts, name)
        renamed = _sharing_scales(renamed, origins)
        return _without_scales(renamed, [name for name in origins if self.rearrangement(name)])

    def reorder(self, name: str, tensor: Tensor, settings: Metadata) -> Tensor:
        """The weight or bias that GGUF calls `name`, or an adapter's B matrix for it, in GGUF's order."""
        order = _for_layer(self.row_orders, name)
        if order is None or not _has_outputs(name):
            return tensor
        return _outputs(name, tensor, order(settings, _n_outputs(name, tensor)))

    def reorder_inputs(self, name: str, tensor: Tensor, settings: Metadata) -> Tensor:
        """Likewise for a weight's columns, or an adapter's A matrix."""
        order = _for_layer(self.column_orders, name)
        return tensor.columns(order(settings, tensor.width)) if order else tensor

    def adapt(self, name: str, outputs: Tensor, settings: Metadata) -> dict[str, Tensor]:
        """What an adapter holds for each output of the weight `name`, for each weight that it becomes."""
        parts = self._split(name, self.reorder(name, outputs, settings), settings)
        for each in name, *parts:
            if _for_layer(self.transforms, each):
                raise UnsupportedError(f"an adapter on {each} is not implemented; merge it into its model")
        return {
            new: part if new == name else self.reorder(new, part, settings) for new, part in parts.items()
        }

    def rearrangement(self, name: str) -> Transform | None:
        return _for_layer(self.rearrangements, name) if _parts(name)["kind"] in _WEIGHTS else None

    def _treat(self, name: str, tensor: Tensor, settings: Metadata) -> Tensor:
        if _parts(name)["kind"] in _WEIGHTS:
            if _for_layer(dict.fromkeys(self.transposed, True), name):
                tensor = tensor.transposed()
            if offset := _for_layer(self.weight_offsets, name):
                tensor = tensor.mapped(lambda values: values + np.float32(offset))
            if transform := _for_layer(self.transforms, name):
                tensor = transform(tensor, settings)
            tensor = self.reorder_inputs(name, tensor, settings)
        tensor = self.reorder(name, tensor, settings)
        return rearrange(tensor, settings) if (rearrange := self.rearrangement(name)) else tensor

    def _split(self, name: str, tensor: Tensor, settings: Metadata) -> dict[str, Tensor]:
        split, parts = _for_layer(self.splits, name), _parts(name)
        if split is None or not _has_outputs(name):
            return {name: tensor}
        return {
            parts["block"] + layer + parts["kind"]: _outputs(name, tensor, order)
            for layer, order in split(settings, _n_outputs(name, tensor)).items()
        }


def elementwise(function: Callable[[Floats], NDArray[Any]]) -> Transform:
    return lambda tensor, _: tensor.mapped(function)


def without_ones(tensor: Tensor, _: Metadata) -> Tensor:
    """Drops the dimensions of size 1 after the first, such as that of a depthwise convolution's inputs."""
    return tensor.reshaped((tensor.width, *(size for size in tensor.shape[1:] if size > 1)))


def _parts(name: str) -> re.Match[str]:
    parts = _PARTS.fullmatch(name)
    assert parts  # every group may be empty
    return parts


def _for_layer(entries: Mapping[str, T], name: str) -> T | None:
    """A dotted name such as "shortconv.conv" may be given by its last part."""
    layer = _parts(name)["layer"]
    return entries.get(layer, entries.get(layer.rpartition(".")[2]))


def _add(tensors: dict[str, Tensor], key: str, tensor: Tensor, name: str) -> None:
    if key in tensors:
        raise VersionMismatchError(f"two tensors stand for {name}")
    tensors[key] = tensor


def _sharing_scales(tensors: dict[str, Tensor], origins: Mapping[str, str]) -> dict[str, Tensor]:
    """Each part of a weight gets the scale of the whole."""
    shared = {scale_name(new): scale_name(old) for new, old in origins.items() if old.endswith(".weight")}
    wholes = set(shared.values())
    scales = {new: tensors[old] for new, old in shared.items() if old in tensors}
    return {name: each for name, each in tensors.items() if name not in wholes} | scales


def _without_scales(tensors: dict[str, Tensor], names: Collection[str]) -> dict[str, Tensor]:
    """Multiplies these weights by their one factor, which fits only the matrix that they once were."""
    spread = {}
    for name in names:
        if (scale := tensors.get(scale_name(name))) and scale.size == 1:
            count = math.prod(tensors[name].shape[2:])
            spread[scale_name(name)] = Tensor.stacked([scale] * count).reshaped((count,))
    return folded(tensors | spread, names) if spread else tensors


def _stacked(stack: Mapping[str, Tensor]) -> Tensor:
    if stack.keys() == {""}:
        return stack[""]
    parts = [stack[place] for place in map(str, range(len(stack))) if place in stack]
    if len(parts) < len(stack) or len({part.shape for part in parts}) > 1:
        raise VersionMismatchError("the tensors that it stacks differ in shape, or some are missing")
    if len(kinds := {part.type for part in parts}) > 1:
        # Early quantisers chose a type for each expert. Q8_0 is finer than any that they mixed.
        common = TensorType.Q8_0 if all(kind.block_values > 1 for kind in kinds) else TensorType.F32
        parts = [part.converted(common) for part in parts]
    stacked = Tensor.stacked(parts)
    return stacked.reshaped((len(parts),)) if parts[0].size == 1 else stacked


def _has_outputs(name: str) -> bool:
    return _parts(name)["kind"] in (*_WEIGHTS, ".bias")


def _is_stack(name: str, tensor: Tensor) -> bool:
    return len(tensor.shape) == (2 if name.endswith(".bias") else 3) and tensor.shape[1] > 1


def _n_outputs(name: str, tensor: Tensor) -> int:
    if _is_stack(name, tensor):
        return tensor.shape[-2]
    return tensor.n_rows if tensor.shape[1:] else tensor.width


def _outputs(name: str, tensor: Tensor, order: Order) -> Tensor:
    """Those outputs of a weight or a bias, or of each one in a stack."""
    if not _is_stack(name, tensor):
        return tensor.reordered(lambda _: order)
    if name.endswith(".bias"):
        return tensor.columns(order)
    width, height, count = tensor.shape
    rows = np.arange(count)[:, None] * height + order
    return tensor.reordered(lambda _: rows.ravel()).reshaped((width, len(order), count))
