"""Knows a decoder that was trained to rerank, and gives it a classifier, as llama.cpp's converter does."""

import re
from collections.abc import Iterator

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.container import Container
from framework.formats.file import Bytes, File
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.plugin.architecture import Checkpoint
from framework.plugin.classifiers import LABELS, Judge, Pooling

_README_BYTES = 1 << 12


def as_judge_if_named(container: Container, checkpoint: Checkpoint, judge: Judge) -> Checkpoint:
    if "pooling_type" in checkpoint.settings:
        return checkpoint
    if not any(re.search(judge.names, name, re.IGNORECASE) for name in _names(container, checkpoint)):
        return checkpoint
    return checkpoint.assuming("pooling_type", int(Pooling.RANK), "its name is that of a reranker")


def _names(container: Container, checkpoint: Checkpoint) -> Iterator[str]:
    yield str(checkpoint.values.get("general.name"))
    if not isinstance(container, HuggingFaceFolder):
        yield container.source.path.name
        return
    folder = container.folder
    yield folder.parents[1].name if folder.parent.name == "snapshots" else folder.name
    yield str(container.config.get("_name_or_path"))
    if (folder / "README.md").is_file():
        start = File(folder / "README.md").read(0, _README_BYTES).decode(errors="replace")
        yield from re.findall(r"^# .*", start, re.MULTILINE)[:1]


def with_verdicts(checkpoint: Checkpoint, judge: Judge) -> Checkpoint:
    """Its classifier is two rows of its output layer. Which they are is found only when they are read."""
    if checkpoint.settings.get("pooling_type") != Pooling.RANK or checkpoint.head:
        return checkpoint
    output = checkpoint.tensors.get("output.weight") or checkpoint.tensors["token_embd.weight"]
    words = judge.yes, judge.no

    def read(start: int, stop: int) -> Bytes:
        vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        found = vocabulary.tokens.find([word.encode() for word in words]) if vocabulary else {}
        if len(found) < len(words) or max(found.values()) >= output.n_rows:
            raise FormatError(f"this reranker's vocabulary lacks the token {words[0]!r} or {words[1]!r}")
        ids = [found[word.encode()] for word in words[start:stop]]
        return np.vstack([output.floats(each, each + 1) for each in ids]).view(np.uint8)

    verdicts = Tensor(TensorType.F32, (output.width, 2), read)
    return attrs.evolve(checkpoint.stating({LABELS: list(words)}), head={"cls.output.weight": verdicts})
