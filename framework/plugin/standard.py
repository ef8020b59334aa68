"""Readings of GGUF files and Hugging Face checkpoints, which a plugin only has to describe."""

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from framework.errors import FormatError, VersionMismatchError
from framework.formats.container import Container
from framework.formats.gguf import Gguf
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Architecture, Checkpoint, HuggingFace, Reading
from framework.plugin.transformer import Transformer
from framework.text.embedded import gguf_vocabulary, own_vocabulary

_FUSED = ".attn_qkv."


def standard_readings(
    architecture: Architecture, container: Container, separate_qkv: bool = False
) -> Iterator[Reading]:
    """`separate_qkv` cuts a GGUF's `attn_qkv` into `attn_q`, `attn_k` and `attn_v`."""
    if isinstance(container, Gguf) and container.stated_architecture in architecture.gguf_names:
        read = functools.partial(_read_gguf, architecture, container, separate_qkv)
        yield Reading(architecture, f"gguf-v{container.version}", read)
    if isinstance(container, HuggingFaceFolder):
        for translation in architecture.huggingface:
            if container.stated_architecture in translation.model_types:
                read = functools.partial(_read_folder, architecture, translation, container)
                yield Reading(architecture, "safetensors", read)


def _read_gguf(architecture: Architecture, file: Gguf, separate_qkv: bool) -> Checkpoint:
    if file.values.get("general.type") == "adapter":
        raise FormatError("this is an adapter, not a model; load the model that it was trained on")
    if not file.tensors:
        raise FormatError("the file has no tensors; if it is a vocabulary, load_tokenizer reads it")
    checkpoint = Checkpoint(
        file.values, file.tensors, lambda values: gguf_vocabulary(values, architecture.default_pre)
    )
    is_fused = any(_FUSED in name for name in file.tensors)
    return _with_separate_qkv(checkpoint) if separate_qkv and is_fused else checkpoint


def _with_separate_qkv(checkpoint: Checkpoint) -> Checkpoint:
    shapes = Transformer.of(checkpoint).layer_shapes()
    tensors: dict[str, Tensor] = {}
    for name, tensor in checkpoint.tensors.items():
        if _FUSED not in name:
            tensors[name] = tensor
            continue
        if tensor.shape[-1] != shapes["attn_qkv"][-1] or len(tensor.shape) > 2:
            raise VersionMismatchError(f"{name} is {list(tensor.shape)}, which does not fit the heads")
        end = 0
        for layer in "attn_q", "attn_k", "attn_v":
            start, end = end, end + shapes[layer][-1]
            tensors[name.replace("attn_qkv", layer)] = _outputs(tensor, start, end)
    return attrs.evolve(checkpoint, tensors=tensors)


def _outputs(tensor: Tensor, start: int, end: int) -> Tensor:
    return tensor.reordered(lambda _: np.arange(start, end))


def _read_folder(
    architecture: Architecture, translation: HuggingFace, folder: HuggingFaceFolder
) -> Checkpoint:
    name = architecture.gguf_name
    translated = translation.settings(folder.config)
    computed = {key: value for key, value in translated.items() if isinstance(value, Tensor)}
    values = {"general.architecture": name} | {
        f"{name}.{key}": value
        for key, value in translated.items()
        if value is not None and key not in computed
    }
    naming = translation.naming
    stored = {key: entry.tensor() for key, entry in folder.entries.items() if not naming.is_ignored(key)}
    tensors = naming.apply(stored, Metadata(values).under(name)) | computed
    if folder.config.flag("tie_word_embeddings", translation.tied):
        # safetensors keeps one of two tied names, and not always the same one.
        if "output.weight" in tensors and "token_embd.weight" not in tensors:
            tensors["token_embd.weight"] = tensors.pop("output.weight")
    elif "output.weight" not in tensors:
        raise VersionMismatchError(
            "the output layer is missing, and config.json does not tie it to the embeddings"
        )
    return Checkpoint(values, tensors, lambda _: own_vocabulary(folder, architecture.default_pre))
