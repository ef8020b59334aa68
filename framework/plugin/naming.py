"""Brings another format's tensors to GGUF's names, shapes and row order."""

import functools
import re
from collections.abc import Callable, Collection, Mapping

import attrs
import numpy as np

from framework.errors import VersionMismatchError
from framework.formats.codecs import from_floats
from framework.formats.file import Bytes
from framework.formats.metadata import Metadata
from framework.formats.tensor import Order, Tensor
from framework.formats.types import TensorType

# Given the architecture's settings and a layer's number of outputs: where each output comes from.
RowOrder = Callable[[Metadata, int], Order]

_LAYER_NUMBER = re.compile(r"(?<![A-Za-z_\d])\d+(?=[./])|(?<=^h)\d+(?=/)")


@attrs.frozen
class Naming:
    # The format's name for a layer or a whole tensor, and GGUF's. {} stands for the block's number.
    names: Mapping[str, str]
    prefixes: tuple[str, ...] = ()  # dropped from the front of a name
    suffixes: Mapping[str, str] = attrs.Factory(lambda: {".weight": ".weight", ".bias": ".bias"})
    ignored: str | None = None  # a pattern for buffers that are not weights
    # These are keyed by the last part of GGUF's name for a layer, such as "attn_qkv".
    transposed: Collection[str] = ()
    row_orders: Mapping[str, RowOrder] = attrs.Factory(dict)
    # Added to every value of a weight. GGUF holds 1 + w for a norm that multiplies by that.
    weight_offsets: Mapping[str, float] = attrs.Factory(dict)

    def is_ignored(self, name: str) -> bool:
        return bool(self.ignored and re.search(self.ignored, name))

    def knows(self, name: str) -> bool:
        return self.is_ignored(name) or self._look_up(name) is not None

    def rename(self, name: str) -> str:
        """An unknown name stays, for the blueprint to refuse."""
        return self._look_up(name) or name

    def as_tensorflow(self) -> "Naming":
        """The same layers as TensorFlow names them: model/h0/ln_1/g for h.0.ln_1.weight."""
        names = {theirs.replace(".{}", "{}").replace(".", "/"): ours for theirs, ours in self.names.items()}
        return Naming(names, ("model/",), {"": ".weight", "/w": ".weight", "/g": ".weight", "/b": ".bias"})

    def _look_up(self, name: str) -> str | None:
        short = functools.reduce(str.removeprefix, self.prefixes, name)
        number = _LAYER_NUMBER.search(short)
        pattern = _LAYER_NUMBER.sub("{}", short, count=1)
        for theirs, ours in {"": "", **self.suffixes}.items():
            if pattern.endswith(theirs) and (found := self.names.get(pattern.removesuffix(theirs))):
                return found.format(number and number[0]) + ours
        return None

    def reorder(self, name: str, tensor: Tensor, settings: Metadata) -> Tensor:
        """The weight or bias that GGUF calls `name`, or an adapter's B matrix for it, in GGUF's order."""
        order = self.row_orders.get(_layer_of(name))
        return tensor.reordered(functools.partial(order, settings)) if order else tensor

    def apply(self, tensors: Mapping[str, Tensor], settings: Metadata) -> dict[str, Tensor]:
        renamed: dict[str, Tensor] = {}
        for original, tensor in tensors.items():
            if self.is_ignored(original):
                continue
            name = self.rename(original)
            if name in renamed:
                raise VersionMismatchError(f"two tensors stand for {name}")
            if name.endswith(".weight") and _layer_of(name) in self.transposed:
                tensor = tensor.transposed()
            if name.endswith(".weight") and (offset := self.weight_offsets.get(_layer_of(name))):
                tensor = _offset(tensor, offset)
            renamed[name] = self.reorder(name, tensor, settings)
        return renamed


def _offset(tensor: Tensor, offset: float) -> Tensor:
    def read(start: int, stop: int) -> Bytes:
        return from_floats(TensorType.F32, tensor.floats(start, stop) + np.float32(offset))

    return Tensor(TensorType.F32, tensor.shape, read)


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0].rpartition(".")[2]


def _split(n_rows: int, *counts: int) -> Order:
    """Row numbers as an array with these leading dimensions."""
    if n_rows % int(np.prod(counts, dtype=object)):
        raise VersionMismatchError(
            f"{n_rows} rows do not divide into {' x '.join(map(str, counts))} equal parts"
        )
    return np.arange(n_rows).reshape(*counts, -1)


def pair_rotary_halves(heads_key: str) -> RowOrder:
    """Within each head, brings row i and row i + half together, for a rope on adjacent pairs."""
    return lambda settings, n_rows: _split(n_rows, settings.integer(heads_key), 2).swapaxes(1, 2).ravel()


def group_fused_heads(settings: Metadata, n_rows: int) -> Order:
    """From (its queries, key, value) for each key/value head, to all queries, all keys, all values."""
    n_head = settings.integer("attention.head_count")
    n_head_kv = settings.integer("attention.head_count_kv", n_head)
    rows = _split(n_rows, n_head_kv, n_head // n_head_kv + 2)
    return np.concatenate([rows[:, :-2].ravel(), rows[:, -2].ravel(), rows[:, -1].ravel()])
