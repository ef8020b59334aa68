"""Writes GGUF version 3.

The gguf package's writer wants each tensor whole in memory, and refuses the empty arrays that a vocabulary
without merges needs.
"""

import re
import reprlib
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from gguf.constants import GGUF_DEFAULT_ALIGNMENT, GGUFValueType

from framework.errors import UnsupportedError
from framework.formats.gguf import MAGIC
from framework.formats.strings import Strings
from framework.formats.tensor import Tensor
from framework.validation import is_integer, is_number

_TYPES = {np.dtype(kind.name.lower()): kind for kind in GGUFValueType if kind.name not in ("STRING", "ARRAY")}

# llama.cpp refuses a key of another type than it expects, and 10000 can arrive as 10000.0 or the reverse.
_REAL_KEYS = re.compile(r"(epsilon|freq_base|scale_linear|factor|\.yarn_\w+|clamp_kqv|max_alibi_bias)$")
_WHOLE_KEYS = re.compile(r"_(length|count|count_kv|size|dim|rank|layers|window|id)$")
_FLAG_KEYS = re.compile(r"\.(use_\w+|add_\w+|causal|finetuned)$")


def padding(size: int) -> bytes:
    """What must follow the header, or a tensor, of this size."""
    return bytes(-size % GGUF_DEFAULT_ALIGNMENT)


def header(values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """All that comes before the tensors' data, which must follow in the same order."""
    parts = [MAGIC, struct.pack("<IQQ", 3, len(tensors), len(values))]
    for key, value in values.items():
        kind, data = _encode(key, value)
        parts += [_string(key), struct.pack("<I", kind), data]
    offset = 0
    for name, tensor in tensors.items():
        n_dims = len(tensor.shape)
        parts += [_string(name), struct.pack(f"<I{n_dims}QIQ", n_dims, *tensor.shape, tensor.type.id, offset)]
        offset += tensor.nbytes + len(padding(tensor.nbytes))
    whole = b"".join(parts)
    return whole + padding(len(whole))


def _string(text: str | bytes) -> bytes:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return len(data).to_bytes(8, "little") + data


def _encode(key: str, value: Any) -> tuple[GGUFValueType, bytes]:
    if isinstance(value, str | bytes):
        return GGUFValueType.STRING, _string(value)
    if isinstance(value, np.ndarray):
        return GGUFValueType.ARRAY, struct.pack("<IQ", _TYPES[value.dtype], value.size) + value.tobytes()
    if isinstance(value, list | tuple | Strings):
        items = [_encode(key, each) for each in value]
        kind, *others = {kind for kind, _ in items} or {GGUFValueType.STRING}
        if not others:
            data = b"".join(data for _, data in items)
            return GGUFValueType.ARRAY, struct.pack("<IQ", kind, len(items)) + data
    elif (scalar := _scalar(key, value)) is not None:
        return _TYPES[scalar.dtype], scalar.tobytes()
    raise UnsupportedError(f"the setting {key} is {reprlib.repr(value)}, which GGUF cannot hold")


def _scalar(key: str, value: Any) -> np.generic | None:
    if isinstance(value, bool | np.bool_):
        return np.bool_(value)
    if not is_number(value):
        return None
    if _FLAG_KEYS.search(key) and value in (0, 1):
        return np.bool_(value)
    if not _REAL_KEYS.search(key) and (is_integer(value) or (_WHOLE_KEYS.search(key) and not value % 1)):
        kinds = np.uint32, np.int32, np.uint64, np.int64
        return next(
            (kind(value) for kind in kinds if np.iinfo(kind).min <= value <= np.iinfo(kind).max), None
        )
    return np.float64(value) if abs(value) > float(np.finfo(np.float32).max) else np.float32(value)
