"""The block layouts that came before today's, brought to today's types as their rows are read."""

import enum

import attrs
import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError
from framework.formats.codecs import expand_blocks, renew_blocks
from framework.formats.file import Bytes
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType


class Era(enum.Enum):
    """How quantised blocks were laid out. The values are for people."""

    PLANAR = "rows stored field by field, f32 scales, adjacent nibbles (March 2023)"
    ADJACENT = "adjacent nibbles; f32 scales in Q4_0, Q4_1 and Q8_0 (until 12 May 2023)"
    SPLIT = "split nibbles; f32 scales in Q4_0, Q4_1 and Q8_0 (12 to 19 May 2023)"
    CURRENT = "today's blocks (from 19 May 2023)"


# ggml's own numbering. Q4_2 and Q4_3 were withdrawn, and their ids never reused.
GGML_TYPE_IDS = {4: "q4_2", 5: "q4_3"} | {
    kind.id: str(kind) for kind in TensorType if kind.id <= 14 and kind != TensorType.Q8_1
}

# Values and bytes in a block of the types without a counterpart. They become F16, because rounding them
# again to Q8_0 can move the logits by several per cent.
_WITHDRAWN = {"q4_2": (16, 10), "q4_3": (16, 12), "q4_1_o": (32, 24)}
# How many of a block's leading fields were f32, and are now f16.
_WIDE_FIELDS = {"q4_0": 1, "q4_1": 2, "q8_0": 1}
_NIBBLES = ("q4_0", "q4_1", "q5_0", "q5_1")


@attrs.frozen
class Blocks:
    """One type as one era stored it."""

    name: str
    era: Era

    @property
    def wide_fields(self) -> int:
        return 0 if self.era == Era.CURRENT else _WIDE_FIELDS.get(self.name, 0)

    @property
    def is_planar(self) -> bool:
        return self.era == Era.PLANAR and self.name in ("q4_0", "q4_1")

    def _sizes(self) -> tuple[int, int, TensorType]:
        if self.name in _WITHDRAWN:
            return *_WITHDRAWN[self.name], TensorType.F16
        kind = TensorType[self.name.upper()]
        return kind.block_values, kind.block_bytes + 2 * self.wide_fields, kind

    def row_bytes(self, width: int) -> int:
        n_values, n_bytes, _ = self._sizes()
        if width % n_values:
            raise FormatError(f"a row of {width} values cannot be {self.name}")
        return width // n_values * n_bytes

    def tensor(self, stored: Tensor, shape: Shape) -> Tensor:
        """What the rows of bytes in `stored` stand for."""
        kind = self._sizes()[2]
        adjacent = self.era in (Era.PLANAR, Era.ADJACENT) and self.name in _NIBBLES

        def expanded(start: int, stop: int) -> Bytes:
            return expand_blocks(self.name, shape[0], stored.read(start, stop)).view(np.uint8)

        def renewed(start: int, stop: int) -> Bytes:
            return renew_blocks(kind, shape[0], stored.read(start, stop), adjacent, self.is_planar)

        if self.name in _WITHDRAWN:
            return Tensor(TensorType.F32, shape, expanded).converted(kind)
        if adjacent or self.wide_fields:
            return Tensor(kind, shape, renewed)
        return attrs.evolve(stored, type=kind, shape=shape)

    def plausible_scales(self, row: Bytes) -> NDArray[np.bool_]:
        """For each block of a Q4_0 or Q4_1 row with f32 scales: could a quantiser have written that scale?"""
        words = row.view("<f4")
        stride = self.wide_fields + 4
        count = len(words) // stride
        scales = words[(self.wide_fields - 1) * count :][:count] if self.is_planar else words[::stride]
        if self.name == "q4_0":
            scales = np.abs(scales)
        with np.errstate(invalid="ignore"):
            return np.asarray((scales == 0) | ((scales > 1e-12) & (scales < 1e3)))
