"""A tensor that is read, and transformed, only when its rows are asked for."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from framework.errors import FormatError
from framework.formats.codecs import Floats, from_floats, to_floats
from framework.formats.file import Bytes, File
from framework.formats.types import TensorType

Shape = tuple[int, ...]
Order = NDArray[np.intp]

_CHUNK_VALUES = 1 << 22
_LONGEST_GAP = 1 << 17  # of unwanted bytes that are quicker read than skipped


def squeezed(shape: Shape) -> Shape:
    """Without trailing ones, which writers keep or drop as they like."""
    return squeezed(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else tuple(shape)


@attrs.frozen
class Stored:
    """Reads rows that lie in a file just as they are used."""

    file: File
    offset: int
    row_bytes: int

    def __call__(self, start: int, stop: int) -> Bytes:
        data = self.file.view(self.offset + start * self.row_bytes, (stop - start) * self.row_bytes)
        return data.reshape(-1, self.row_bytes)


@attrs.frozen
class _Transposed:
    """Reads a quantised tensor's columns as F32, and remembers it for whoever transposes them back."""

    original: "Tensor"
    view: "Tensor"

    def __call__(self, start: int, stop: int) -> Bytes:
        return self.view.read(start, stop)


@attrs.frozen
class Tensor:
    type: TensorType
    shape: Shape = attrs.field(converter=squeezed)  # fastest dimension first, as in ggml: [inputs, outputs]
    read: Callable[[int, int], Bytes] = attrs.field(repr=False)  # rows [start, stop) as [rows, row_bytes]

    def __attrs_post_init__(self) -> None:
        if not 1 <= len(self.shape) <= 4 or min(self.shape) < 1 or self.width % self.type.block_values:
            raise FormatError(f"{list(self.shape)} is not a possible shape for a {self.type} tensor")

    @classmethod
    def in_file(cls, file: File, offset: int, kind: TensorType, shape: Shape, name: str) -> "Tensor":
        try:
            tensor = cls(kind, shape, Stored(file, offset, kind.row_bytes(shape[0])))
        except FormatError as error:
            raise FormatError(f"{name}: {error}") from None
        file.require(offset + tensor.nbytes, f"the tensor {name}")
        return tensor

    @classmethod
    def of_floats(cls, values: NDArray[Any]) -> "Tensor":
        """An F32 tensor. `values` is in numpy's order, slowest dimension first."""
        rows = np.ascontiguousarray(values, np.float32).reshape(-1, values.shape[-1]).view(np.uint8)
        return cls(TensorType.F32, values.shape[::-1], lambda start, stop: rows[start:stop])

    @classmethod
    def joined(cls, parts: "Sequence[Tensor]", axis: int) -> "Tensor":
        """Matrices of one type and shape, side by side (axis 0) or one after the other (axis 1)."""
        width, n_rows = parts[0].width, parts[0].n_rows

        def side_by_side(start: int, stop: int) -> Bytes:
            return np.hstack([part.read(start, stop) for part in parts])

        def in_turn(start: int, stop: int) -> Bytes:
            return np.vstack(
                [
                    parts[index].read(max(start - index * n_rows, 0), min(stop - index * n_rows, n_rows))
                    for index in range(start // n_rows, -(-stop // n_rows))
                ]
            )

        if axis == 0:
            return cls(parts[0].type, (width * len(parts), n_rows), side_by_side)
        return cls(parts[0].type, (width, n_rows * len(parts)), in_turn)

    @classmethod
    def stacked(cls, parts: "Sequence[Tensor]") -> "Tensor":
        """Tensors of one type and shape, along a new slowest dimension."""
        return cls.joined(parts, axis=1).reshaped((*parts[0].shape, len(parts)))

    @property
    def stored(self) -> Stored | None:
        """Where its bytes lie, if nothing is done to them on the way."""
        return self.read if isinstance(self.read, Stored) and self.read.row_bytes == self.row_bytes else None

    @property
    def width(self) -> int:
        return self.shape[0]

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.type.row_bytes(self.width)

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.row_bytes

    def chunks(self, multiple: int = 1) -> Iterator[tuple[int, int]]:
        """Row ranges small enough to hold in memory, each starting at a multiple of `multiple`."""
        step = max(1, _CHUNK_VALUES // self.width // multiple) * multiple
        return ((start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step))

    def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        """Those rows as F32 [rows, width]."""
        return to_floats(self.type, self.read(start, self.n_rows if stop is None else stop))

    def converted(self, kind: TensorType) -> "Tensor":
        if kind == self.type:
            return self
        return Tensor(kind, self.shape, lambda start, stop: from_floats(kind, self.floats(start, stop)))

    def mapped(self, function: Callable[[Floats], NDArray[Any]]) -> "Tensor":
        """F32, with `function` applied to some rows at a time."""

        def read(start: int, stop: int) -> Bytes:
            with np.errstate(all="ignore"):
                return from_floats(TensorType.F32, function(self.floats(start, stop)))

        return Tensor(TensorType.F32, self.shape, read)

    def reshaped(self, shape: Shape) -> "Tensor":
        """The same values in the same order."""
        if math.prod(shape) != self.size:
            raise FormatError(f"a tensor of shape {list(self.shape)} cannot become {list(shape)}")
        if shape[0] == self.width:
            return attrs.evolve(self, shape=shape)
        old, new = self.row_bytes, self.type.row_bytes(shape[0])

        def read(start: int, stop: int) -> Bytes:
            first, skipped = divmod(start * new, old)
            data = self.read(first, -(-stop * new // old)).reshape(-1)
            return data[skipped : skipped + (stop - start) * new].reshape(-1, new)

        return Tensor(self.type, shape, read)

    def rows(self, first: int, count: int) -> "Tensor":
        """A matrix of those rows."""

        def read(start: int, stop: int) -> Bytes:
            return self.read(first + start, first + stop)

        return Tensor(self.type, (self.width, count), read)

    def columns(self, order: Order) -> "Tensor":
        """Column i is this tensor's column `order[i]`. The result is F32 if that takes blocks apart."""
        size, kind = self.type.block_values, self.type
        blocks = order[::size] // size
        if not np.array_equal(order, (blocks[:, None] * size + np.arange(size)).ravel()):
            return self.converted(TensorType.F32).columns(order)

        def read(start: int, stop: int) -> Bytes:
            rows = self.read(start, stop).reshape(stop - start, -1, kind.block_bytes)
            return rows.take(blocks, axis=1).reshape(stop - start, -1)

        return Tensor(kind, (len(order), *self.shape[1:]), read)

    def transposed(self) -> "Tensor":
        """Of a stack of matrices, each one."""
        if len(self.shape) > 3:
            raise FormatError(f"cannot transpose a {self.type} tensor of shape {list(self.shape)}")
        if isinstance(self.read, _Transposed) and self.read.view.shape == self.shape:
            return self.read.original
        if self.type.block_values > 1:
            view = self.converted(TensorType.F32).transposed()
            return attrs.evolve(view, read=_Transposed(self, view))
        if len(self.shape) == 3:
            width, height, count = self.shape
            matrices = [self.rows(index * height, height).transposed() for index in range(count)]
            return Tensor.joined(matrices, axis=1).reshaped((height, width, count))

        # Every chunk needs all of the source, which is therefore kept until the last.
        source = functools.cache(lambda: self.read(0, self.n_rows))

        def read(start: int, stop: int) -> Bytes:
            columns = source().view(f"u{self.type.block_bytes}")[:, start:stop]
            if stop == self.width:
                source.cache_clear()
            # A band of rows at a time stays in the cache, which is several times faster.
            rows = np.empty(columns.shape[::-1], columns.dtype)
            for band in range(0, self.n_rows, 64):
                rows[:, band : band + 64] = columns[band : band + 64].T
            return rows.view(np.uint8)

        return Tensor(self.type, (self.n_rows, self.width), read)

    def reordered(self, make_order: Callable[[int], Order]) -> "Tensor":
        """Output i is this tensor's output `make_order(n_outputs)[i]`: a row, or an element of a bias."""
        if len(self.shape) == 1:
            order = make_order(self.width)
            values = functools.partial(np.take, indices=order, axis=1)
            return Tensor(TensorType.F32, (len(order),), lambda *_: values(self.floats()).view(np.uint8))
        order = make_order(self.n_rows)
        if (stored := self.stored) and len(order) and (np.diff(order) == 1).all():
            # A part of a fused layer can still be read straight from its file.
            offset = stored.offset + int(order[0]) * self.row_bytes
            return Tensor(self.type, (self.width, len(order)), attrs.evolve(stored, offset=offset))

        def read(start: int, stop: int) -> Bytes:
            wanted = order[start:stop]
            ranked, rows = np.argsort(wanted), np.empty((len(wanted), self.row_bytes), np.uint8)
            gaps = np.diff(wanted[ranked]) * self.row_bytes
            for run in np.split(ranked, np.flatnonzero(gaps > max(_LONGEST_GAP, self.row_bytes)) + 1):
                first, last = int(wanted[run[0]]), int(wanted[run[-1]])
                picked = self.read(first, last + 1)
                if len(run) == len(rows):
                    return picked[wanted - first]
                rows[run] = picked[wanted[run] - first]
            return rows

        return Tensor(self.type, (self.width, len(order)), read)
