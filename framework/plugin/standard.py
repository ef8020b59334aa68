"""Readings of the usual containers, which a plugin only has to describe."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from framework.errors import FormatError
from framework.formats.container import Container
from framework.formats.gguf import Gguf
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.plugin.architecture import Architecture, Blueprint, Checkpoint, HuggingFace, Reading
from framework.plugin.decoder import with_separate_qkv
from framework.plugin.experts import SEPARATE_EXPERTS
from framework.plugin.hooks import hookimpl
from framework.plugin.huggingface import Folder, text_config
from framework.plugin.predictors import (
    only_predictor,
    refuse_alone,
    without_predictor,
)
from framework.plugin.transformer import refuse_unless
from framework.plugin.unversioned import unversioned_readings
from framework.text.embedded import gguf_vocabulary


def standard_architecture(
    name: str,
    extension: str,
    describe: Callable[[Checkpoint], Blueprint],
    *huggingface: HuggingFace,
    fused_qkv: bool = False,
    from_gguf: Callable[[Checkpoint], Checkpoint] = lambda file: file,
    **fields: Any,
) -> Architecture:
    """An `Architecture` that has the same name in GGUF files, unless `fields` has `gguf_names`.

    Without `fused_qkv`, a GGUF file's `attn_qkv` is cut into `attn_q`, `attn_k` and `attn_v`.
    """
    fields.setdefault("gguf_names", (name,))
    return Architecture(
        name=name,
        extension=extension,
        describe=describe,
        huggingface=huggingface,
        from_gguf=from_gguf if fused_qkv else lambda file: with_separate_qkv(from_gguf(file)),
        **fields,
    )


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
    for layout in architecture.unversioned:
        yield from unversioned_readings(architecture, container, layout)
    if assistant := architecture.assistant:
        named = attrs.evolve(architecture, gguf_names=assistant.gguf_names, huggingface=assistant.huggingface)
        refuse = functools.partial(refuse_alone, architecture.name)
        for format_name, file in _files(named, container, separate_qkv):
            yield Reading(architecture, format_name, refuse, read_predictor=file.assistant)


def _files(
    architecture: Architecture, container: Container, separate_qkv: bool
) -> "Iterator[tuple[str, _GgufFile | Folder]]":
    if isinstance(container, Gguf) and container.stated_architecture in architecture.gguf_names:
        yield f"gguf-v{container.version}", _GgufFile(architecture, container, separate_qkv)
    if isinstance(container, HuggingFaceFolder):
        for translation in architecture.huggingface:
            if (config := text_config(translation, container)) is not None and translation.applies(config):
                yield "safetensors", Folder(architecture, translation, container, config)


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
