"""From what a user calls a model to what it is, and to its tokenizer. No weights are read."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from framework.errors import FormatError, NotFoundError, OptionError, PluginError, blaming, reporting_memory
from framework.formats.container import Container, Source
from framework.formats.gguf import Gguf
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.loading.generation_defaults import checkpoint_keys
from framework.loading.identify import Identified, identify, open_container
from framework.loading.info import ModelInfo
from framework.loading.options import ReadOptions, SniffOptions
from framework.loading.preset import Preset
from framework.loading.registry import Registry, default_registry
from framework.loading.sources import Located, Location, locate, tokenizer_folder
from framework.loading.vocabularies import (
    adjusted,
    tokenizer_for,
    with_pre_tokenizers,
    with_vocabulary,
    with_vocabulary_adjusted,
)
from framework.plugin.architecture import Checkpoint
from framework.plugin.predictors import PredictorAloneError
from framework.text.embedded import own_vocabulary
from framework.validation import parse_options

if TYPE_CHECKING:
    from framework.loading.header import Header
    from framework.text.tokenizer import Tokenizer
    from framework.text.vocabulary import Vocabulary

# A trial of this key is between whole readings, named by their formats.
FORMAT = "format"


@reporting_memory()
def sniff(path: Location, **options: Any) -> ModelInfo:
    """What the model is. Only its headers are read, also from the hub."""
    reading = parse_options(SniffOptions, options)
    found = _identified(locate(path, reading.revision, weights=False), reading)
    info = found.info(reading.quantize)
    if isinstance(found.container, HuggingFaceFolder):
        from framework.text.huggingface import own_chat_template

        if template := own_chat_template(found.container.folder):
            return attrs.evolve(info, metadata={"tokenizer.chat_template": template, **info.metadata})
    return info


@reporting_memory()
def pull(name: str, **options: Any) -> Path:
    """Downloads a model into the hub's cache, unless it could not be loaded, and returns its path."""
    reading = parse_options(ReadOptions, options)
    with contextlib.suppress(PredictorAloneError):  # it is of use beside its model
        found = find_model(name, reading)
        # A vocabulary that the files lack is its plugin's to find, perhaps on the hub.
        if "tokenizer.ggml.model" in found.checkpoint.assumed:
            found.checkpoint.read_vocabulary(found.checkpoint.values)
        return found.container.source.path
    return locate(name, reading.revision).source.path


@reporting_memory()
def read_header(path: Location, options: ReadOptions) -> "Header | None":
    from framework.loading.header import header_of

    container = _open(locate(path, options.revision, weights=False).source, options)
    with blaming(container.source.path):
        return header_of(container)


@reporting_memory()
def load_tokenizer(path: Location, **options: Any) -> "Tokenizer":
    """A model's tokenizer, or one from a tokenizer.json, a SentencePiece model or a World list.

    A GGUF file or a checkpoint needs no plugin for this, and no tensors.
    """
    reading = parse_options(ReadOptions, options)
    return _ready_tokenizer(reading) or tokenizer_for(_read_vocabulary(path, reading), _registry(reading))


def find_model(path: Location, options: ReadOptions) -> Identified:
    """It may still have a trial to settle. What the headers show to be of no use is not downloaded."""

    def check(source: Source) -> None:
        # Neither says anything against the model: a plugin may want the file itself.
        with contextlib.suppress(NotFoundError, PluginError):
            _identified(Located(source), options)

    return _identified(locate(path, options.revision, check=check), options)


def read_again(found: Identified, options: ReadOptions) -> Identified:
    """The same open files, under other options."""
    return _identify(found.container, found.preset, attrs.evolve(options, plugin=found.plugin))


def _registry(options: ReadOptions) -> Registry:
    return options.registry or default_registry()


def _open(source: Source, options: ReadOptions) -> Container:
    with blaming(source.path):
        return open_container(source, _registry(options))


def _identified(located: Located, options: ReadOptions) -> Identified:
    return _identify(_open(located.source, options), located.preset, options)


def _identify(container: Container, preset: Preset, options: ReadOptions) -> Identified:
    given = _given_vocabulary(options)
    with blaming(container.source.path):
        found = _with_preset(identify(container, _registry(options), options), preset, options)
        found = with_vocabulary_adjusted(found, _registry(options))
        found = with_vocabulary(found, given, options.overrides or {})
        defaults = checkpoint_keys(container, found.blueprint.context_length)
    checkpoint = _with_format_chosen(found.checkpoint, options.format)
    checkpoint = checkpoint.stating({key: defaults[key] for key in defaults if key not in checkpoint.values})

    def read_vocabulary(values: Mapping[str, Any]) -> "Vocabulary | None":
        try:
            vocabulary = checkpoint.read_vocabulary(values)
        finally:
            if given is None:
                container.require_unchanged()
        return None if vocabulary is None else with_pre_tokenizers(vocabulary, _registry(options))

    return attrs.evolve(found, checkpoint=attrs.evolve(checkpoint, read_vocabulary=read_vocabulary))


def _with_preset(found: Identified, preset: Preset, options: ReadOptions) -> Identified:
    changes = preset.changes(found.checkpoint.values)
    kept = {key: changes[key] for key in changes if key not in (options.overrides or ())}
    return attrs.evolve(found, checkpoint=found.checkpoint.stating(kept), preset=preset)


def _with_format_chosen(checkpoint: Checkpoint, chosen: str | None) -> Checkpoint:
    trial, key = checkpoint.trial, checkpoint.full_key(FORMAT)
    if not trial or trial.key != FORMAT or chosen not in trial.values:
        return checkpoint
    values = {each: value for each, value in checkpoint.values.items() if each != key}
    assumed = {each: grounds for each, grounds in checkpoint.assumed.items() if each != key}
    return attrs.evolve(checkpoint, values=values, assumed=assumed, trial=None)


def _ready_tokenizer(options: ReadOptions) -> "Tokenizer | None":
    if options.tokenizer is None:
        return None
    from framework.text.tokenizer import Tokenizer

    return options.tokenizer if isinstance(options.tokenizer, Tokenizer) else None


def _given_vocabulary(options: ReadOptions) -> "Vocabulary | None":
    if options.tokenizer is None:
        return None
    if ready := _ready_tokenizer(options):
        if any(key.startswith("tokenizer.") for key in options.overrides or ()):
            raise OptionError("a Tokenizer is used as it is; give the overrides to load_tokenizer instead")
        return ready.vocabulary
    with blaming("tokenizer="):
        return _read_vocabulary(options.tokenizer, ReadOptions(registry=options.registry))


def _read_vocabulary(path: Location, options: ReadOptions) -> "Vocabulary":
    from framework.text.files import read_loose_vocabulary, restated

    located = locate(path, options.revision, weights=False)
    source = located.source
    needs_model = bool(options.overrides) or options.tokenizer is not None
    if not needs_model and (folder := tokenizer_folder(path)):
        source = Source((folder,))
    with blaming(source.path):
        if not needs_model and source.path.exists() and (vocabulary := read_loose_vocabulary(source.path)):
            return adjusted(vocabulary, {}, _registry(options))
        container = _open(source, options)
        if not needs_model and (vocabulary := own_vocabulary(container, _default_pre(container, options))):
            stated = container.values if isinstance(container, Gguf) else {}
            vocabulary = restated(vocabulary, Metadata(located.preset.changes(stated)))
            return adjusted(vocabulary, stated, _registry(options))
        checkpoint = _identify(container, located.preset, options).checkpoint
        vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        if vocabulary is None:
            raise FormatError("this model comes without a tokenizer")
        return vocabulary


def _default_pre(container: Container, options: ReadOptions) -> str:
    if container.name == "gguf":
        for _, readings in _registry(options).ask("read_model", container=container):
            for reading in readings:
                return str(reading.architecture.default_pre)
    return "default"


@reporting_memory()
def tokenizer_of(checkpoint: Checkpoint, info: ModelInfo, options: ReadOptions) -> "Tokenizer | None":
    if ready := _ready_tokenizer(options):
        return ready
    with blaming(info.path):
        vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        if vocabulary is None:
            return None
        is_encoder = not checkpoint.settings.flag("attention.causal", True)
        return tokenizer_for(attrs.evolve(vocabulary, closes_texts=is_encoder), _registry(options))
