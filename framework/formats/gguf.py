"""GGUF, versions 1 to 3, whole or split."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.errors import FormatError, NotFoundError, UnsupportedError
from framework.formats.container import Container, Source
from framework.formats.file import Cursor, File
from framework.formats.metadata import Metadata
from framework.formats.small_floats import E4M3, from_eight_bits
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import ACTIVATION_SCALES

MAGIC = b"GGUF"
SPLIT_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})\.gguf")

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_FP8 = 43  # a tensor type that our ggml lacks

# Far above any real file, and low enough that a damaged count is refused at once.
_MOST_ENTRIES = 1 << 16
_MOST_ELEMENTS = 1 << 22
_LONGEST_STRING = 1 << 26
_FEWEST_PACKED = 4096  # strings; only a vocabulary has so many


def part_name(stem: str, number: int, count: int) -> str:
    return f"{stem}-{number:05}-of-{count:05}.gguf"


class _Part:
    """One file's keys and tensors."""

    def __init__(self, file: File) -> None:
        self._cursor = cursor = Cursor(file)
        magic, self.version = cursor.unpack("4sI")
        if magic != MAGIC:
            raise FormatError(f"{file.path.name} is not a GGUF file")
        if self.version not in (1, 2, 3):
            kind = "big-endian GGUF" if self.version in (2 << 24, 3 << 24) else f"GGUF version {self.version}"
            raise UnsupportedError(f"{kind} is not implemented; little-endian versions 1 to 3 are")
        self._size = "I" if self.version == 1 else "Q"
        n_tensors, n_keys = cursor.unpack(2 * self._size)
        if max(n_tensors, n_keys) > _MOST_ENTRIES:
            raise FormatError(
                f"the header counts {n_tensors:,} tensors and {n_keys:,} keys: the file is damaged"
            )
        # The first C writer ended every string with a NUL, and counted it.
        first_key = Cursor(file, cursor.offset).strings(min(n_keys, 1), self._size, _LONGEST_STRING)
        self._terminated = any(key.endswith(b"\0") for key in first_key)
        self.values = self._read_keys(n_keys)
        self._tensors: dict[str, Tensor] | UnsupportedError
        try:
            self._tensors = self._read_tensors(n_tensors)
        except UnsupportedError as error:  # the keys are of use all the same
            self._tensors = error

    @property
    def tensors(self) -> dict[str, Tensor]:
        if isinstance(self._tensors, UnsupportedError):
            raise UnsupportedError(str(self._tensors))
        return self._tensors

    def _strings(self, count: int) -> Sequence[bytes]:
        strings = self._cursor.strings(count, self._size, _LONGEST_STRING)
        if self._terminated:
            return [string[:-1] for string in strings]
        return strings if count >= _FEWEST_PACKED else list(strings)

    def _text(self) -> str:
        string = self._cursor.string(self._size, _LONGEST_STRING)
        return string[: len(string) - self._terminated].decode(errors="replace")

    def _read_keys(self, count: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for _ in range(count):
            self._cursor.what = "the metadata"
            key = self._text()
            self._cursor.what = f"the setting {key[:100]}"
            # Until 2024 a converter could write a key twice, and readers took the first.
            values.setdefault(key, self._value(*self._cursor.unpack("I")))
        return values

    def _value(self, kind: int, depth: int = 0) -> Any:
        cursor = self._cursor
        if kind in _SCALARS:
            return cursor.unpack(_SCALARS[kind])[0]
        if kind == _STRING:
            return self._text()
        if kind != _ARRAY or depth > 4:
            raise FormatError(f"{cursor.what} has the unknown value type {kind}: the file is damaged")
        kind, count = cursor.unpack(f"I{self._size}")
        if count > _MOST_ELEMENTS:
            raise FormatError(f"{cursor.what} has {count:,} elements: the file is damaged")
        if kind in _SCALARS:
            dtype = np.dtype(f"<{_SCALARS[kind]}")
            return np.frombuffer(cursor.take(count * dtype.itemsize), dtype)
        return (
            self._strings(count) if kind == _STRING else [self._value(kind, depth + 1) for _ in range(count)]
        )

    def _read_tensors(self, count: int) -> dict[str, Tensor]:
        cursor = self._cursor
        cursor.what = "the table of tensors"
        records: list[tuple[Any, ...]] = []
        for _ in range(count):
            name = self._text()[:256]
            (n_dims,) = cursor.unpack("I")
            if not 1 <= n_dims <= 4:
                raise FormatError(f"the tensor {name} has {n_dims} dimensions: the file is damaged")
            records.append((name, cursor.unpack(n_dims * self._size), *cursor.unpack("IQ")))
        alignment = Metadata(self.values).integer("general.alignment", 32)
        start = -(-cursor.offset // alignment) * alignment
        tensors: dict[str, Tensor] = {}
        end = 0
        for name, shape, kind, offset in sorted(records, key=lambda record: record[3]):
            if name in tensors or offset < end or offset % alignment:
                raise FormatError(f"the tensor {name} is repeated or misplaced: the file is damaged")
            stored_as = TensorType.I8 if kind == _FP8 else TensorType.from_id(kind)
            stored = Tensor.in_file(cursor.file, start + offset, stored_as, shape, name)
            tensors[name] = from_eight_bits(stored, E4M3) if kind == _FP8 else stored
            end = offset + stored.nbytes
        return tensors


class Gguf(Container):
    name = "gguf"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._first = _Part(source.open())
        self.version: int = self._first.version
        self.values = self._first.values

    @property
    def stated_architecture(self) -> str:
        metadata = Metadata(self.values)
        if number := metadata.integer("split.no", 0, least=0):
            raise FormatError(f"this is part {number + 1} of a split model; give the first part")
        return metadata.text("general.architecture")

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Those of all parts."""
        tensors = dict(self._first.tensors)
        for number, path in enumerate(self._later_paths(), 1):
            if not self.source.has(path):
                raise NotFoundError(f"part {number + 1} of this split model is missing: {path}")
            part = _Part(self.source.open(path))
            if Metadata(part.values).integer("split.no", 0, least=0) != number:
                raise FormatError(f"{path} is not part {number + 1} of this model; give the parts in order")
            for name in sorted(tensors.keys() & part.tensors):
                raise FormatError(
                    f"the tensor {name} is in {path.name} and in an earlier part: the parts are mixed up"
                )
            tensors |= part.tensors
        expected = Metadata(self.values).integer("split.tensors.count", len(tensors), least=0)
        if len(tensors) != expected:
            raise FormatError(f"the parts hold {len(tensors)} tensors, but the model has {expected}")
        return {name: tensor for name, tensor in tensors.items() if not name.endswith(ACTIVATION_SCALES)}

    def _later_paths(self) -> list[Path]:
        count = Metadata(self.values).integer("split.count", 1, least=0, most=_MOST_ENTRIES) or 1
        first, *given = self.source.paths
        if len(given) + 1 == count:
            return given
        named = SPLIT_NAME.fullmatch(first.name)
        if given or not named:
            raise FormatError(
                f"the model has {count} part(s), but {len(given) + 1} were given; pass them all as a list, "
                f"or only the first, named like {part_name('NAME', 1, count)}"
            )
        return [first.with_name(part_name(named["stem"], number + 1, count)) for number in range(1, count)]
