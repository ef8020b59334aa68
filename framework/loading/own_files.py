"""The files that a model is made of, which nothing that we write may replace."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from framework.formats import gguf, legacy
from framework.formats.file import File
from framework.formats.huggingface import CONFIG, is_companion
from framework.formats.safetensors import is_safetensors
from framework.loading.identify import Identified
from framework.loading.options import ReadOptions
from framework.loading.paths import expanded

if TYPE_CHECKING:
    from framework.loading.adapters.adapter import Adapter


class OwnFiles:
    """A model's parts, its adapters and its tokenizer, under any of their names."""

    def __init__(self, found: Identified, options: ReadOptions, adapters: Iterable["Adapter"]) -> None:
        named = [*found.container.source.paths, *(each.path for each in adapters), options.tokenizer]
        self._sources = [expanded(name).absolute() for name in named if isinstance(name, str | os.PathLike)]

    def __contains__(self, path: Path) -> bool:
        for source in self._sources:
            for file in _files_of(source):
                with contextlib.suppress(OSError):
                    if file.samefile(path):
                        return True
        return False


def _files_of(source: Path) -> Iterator[Path]:
    """A checkpoint's files, or a file and its later parts."""
    if source.is_dir() or source.suffix == ".safetensors":
        folder = source if source.is_dir() else source.parent
        yield from (file for file in folder.glob("*") if file.suffix != ".gguf")
        return
    split = gguf.SPLIT_NAME.fullmatch(source.name)
    parts = rf"{re.escape(split['stem'])}-\d+-of-{split['count']}\.gguf" if split else None
    pattern = re.compile(parts or rf"{re.escape(source.name)}\.\d+")
    yield source
    yield from (file for file in source.parent.glob("*") if pattern.fullmatch(file.name))


def is_model_file(path: Path) -> bool:
    """Whether an existing file holds any model's weights, or is among any checkpoint's other files."""
    head = File(path).read(0, 512)
    has_weights = head[:4] in (gguf.MAGIC, *legacy.MAGICS) or is_safetensors(head)
    return has_weights or any(
        is_companion(each.name) and each.with_name(CONFIG).exists() for each in (path, path.resolve())
    )
