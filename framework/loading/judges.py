"""Knows a decoder that was trained to rerank, and gives it a classifier, as llama.cpp's converter does."""

import re
from collections.abc import Iterator

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.container import Container, cached_repository
from framework.formats.file import Bytes, File
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.loading.pooling import IS_JUDGE, VERDICTS
from framework.plugin.architecture import EMBEDDINGS, OUTPUT, Checkpoint
from framework.plugin.classifiers import LABELS, Judge, Pooling

_README_BYTES = 1 << 12


def as_judge_if_named(container: Container, checkpoint: Checkpoint, judge: Judge) -> Checkpoint:
    stated = checkpoint.settings.get("pooling_type")
    if stated not in (None, Pooling.RANK):
        return checkpoint
    if not any(re.search(judge.names, name, re.IGNORECASE) for name in _names(container, checkpoint)):
        return checkpoint
    if stated:  # a copy whose two rows were made a classifier
        return checkpoint.stating({IS_JUDGE: True})
    return checkpoint.assuming("pooling_type", int(Pooling.RANK), "its name is that of a reranker")


def _names(container: Container, checkpoint: Checkpoint) -> Iterator[str]:
    yield str(checkpoint.values.get("general.name"))
    if not isinstance(container, HuggingFaceFolder):
        yield container.source.path.name
        return
    folder = container.folder
    yield (cached_repository(folder) or folder).name
    yield str(container.config.get("_name_or_path"))
    if (folder / "README.md").is_file():
        start = File(folder / "README.md").read(0, _README_BYTES).decode(errors="replace")
        yield from re.findall(r"^# .*", start, re.MULTILINE)[:1]


def with_verdicts(checkpoint: Checkpoint, judge: Judge) -> Checkpoint:
    """Its classifier is two rows of its output layer. Which they are is found only when they are read."""
    if checkpoint.settings.get("pooling_type") != Pooling.RANK or checkpoint.head:
        return checkpoint
    output = checkpoint.tensors.get(OUTPUT) or checkpoint.tensors[EMBEDDINGS]
    stated = checkpoint.settings.integers(VERDICTS, least=0)[:2] if VERDICTS in checkpoint.settings else []
    words = [judge.yes, judge.no][: len(stated) or 2]

    def read(start: int, stop: int) -> Bytes:
        ids = stated or _token_ids(checkpoint, words)
        if len(ids) < len(words) or max(ids) >= output.n_rows:
            raise FormatError(f"this reranker's vocabulary lacks a token for {judge.yes!r} or {judge.no!r}")
        return np.vstack([output.floats(each, each + 1) for each in ids[start:stop]]).view(np.uint8)

    verdicts = Tensor(TensorType.F32, (output.width, len(words)), read)
    return attrs.evolve(
        checkpoint.stating({LABELS: words, IS_JUDGE: True}), head={"cls.output.weight": verdicts}
    )


def _token_ids(checkpoint: Checkpoint, words: list[str]) -> list[int]:
    vocabulary = checkpoint.read_vocabulary(checkpoint.values)
    found = vocabulary.tokens.find([word.encode() for word in words]) if vocabulary else {}
    return [found[word.encode()] for word in words if word.encode() in found]
