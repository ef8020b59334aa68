"""What a file's header says, whether or not any plugin can run it."""

import collections
import contextlib
import math
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import attrs

from framework.errors import UnsupportedError
from framework.formats.container import Container
from framework.formats.gguf import Gguf
from framework.formats.huggingface import CONFIG, HuggingFaceFolder
from framework.formats.json_files import read_json
from framework.validation import is_integer

# GGUF's key after the architecture's name, then those of checkpoints.
_SIZES = {
    "n_vocab": ("vocab_size",),
    "n_layer": ("block_count", "num_hidden_layers", "n_layer", "num_layers"),
    "width": ("embedding_length", "hidden_size", "n_embd", "d_model"),
    "context_length": ("context_length", "max_position_embeddings", "n_positions"),
}


@attrs.frozen(kw_only=True)
class Header:
    """The fields are `ModelInfo`'s. What the file does not say is None."""

    path: Path
    name: str
    architecture: str | None
    container: str
    format: str
    n_parameters: int | None
    n_vocab: int | None
    n_layer: int | None
    width: int | None
    context_length: int | None
    weight_bytes: int | None
    tensor_types: Mapping[str, int]
    metadata: Mapping[str, Any]


def header_of(container: Container) -> Header | None:
    """None for a container that means nothing without a plugin. It raises if the file is damaged."""
    tensors: list[tuple[str, int, int]] = []  # each one's type, values and bytes
    if isinstance(container, Gguf):
        values, architecture = container.values, container.values.get("general.architecture")
        with contextlib.suppress(UnsupportedError):  # a type whose size is not known
            tensors = [(str(each.type), each.size, each.nbytes) for each in container.tensors.values()]
        stated = {key.removeprefix(f"{architecture}."): value for key, value in values.items()}
        if isinstance(tokens := values.get("tokenizer.ggml.tokens"), Sized):
            stated["vocab_size"] = len(tokens)
    elif isinstance(container, HuggingFaceFolder):
        config = container.folder / CONFIG
        values = read_json(container.source.open(config)) if config.exists() else {}
        architecture, inner = values.get("model_type"), values.get("text_config")
        entries = container.stored_entries().values()
        tensors = [(each.dtype.lower(), math.prod(each.shape), each.n_bytes) for each in entries]
        stated = values | (inner if isinstance(inner, dict) else {})
    else:
        return None
    sizes = {
        name: next((int(stated[key]) for key in keys if is_integer(stated.get(key))), None)
        for name, keys in _SIZES.items()
    }
    return Header(
        path=container.source.path,
        name=str(values.get("general.name") or container.source.name),
        architecture=None if architecture is None else str(architecture),
        container=container.name,
        format=container.label,
        n_parameters=sum(size for _, size, _ in tensors) or None,
        weight_bytes=sum(n_bytes for _, _, n_bytes in tensors) or None,
        tensor_types=dict(collections.Counter(kind for kind, _, _ in tensors).most_common()),
        metadata=values,
        **sizes,
    )
