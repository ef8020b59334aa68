"""Readings of GGUF files and Hugging Face checkpoints, which a plugin only has to describe."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator

import attrs

from framework.errors import FormatError, UnsupportedError, VersionMismatchError
from framework.formats.container import Container
from framework.formats.gguf import Gguf
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Architecture, Checkpoint, HuggingFace, Reading
from framework.plugin.classifiers import HEAD_TENSOR, LABELS, NO_OUTPUT
from framework.plugin.decoder import with_separate_qkv
from framework.plugin.experts import SEPARATE_EXPERTS
from framework.plugin.hooks import hookimpl
from framework.plugin.transformer import refuse_unless
from framework.text.embedded import gguf_vocabulary, own_vocabulary

_BLOCK = re.compile(r"(?:^blk|\blayers)\.(\d{1,9})\.")
_PREDICTOR = re.compile(r"(^|\.)mtp[._]")
_TEXT_MODEL = re.compile(r"(model\.)?language_model\.|lm_head\.")
_TIED = "tie_word_embeddings"


def standard_hooks(
    *offered: Architecture, also: Callable[[Container], Iterable[Reading]] = lambda _: ()
) -> tuple[Callable[[], Iterable[Architecture]], Callable[[Container], Iterable[Reading]]]:
    """A plugin's `architectures` and `read_model`. `also` gives its readings of other containers."""

    @hookimpl
    def architectures() -> Iterable[Architecture]:
        return offered

    @hookimpl
    def read_model(container: Container) -> Iterator[Reading]:
        for architecture in offered:
            yield from standard_readings(architecture, container)
        yield from also(container)

    return architectures, read_model


def standard_readings(
    architecture: Architecture, container: Container, separate_qkv: bool = False
) -> Iterator[Reading]:
    """`separate_qkv` cuts a GGUF's `attn_qkv` into `attn_q`, `attn_k` and `attn_v`."""
    if isinstance(container, Gguf) and container.stated_architecture in architecture.gguf_names:
        read = functools.partial(_read_gguf, architecture, container, separate_qkv)
        yield Reading(architecture, f"gguf-v{container.version}", read)
    if isinstance(container, HuggingFaceFolder):
        for translation in architecture.huggingface:
            if (config := _text_config(translation, container)) is not None and translation.applies(config):
                read = functools.partial(_read_folder, architecture, translation, container, config)
                yield Reading(architecture, "safetensors", read)


def _read_gguf(architecture: Architecture, file: Gguf, separate_qkv: bool) -> Checkpoint:
    if file.values.get("general.type") == "adapter":
        raise FormatError("this is an adapter, not a model; load the model that it was trained on")
    if not file.tensors:
        raise FormatError("the file has no tensors; if it is a vocabulary, load_tokenizer reads it")
    refuse_unless(Metadata(file.values), {"prism.hadamard.version": None})  # its weights are rotated
    checkpoint = Checkpoint(
        file.values,
        file.tensors,
        lambda values: gguf_vocabulary(values, architecture.default_pre),
        is_encoder=architecture.is_encoder,
    )
    checkpoint = _without_predictors(checkpoint)
    if "expert_count" in checkpoint.settings:
        checkpoint = checkpoint.rearranged(SEPARATE_EXPERTS)
    return architecture.from_gguf(with_separate_qkv(checkpoint) if separate_qkv else checkpoint)


def _is_in_blocks(name: str, first: int, count: int) -> bool:
    found = _BLOCK.search(name)
    return found is not None and first <= int(found[1]) < first + count


def _without_predictors(checkpoint: Checkpoint) -> Checkpoint:
    """A file's last blocks may predict further tokens for speculation, and change no result."""
    stated = checkpoint.settings
    if not stated.integer("nextn_predict_layers", 0, least=0):
        return checkpoint
    n_block = stated.integer("block_count")
    count = stated.integer("nextn_predict_layers", most=n_block - 1)
    n_layer = n_block - count
    values = dict(checkpoint.values)
    del values[checkpoint.full_key("nextn_predict_layers")]
    for key in [key.removeprefix(stated.prefix) for key in values if key.startswith(stated.prefix)]:
        if not key.startswith("rope.") and isinstance(each := stated.get(key), list) and len(each) == n_block:
            values[stated.prefix + key] = stated.stored(key)[:n_layer]
    tensors = {
        name: tensor for name, tensor in checkpoint.tensors.items() if not _is_in_blocks(name, n_layer, count)
    }
    return attrs.evolve(checkpoint, values=values, tensors=tensors).stating({"block_count": n_layer})


def _text_config(translation: HuggingFace, folder: HuggingFaceFolder) -> Metadata | None:
    """The config of the text model, if it is one that `translation` is for."""
    config = folder.config
    if folder.stated_architecture in translation.model_types:
        return config.defaulting(translation.defaults)
    if folder.stated_architecture not in translation.multimodal:
        return None
    inner = config.nested("text_config")
    if inner.text("model_type", f"{folder.stated_architecture}_text") not in translation.model_types:
        return None
    tied = config.flag(_TIED, inner.flag(_TIED, True))
    values = {**(config.get("text_config") or {}), _TIED: tied}
    return Metadata(values).defaulting(translation.defaults)


def _text_tensors(translation: HuggingFace, folder: HuggingFaceFolder, config: Metadata) -> dict[str, Tensor]:
    """Without buffers, the layers that predict further tokens, and the parts for images and sound."""
    names = [name for name in folder.entries if not translation.naming.is_ignored(name)]
    if folder.stated_architecture not in translation.model_types:
        names = list(filter(_TEXT_MODEL.match, names))
    if "num_hidden_layers" in config and (count := config.integer("num_nextn_predict_layers", 0, least=0)):
        n_layer = config.integer("num_hidden_layers")
        names = [name for name in names if not _is_in_blocks(name, n_layer, count)]
    return {name: folder.entries[name].tensor() for name in names if not _PREDICTOR.search(name)}


def _read_folder(
    architecture: Architecture, translation: HuggingFace, folder: HuggingFaceFolder, config: Metadata
) -> Checkpoint:
    for place in () if architecture.is_encoder else (folder.config, config):
        refuse_unless(place, {"is_causal": True})
        if (both_ways := place.get("use_bidirectional_attention")) and both_ways != "vision":
            raise UnsupportedError("use_bidirectional_attention is not implemented; attention is causal")
    name = architecture.gguf_name
    translated = translation.settings(config)
    computed = {key: value for key, value in translated.items() if isinstance(value, Tensor)}
    values = {"general.architecture": name} | {
        f"{name}.{key}": value
        for key, value in translated.items()
        if value is not None and key not in computed
    }
    stored = _text_tensors(translation, folder, config)
    tensors = translation.naming.apply(stored, Metadata(values).under(name)) | computed
    is_classifier = f"{name}.{LABELS}" in values
    if architecture.is_encoder:
        values[f"{name}.attention.causal"] = False
        # Any other head is for another task, or was never trained.
        unused = {"output.weight", *(() if is_classifier else filter(HEAD_TENSOR.fullmatch, tensors))}
        tensors = {key: each for key, each in tensors.items() if key not in unused}
    elif config.flag(_TIED, translation.tied):
        # safetensors keeps one of two tied names, and not always the same one.
        if "output.weight" in tensors and "token_embd.weight" not in tensors:
            tensors["token_embd.weight"] = tensors.pop("output.weight")
    elif "output.weight" not in tensors:
        if not is_classifier and not (folder.folder / "modules.json").exists():
            raise VersionMismatchError(
                "the output layer is missing, and config.json does not tie it to the embeddings"
            )
        values[f"{name}.{NO_OUTPUT}"] = True
    return translation.finish(
        Checkpoint(
            values,
            tensors,
            lambda _: own_vocabulary(folder, architecture.default_pre),
            is_encoder=architecture.is_encoder,
        )
    )
