"""Readings of GGUF files and Hugging Face checkpoints, which a plugin only has to describe."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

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
from framework.plugin.predictors import (
    is_in_block,
    like_last_block,
    only_predictor,
    predictor_names,
    refuse_alone,
    without_predictor,
)
from framework.plugin.transformer import refuse_unless
from framework.text.embedded import gguf_vocabulary, own_vocabulary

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
    for format_name, file in _files(architecture, container, separate_qkv):
        yield Reading(architecture, format_name, file.model, read_predictor=file.predictor)
    if assistant := architecture.assistant:
        named = attrs.evolve(architecture, gguf_names=assistant.gguf_names, huggingface=assistant.huggingface)
        refuse = functools.partial(refuse_alone, architecture.name)
        for format_name, file in _files(named, container, separate_qkv):
            yield Reading(architecture, format_name, refuse, read_predictor=file.assistant)


def _files(
    architecture: Architecture, container: Container, separate_qkv: bool
) -> "Iterator[tuple[str, _GgufFile | _Folder]]":
    if isinstance(container, Gguf) and container.stated_architecture in architecture.gguf_names:
        yield f"gguf-v{container.version}", _GgufFile(architecture, container, separate_qkv)
    if isinstance(container, HuggingFaceFolder):
        for translation in architecture.huggingface:
            if (config := _text_config(translation, container)) is not None and translation.applies(config):
                yield "safetensors", _Folder(architecture, translation, container, config)


@attrs.frozen
class _GgufFile:
    architecture: Architecture
    file: Gguf
    separate_qkv: bool

    def model(self) -> Checkpoint:
        return self._arranged(without_predictor(self._whole()))

    def predictor(self) -> Checkpoint | None:
        layers = only_predictor(self._whole())
        return layers and self._arranged(layers)

    def assistant(self) -> Checkpoint:
        return attrs.evolve(self._whole(), is_predictor=True)

    def _whole(self) -> Checkpoint:
        file, default_pre = self.file, self.architecture.default_pre
        if file.values.get("general.type") == "adapter":
            raise FormatError("this is an adapter, not a model; load the model that it was trained on")
        if not file.tensors:
            raise FormatError("the file has no tensors; if it is a vocabulary, load_tokenizer reads it")
        refuse_unless(Metadata(file.values), {"prism.hadamard.version": None})  # its weights are rotated
        return Checkpoint(
            file.values,
            file.tensors,
            lambda values: gguf_vocabulary(values, default_pre),
            is_encoder=self.architecture.is_encoder,
        )

    def _arranged(self, checkpoint: Checkpoint) -> Checkpoint:
        if "expert_count" in checkpoint.settings:
            checkpoint = checkpoint.rearranged(SEPARATE_EXPERTS)
        return self.architecture.from_gguf(with_separate_qkv(checkpoint) if self.separate_qkv else checkpoint)


@attrs.frozen
class _Folder:
    architecture: Architecture
    translation: HuggingFace
    folder: HuggingFaceFolder
    config: Metadata

    def model(self) -> Checkpoint:
        return self._read({name: name for name in self._text_names()})

    def predictor(self) -> Checkpoint | None:
        if not (names := predictor_names(self.folder.entries, self.config)):
            return None
        names |= {name: name for name in self._text_names() if not is_in_block(name)}
        return self.architecture.from_gguf(like_last_block(self._read(names)))

    def assistant(self) -> Checkpoint:
        return attrs.evolve(self.model(), is_predictor=True)

    def _text_names(self) -> list[str]:
        """Without the layers that predict further tokens, and the parts for images and sound."""
        apart = predictor_names(self.folder.entries, self.config)
        is_all_text = self.folder.stated_architecture in self.translation.model_types
        return [
            name
            for name in self.folder.entries
            if name not in apart and (is_all_text or _TEXT_MODEL.match(name))
        ]

    def _read(self, names: Mapping[str, str]) -> Checkpoint:
        """`names` are the tensors to read, with what the translation is to take each for."""
        entries, naming = self.folder.entries, self.translation.naming
        stored = {new: entries[name].tensor() for name, new in names.items() if not naming.is_ignored(name)}
        return _read_folder(self.architecture, self.translation, self.folder, self.config, stored)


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


def _read_folder(
    architecture: Architecture,
    translation: HuggingFace,
    folder: HuggingFaceFolder,
    config: Metadata,
    stored: Mapping[str, Tensor],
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
