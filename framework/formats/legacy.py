"""The containers from before GGUF: a header that only a plugin knows, maybe a vocabulary, then tensors."""

import contextlib
import math
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from framework.errors import FormatError, VersionMismatchError
from framework.formats.container import Container, Source
from framework.formats.file import Cursor, File, TruncatedError
from framework.formats.old_blocks import GGML_TYPE_IDS, Blocks, Era
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType

# A magic number as a file spells it, with the container's name and the alignment of its tensors.
MAGICS = {b"lmgg": ("ggml", 1), b"fmgg": ("ggmf", 1), b"tjgg": ("ggjt", 32), b"algg": ("ggla", 32)}

# Far above any real file, and low enough that a wrong header is dropped at once.
_MOST_TOKENS = 1 << 20
_LONGEST_TOKEN = 1 << 16
_MOST_TENSORS = 1 << 14
_LONGEST_NAME = 256

_ROWS_SAMPLED = 16
_MOST_ABSURD = 0.1


class PartlyReadError(VersionMismatchError):
    """A reading that failed before the end of the file.

    `evidence` grows with how much of it made sense, and is 0 if the file may well be another family's.
    """

    def __init__(self, message: str, evidence: int = 0) -> None:
        super().__init__(message)
        self.evidence = evidence


class Legacy(Container):
    """A `ggml`, `ggmf`, `ggjt` or `ggla` file."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.file = source.open()
        cursor = Cursor(self.file)
        self.name, self.alignment = MAGICS[cursor.take(4)]
        self.version: int = 0 if self.name == "ggml" else cursor.unpack("I")[0]
        self._preamble = self.file.read(0, cursor.offset)

    @property
    def label(self) -> str:
        return "ggml" if self.name == "ggml" else f"{self.name}-v{self.version}"

    @property
    def stated_architecture(self) -> None:
        if self.name == "ggla":
            raise FormatError("this is an adapter, not a model; load the model that it was trained on")

    def reader(self, part: Path | None = None) -> "LegacyReader":
        """A new reader, at the first field after the magic and the version; of another part, if given."""
        file = self.source.open(part) if part else self.file
        if file.read(0, len(self._preamble)) != self._preamble:
            raise FormatError(f"{file.path} is not a {self.label} file, as the first part is")
        return LegacyReader(file, len(self._preamble), self.alignment)


class LegacyReader:
    """Reads a file's pieces in order. Whatever does not fit raises a `VersionMismatchError`."""

    def __init__(self, file: File, offset: int, alignment: int) -> None:
        self._file = file
        self._cursor = Cursor(file, offset)
        self._alignment = alignment
        self._is_recognised = False
        self.stored: dict[str, Tensor] = {}  # the rows of the tensors that were walked, as plain bytes

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        self._cursor.what = what
        try:
            yield
        except FormatError as error:
            # A familiar name outweighs anything, and a file that only stops short outweighs nonsense.
            reached = self._cursor.offset
            evidence = self._file.size + reached if self._is_recognised else 0
            evidence += reached if isinstance(error, TruncatedError) else 0
            raise PartlyReadError(str(error), evidence) from error

    def header(self, fields: str, floats: Collection[str] = ()) -> dict[str, Any]:
        """The next fields, by the names in `fields` ("n_vocab n_embd"). Each is an int32, or a float32."""
        names = fields.split()
        with self._reading("the header"):
            values = self._cursor.unpack("".join("f" if name in floats else "i" for name in names))
        return dict(zip(names, values, strict=True))

    def vocabulary(self, count: int, scored: bool = False) -> tuple[list[bytes], list[float]]:
        """`count` entries, and their scores if the format has them."""
        if not 0 < count <= _MOST_TOKENS:
            raise PartlyReadError(f"the header would count {count:,} tokens")
        with self._reading("the vocabulary"):
            entries = list(self._cursor.strings(count, "I", _LONGEST_TOKEN, trailer=4 * scored))
        if not scored:
            return entries, []
        scores = struct.unpack(f"<{count}f", b"".join([entry[-4:] for entry in entries]))
        return [entry[:-4] for entry in entries], list(scores)

    def is_at_tensor(self) -> bool:
        """Whether a tensor's record starts here."""
        try:
            self._record(most_dims=2)
        except FormatError:
            return False
        return True

    def tensors(
        self,
        era: Era,
        type_ids: Mapping[int, str] = GGML_TYPE_IDS,
        *,
        most_dims: int = 2,
        belongs: Callable[[str], bool] = bool,
        maybe_planar: bool = False,
    ) -> dict[str, Tensor]:
        """The records up to the end of the file, in today's types, by the file's own names.

        `type_ids` gives each id's type: "f16", "q4_0", "q4_2", "q4_1_o". `belongs` is asked about the first
        name, to leave another family's file early. With `maybe_planar`, the scales must bear out the era.
        """
        file, cursor = self._file, self._cursor
        tensors: dict[str, Tensor] = {}
        samples: list[tuple[Blocks, Tensor]] = []
        with self._reading("a tensor's record"):
            while cursor.remaining or not tensors:
                name, type_id, shape, end = self._record(most_dims)
                if not tensors and not belongs(name):
                    raise FormatError(f"the tensor {name} is not one of this architecture's")
                cursor.offset, self._is_recognised = end, True
                if name in tensors or len(tensors) == _MOST_TENSORS:
                    raise FormatError(f"the tensor {name} is repeated, or is one too many")
                if type_id not in type_ids:
                    raise FormatError(f"the tensor {name} has the unknown type {type_id}")
                blocks = Blocks(type_ids[type_id], era)
                start = -(-end // self._alignment) * self._alignment
                row_bytes, n_rows = blocks.row_bytes(shape[0]), math.prod(shape[1:])
                self.stored[name] = Tensor.in_file(file, start, TensorType.I8, (row_bytes, n_rows), name)
                tensors[name] = blocks.tensor(self.stored[name], shape)
                cursor.offset = start + n_rows * row_bytes
                if maybe_planar and blocks.name in ("q4_0", "q4_1") and blocks.wide_fields:
                    samples.append((blocks, self.stored[name]))
            _check_scales(samples[:_ROWS_SAMPLED])
        return tensors

    def _record(self, most_dims: int) -> tuple[str, int, Shape, int]:
        """The next record's name, type id and shape, and where it ends."""
        # Records lie far apart, so a large buffer would only read weights.
        cursor = Cursor(self._file, self._cursor.offset, "a tensor's record", buffer=2 * _LONGEST_NAME)
        n_dims, length, type_id = cursor.unpack("3i")
        if 1 <= n_dims <= most_dims and 1 <= length <= _LONGEST_NAME:
            shape = cursor.unpack(f"{n_dims}i")
            name = cursor.take(length).decode("latin-1")
            if min(shape) > 0 and name.isascii() and name.isprintable():
                return name, type_id, shape, cursor.offset
        raise FormatError(f"there is no tensor's record at byte {self._cursor.offset:,}")


def _check_scales(samples: list[tuple[Blocks, Tensor]]) -> None:
    """Planar and block rows have the same size, but nibbles read as floats are mostly absurd."""
    found = [
        blocks.plausible_scales(rows.read(rows.n_rows // 2, rows.n_rows // 2 + 1)[0])
        for blocks, rows in samples
    ]
    if found and (absurd := 1 - np.concatenate(found).mean()) > _MOST_ABSURD:
        raise FormatError(f"{absurd:.0%} of the blocks' scales are absurd when read this way")
