"""Saved sessions.

Little-endian: the header; the text's tokens and the context's, as int32; the last logits, if known, as
float32; the engine's state; and a CRC-32 of all that.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from framework import atomic
from framework.errors import FormatError, OptionError, reporting_memory
from framework.formats.file import File
from framework.generation.context import Context
from framework.loading.own_files import OwnFiles, is_model_file

if TYPE_CHECKING:
    from framework.generation.runner import Runner

_MAGIC = b"framework-state\n"
_VERSION = 1
# Magic, version, is shifted, the model's fingerprint, and the counts of tokens, context tokens and logits.
_HEADER = struct.Struct("<16sII32sQQQ")
_CHECKSUM = struct.Struct("<I")


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not Path(path).name:
        raise OptionError(f"expected the path of a session file, not {path!r}")
    return Path(path)


def _as_target(path: object, own_files: OwnFiles) -> Path:
    target = _as_path(path)
    atomic.check_target(target, overwrite=True)
    is_other = target.exists() and File(target).read(0, len(_MAGIC)) not in (_MAGIC, b"")
    if is_other and (target in own_files or is_model_file(target)):
        raise OptionError(f"{target} is part of a model, and not a session; save under another name")
    return target


@reporting_memory()
def write(path: object, runner: "Runner", tokens: list[int], context: Context) -> None:
    target = _as_target(path, runner.own_files)
    logits = np.empty(0) if context.logits is None else context.logits
    counts = len(tokens), len(context.tokens), logits.size
    parts: list[bytes | memoryview] = [
        _HEADER.pack(_MAGIC, _VERSION, context.is_shifted, runner.fingerprint, *counts),
        np.array(tokens + context.tokens, "<i4").tobytes(),
        logits.astype("<f4").tobytes(),
        runner.engine.save(context.sequence).data,
    ]
    with atomic.new_file(target, sum(map(len, parts)), overwrite=True) as file:
        checksum = 0
        for part in parts:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_CHECKSUM.pack(checksum))


@reporting_memory()
def read(path: object, runner: "Runner") -> tuple[list[int], Context]:
    source, engine = _as_path(path), runner.engine
    file = File(source)
    header = file.read(0, _HEADER.size)
    if not header.startswith(_MAGIC):
        raise FormatError(f"{source} is not a saved session")
    damaged = FormatError(f"the session {source} is cut short or damaged")
    if len(header) < _HEADER.size:
        raise damaged
    _, version, is_shifted, fingerprint, n_tokens, n_context, n_logits = _HEADER.unpack(header)
    if version != _VERSION:
        raise FormatError(f"the session {source} is of version {version}, and only {_VERSION} can be read")
    if fingerprint != runner.fingerprint:
        raise FormatError(
            f"the session {source} was saved with another model; restore it with the same weights, "
            "adapters, overrides, quantize and cache_type"
        )
    ids_end = 4 * (n_tokens + n_context)
    state_start = ids_end + 4 * n_logits
    size = state_start + engine.size(n_context)
    if file.size != _HEADER.size + size + _CHECKSUM.size or n_logits not in (0, engine.n_vocab):
        raise damaged
    body = file.view(_HEADER.size, size)
    if file.read(_HEADER.size + size, _CHECKSUM.size) != _CHECKSUM.pack(
        zlib.crc32(body.data, zlib.crc32(header))
    ):
        raise damaged
    ids = body[:ids_end].view("<u4")
    if ids.max(initial=0) >= engine.n_vocab:
        raise damaged
    context = Context(engine, engine.restore(n_context, body[state_start:]), ids[n_tokens:].tolist())
    context.is_shifted = bool(is_shifted)
    context.logits = body[ids_end:state_start].view("<f4")[None].copy() if n_logits and n_context else None
    return ids[:n_tokens].tolist(), context
