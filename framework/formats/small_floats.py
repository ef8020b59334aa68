"""Floats of eight and four bits, which come with their scales apart, as tensors of ggml's types."""

import functools
from collections.abc import Sequence

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.codecs import Floats, expand_bytes, gather_blocks, to_floats
from framework.formats.file import Bytes
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType

E4M3, E5M2, E8M0 = "F8_E4M3", "F8_E5M2", "F8_E8M0"  # as safetensors names them


@functools.cache
def levels(encoding: str) -> Floats:
    """What each of the 256 bytes stands for."""
    codes = np.arange(256, dtype=np.uint16)
    if encoding == E8M0:
        return np.append(np.ldexp(1.0, np.arange(-127, 128)), np.nan).astype(np.float32)
    if encoding == E5M2:
        return (codes << 8).view(np.float16).astype(np.float32)
    # F16 has one more bit of exponent, and so a bias that is 8 larger.
    values: Floats = ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16).astype(np.float32) * 256
    values[[0x7F, 0xFF]] = np.nan
    return values


@attrs.frozen
class Scales:
    """One for each block of a matrix, or of each matrix in a stack."""

    factors: Tensor  # its bytes, as I8, if they are powers of two
    counts: Shape  # [columns, rows, matrices]
    block: Shape  # likewise. The last blocks may be cut short.

    @classmethod
    def fitting(cls, factors: Tensor, counts: Shape, shape: Shape, known: Sequence[Shape] = ()) -> "Scales":
        """`counts` and `shape` have the same length. `known` are the sizes that blocks are said to have."""
        counts, shape = (*counts, 1, 1)[:3], (*shape, 1, 1)[:3]
        even = tuple(
            size // count if not size % count else 0 for size, count in zip(shape, counts, strict=True)
        )
        for block in *((*each, even[2]) for each in known), even:
            if all(block) and counts == tuple(
                -(-size // step) for size, step in zip(shape, block, strict=True)
            ):
                return cls(factors.reshaped(counts), counts, block)
        raise FormatError(f"scales of shape {list(counts)} do not fit a tensor of shape {list(shape)}")

    def of_rows(self, height: int, start: int, stop: int) -> Floats:
        matrices, rows = np.divmod(np.arange(start, stop), height)
        wanted = matrices // self.block[2] * self.counts[1] + rows // self.block[1]
        first, end = int(wanted.min()), int(wanted.max()) + 1
        is_exponent = self.factors.type == TensorType.I8
        found = (
            levels(E8M0)[self.factors.read(first, end)] if is_exponent else self.factors.floats(first, end)
        )
        chosen: Floats = found[wanted - first]
        return chosen


def from_eight_bits(codes: Tensor, encoding: str, scales: Scales | None = None) -> Tensor:
    """F16, which holds an unscaled value exactly. `codes` is the bytes as I8."""
    height = (*codes.shape, 1)[1]

    def read(start: int, stop: int) -> Bytes:
        factors = scales.of_rows(height, start, stop) if scales else np.ones(stop - start, np.float32)
        group = scales.block[0] if scales else codes.width
        return expand_bytes(codes.read(start, stop), levels(encoding), factors, group)

    return Tensor(TensorType.F16, codes.shape, read)


def from_four_bits(kind: TensorType, nibbles: Tensor, scales: Tensor) -> Tensor:
    """MXFP4 or NVFP4, with every bit kept. Both tensors are bytes as I8, with the same rows."""
    width, n_scales = 2 * nibbles.width, kind.block_bytes - kind.block_values // 2
    run = kind.block_values // n_scales
    if scales.shape[1:] != nibbles.shape[1:] or scales.width * run != width:
        raise FormatError(f"scales of shape {list(scales.shape)} do not fit {kind} rows of {width} values")
    missing = -scales.width % n_scales

    def read(start: int, stop: int) -> Bytes:
        values, factors = nibbles.read(start, stop), scales.read(start, stop)
        if not missing:
            return gather_blocks(kind, values, factors)
        # ggml has no blocks for rows of this width.
        values, factors = (
            np.pad(values, ((0, 0), (0, missing * run // 2))),
            np.pad(factors, ((0, 0), (0, missing))),
        )
        return (
            to_floats(kind, gather_blocks(kind, values, factors))[:, :width].astype(np.float16).view(np.uint8)
        )

    return Tensor(TensorType.F16 if missing else kind, (width, *nibbles.shape[1:]), read)
