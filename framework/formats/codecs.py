"""Rows to and from F32, and from old blocks to today's."""

import functools

import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError
from framework.formats.file import Bytes
from framework.formats.types import TensorType
from framework.native.cpu import available_cores

Floats = NDArray[np.float32]

_threads = functools.cache(available_cores)

_PLAIN = {
    TensorType.F32: "<f4",
    TensorType.F64: "<f8",
    TensorType.I8: "i1",
    TensorType.I16: "<i2",
    TensorType.I32: "<i4",
    TensorType.I64: "<i8",
}
# ggml only ever multiplies by these, and has no routine to read them.
_SCALED_BYTES = {
    TensorType.Q8_1: np.dtype([("scale", "<f2"), ("sum", "<f2"), ("quants", "i1", 32)]),
    TensorType.Q8_K: np.dtype([("scale", "<f4"), ("quants", "i1", 256), ("sums", "<i2", 16)]),
}
# A file may hold these, but no matrix product takes them as weights.
STORAGE_ONLY = frozenset({*_PLAIN, *_SCALED_BYTES} - {TensorType.F32})


def to_floats(kind: TensorType, rows: Bytes) -> Floats:
    rows = np.ascontiguousarray(rows)
    with np.errstate(all="ignore"):
        if kind in _PLAIN:
            return rows.view(_PLAIN[kind]).astype(np.float32)
        if kind in _SCALED_BYTES:
            blocks = rows.view(_SCALED_BYTES[kind])
            values: Floats = blocks["quants"] * blocks["scale"][..., None].astype(np.float32)
            return values.reshape(len(rows), -1)
    from framework.native.bindings import native

    values = np.empty((len(rows), rows.shape[1] // kind.block_bytes * kind.block_values), np.float32)
    native.dequantise(kind.id, values.shape[1], rows, values, _threads())
    return values


def from_floats(kind: TensorType, values: Floats) -> Bytes:
    values = np.ascontiguousarray(values, np.float32)
    if kind == TensorType.F32:
        return values.view(np.uint8)
    if kind.block_values > 1:
        require_finite(values)  # ggml's quantisers assert on anything else
    from framework.native.bindings import native

    rows = np.empty((len(values), kind.row_bytes(values.shape[1])), np.uint8)
    native.quantise(kind.id, values.shape[1], values, rows, _threads())
    return rows


def renew_blocks(kind: TensorType, width: int, rows: Bytes, adjacent: bool, planar: bool) -> Bytes:
    """Rows of `kind` from before its scales became f16, and maybe before its nibbles were split."""
    from framework.native.bindings import native

    renewed = np.empty((len(rows), kind.row_bytes(width)), np.uint8)
    native.renew_blocks(kind.id, width, rows, renewed, adjacent, planar, _threads())
    return renewed


def expand_blocks(name: str, width: int, rows: Bytes) -> Floats:
    """Rows of a type that ggml no longer has."""
    from framework.native.bindings import native

    values = np.empty((len(rows), width), np.float32)
    native.expand_blocks(name, rows, values, _threads())
    return values


def expand_bytes(rows: Bytes, levels: Floats, scales: Floats, group: int) -> Bytes:
    """F16 rows from bytes that stand for `levels`. A row has a scale for every `group` columns."""
    from framework.native.bindings import native

    halves = np.empty((len(rows), 2 * rows.shape[1]), np.uint8)
    if not native.expand_bytes(rows, levels, scales, rows.shape[1], group, halves, _threads()):
        raise FormatError("its FP8 values are NaN, or too large once scaled: the file is damaged")
    return halves


def gather_blocks(kind: TensorType, nibbles: Bytes, scales: Bytes) -> Bytes:
    """MXFP4 or NVFP4 rows, from a checkpoint's separate values and scales."""
    from framework.native.bindings import native

    rows = np.empty((len(nibbles), nibbles.shape[1] + scales.shape[1]), np.uint8)
    native.gather_blocks(kind.id, nibbles, scales, rows, _threads())
    return rows


def require_finite(values: Floats) -> None:
    if not np.isfinite(values).all():
        raise FormatError("it holds NaN or infinite values: the file is damaged; download it again")
