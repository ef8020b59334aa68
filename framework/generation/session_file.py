"""Saved sessions.

Little-endian: the header; the text's tokens and the context's, as int32; the last logits, if known, as
float32; the parts of the engine's state, which native/runtime/cache.h describes; and a CRC-32 of all that.
Version 1 differs only in keeping all positions of a window, so that its shift floor is 0 or 1.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from framework import atomic
from framework.errors import FormatError, OptionError, OutOfMemoryError, reporting_memory
from framework.formats.file import Bytes, File
from framework.generation.context import Context
from framework.generation.stored import StoredContext
from framework.loading.own_files import OwnFiles, is_model_file
from framework.loading.paths import expanded

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_MAGIC = b"framework-state\n"
_VERSION = 2
# Magic, version, shift floor, the model's fingerprint, and the counts of tokens, context tokens and logits.
_HEADER = struct.Struct("<16sII32sQQQ")
_CHECKSUM = struct.Struct("<I")


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not Path(path).name:
        raise OptionError(f"expected the path of a session file, not {path!r}")
    return expanded(path)


def _as_target(path: object, own_files: OwnFiles) -> Path:
    target = _as_path(path)
    atomic.check_target(target, overwrite=True)
    is_other = target.exists() and File(target).read(0, len(_MAGIC)) not in (_MAGIC, b"")
    if is_other and (target in own_files or is_model_file(target)):
        raise OptionError(f"{target} is part of a model, and not a session; save under another name")
    return target


@reporting_memory()
def write(path: object, runner: "Runner", tokens: list[int], context: Context | StoredContext) -> None:
    target = _as_target(path, runner.own_files)
    logits = np.empty(0) if context.logits is None else context.logits
    counts = len(tokens), len(context.tokens), logits.size
    head = (
        _HEADER.pack(_MAGIC, _VERSION, context.shift_floor, runner.fingerprint, *counts)
        + np.array(tokens + context.tokens, "<i4").tobytes()
        + logits.astype("<f4").tobytes()
    )
    size = len(head) + sum(runner.engine.part_sizes(len(context.tokens)))
    with atomic.new_file(target, size, overwrite=True) as file:
        file.write(head)
        checksum = zlib.crc32(head)
        for part in context.parts():
            file.write(part.data)
            checksum = zlib.crc32(part.data, checksum)
        file.write(_CHECKSUM.pack(checksum))


@reporting_memory()
def read(path: object, runner: "Runner") -> tuple[list[int], Context | StoredContext]:
    source, engine = _as_path(path), runner.engine
    file = File(source)
    header = file.read(0, _HEADER.size)
    if not header.startswith(_MAGIC):
        raise FormatError(f"{source} is not a saved session")
    damaged = FormatError(f"the session {source} is cut short or damaged")
    if len(header) < _HEADER.size:
        raise damaged
    _, version, shift_floor, fingerprint, n_tokens, n_context, n_logits = _HEADER.unpack(header)
    if not 1 <= version <= _VERSION:
        raise FormatError(
            f"the session {source} is of version {version}, and only 1 to {_VERSION} can be read"
        )
    if fingerprint != runner.fingerprint:
        raise FormatError(
            f"the session {source} was saved with another model; restore it with the same weights, "
            "adapters, overrides, quantize and cache_type"
        )
    ids_end = 4 * (n_tokens + n_context)
    state_start = _HEADER.size + ids_end + 4 * n_logits
    if state_start > file.size or n_logits not in (0, engine.n_vocab):
        raise damaged
    sizes = engine.part_sizes(n_context, whole_windows=version == 1)
    if file.size != state_start + sum(sizes) + _CHECKSUM.size:
        raise damaged
    head = file.view(_HEADER.size, state_start - _HEADER.size)
    ids = head[:ids_end].view("<u4")
    if ids.max(initial=0) >= engine.n_vocab:
        raise damaged

    def parts() -> Iterator[Bytes]:
        offset, checksum = state_start, zlib.crc32(head.data, zlib.crc32(header))
        for size, wanted in zip(sizes, engine.part_sizes(n_context), strict=True):
            part = file.view(offset, size)
            offset, checksum = offset + size, zlib.crc32(part.data, checksum)
            yield part[size - wanted :]
        if file.read(offset, _CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise damaged

    tokens, evaluated = ids[:n_tokens].tolist(), ids[n_tokens:].tolist()
    logits = head[ids_end:].view("<f4")[None].copy() if n_logits and n_context else None
    try:
        return tokens, Context.restored(engine, evaluated, logits, shift_floor, parts())
    except OutOfMemoryError:  # the scheduler makes room when the session is next used
        return tokens, StoredContext(evaluated, logits, shift_floor, parts())
