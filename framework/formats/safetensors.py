"""safetensors files. The library's reader would copy each tensor whole, and has no BF16 without torch."""

import reprlib
from typing import Any

from framework.errors import FormatError, UnsupportedError
from framework.formats.file import Cursor, File
from framework.formats.foreign import explain
from framework.formats.json_files import parse_json
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType

_LONGEST_JSON = 100_000_000  # the format's own limit


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _LONGEST_JSON


class Entry:
    """A tensor's record. Checkpoints hold buffers of types that we never read, so types are checked late."""

    def __init__(self, file: File, start: int, name: str, record: Any) -> None:
        self._file, self._name = file, name
        match record:
            case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [int(first), int(end)]} if (
                0 <= first <= end and all(isinstance(size, int) for size in shape)
            ):
                self.dtype, self.shape = dtype, tuple(shape[::-1]) or (1,)
                self._offset, self.n_bytes = start + first, end - first
            case _:
                raise FormatError(
                    f"{file.path.name} describes {name} as {reprlib.repr(record)}: it is damaged"
                )

    def require_whole(self) -> None:
        self._file.require(self._offset + self.n_bytes, f"the tensor {self._name}")

    def tensor(self) -> Tensor:
        if self.dtype not in ("F16", "BF16", "F32", "F64"):
            raise UnsupportedError(f"{self._name} has the type {self.dtype}; F16, BF16, F32 and F64 are read")
        return self._as(TensorType[self.dtype], self.shape)

    def as_bytes(self, shape: Shape | None = None) -> Tensor:
        """For a type of one byte that ggml lacks."""
        return self._as(TensorType.I8, shape or self.shape)

    def _as(self, kind: TensorType, shape: Shape) -> Tensor:
        tensor = Tensor.in_file(self._file, self._offset, kind, shape, self._name)
        if tensor.nbytes != self.n_bytes:
            raise FormatError(f"{self._name} takes {self.n_bytes} bytes, but its shape needs {tensor.nbytes}")
        return tensor


def read_entries(file: File) -> dict[str, Entry]:
    if not is_safetensors(head := file.read(0, 512)):
        raise FormatError(f"{file.path.name} is not a safetensors file: {explain(head)}")
    cursor = Cursor(file)
    header = parse_json(cursor.take(*cursor.unpack("Q")), f"the header of {file.path.name}")
    header.pop("__metadata__", None)
    entries = {name: Entry(file, cursor.offset, name, record) for name, record in header.items()}
    for entry in entries.values():  # even one that is never read shows that the file was cut short
        entry.require_whole()
    return entries
