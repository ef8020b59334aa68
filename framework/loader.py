"""The three ways in: `sniff`, `load_tokenizer` and `load`."""

import functools
import logging
from typing import TYPE_CHECKING, Any, cast

from framework.errors import FormatError, OptionError
from framework.formats.container import Container, Source
from framework.identify import Identified, blaming, identify, open_container
from framework.info import ModelInfo
from framework.options import LoadOptions, ReadOptions
from framework.plugin.architecture import Blueprint, Checkpoint
from framework.registry import Registry, default_registry
from framework.sources import Location, locate
from framework.validation import parse_options

if TYPE_CHECKING:
    from framework.model import Model
    from framework.text.tokenizer import Tokenizer
    from framework.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def sniff(path: Location, **options: Any) -> ModelInfo:
    """What the model is. Only its headers are read."""
    return find_model(path, parse_options(ReadOptions, options)).info()


def load_tokenizer(path: Location, **options: Any) -> "Tokenizer":
    """The model's tokenizer. A GGUF file or a checkpoint needs no plugin for this, and no tensors."""
    reading = parse_options(ReadOptions, options)
    registry = reading.registry or default_registry()
    container = _open(path, reading, weights=bool(reading.overrides))
    with blaming(container.source.path):
        vocabulary = (
            None if reading.overrides else container.own_vocabulary(_default_pre(container, registry))
        )
        if vocabulary is None:
            checkpoint = identify(container, registry, reading.overrides or {}).checkpoint
            vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        if vocabulary is None:
            raise FormatError("this model comes without a tokenizer")
        return _build_tokenizer(vocabulary, registry)


def load(path: Location, **options: Any) -> "Model":
    """Opens a model: a file, the list of a split file's parts, a checkpoint's folder, or a hub name.

    The options are the fields of `framework.options.LoadOptions`.
    """
    from framework.generation.runner import Runner
    from framework.model import Model
    from framework.runtime.loading import start_engine

    loading = parse_options(LoadOptions, options)
    found = find_model(path, loading)
    info = found.info()
    with blaming(info.path):
        context_length = _context_length(found.blueprint, loading.context_length)
        engine = start_engine(found, loading)
    registry = loading.registry or default_registry()
    make_tokenizer = functools.partial(_tokenizer_of, found.checkpoint, info, registry)
    return Model(info, Runner(found, engine, make_tokenizer, context_length, loading))


def find_model(path: Location, options: ReadOptions) -> Identified:
    container = _open(path, options)
    with blaming(container.source.path):
        return identify(container, options.registry or default_registry(), options.overrides or {})


def _open(path: Location, options: ReadOptions, weights: bool = True) -> Container:
    source = Source(locate(path, weights), options.mmap)
    with blaming(source.path):
        return open_container(source, options.registry or default_registry())


def _default_pre(container: Container, registry: Registry) -> str:
    if container.name == "gguf":
        for _, readings in registry.ask("read_model", container=container):
            for reading in readings:
                return str(reading.architecture.default_pre)
    return "default"


def _build_tokenizer(vocabulary: "Vocabulary", registry: Registry) -> "Tokenizer":
    from framework.text.tokenizer import build_tokenizer

    for _, tokenizer in registry.ask("build_tokenizer", vocabulary=vocabulary):
        return cast("Tokenizer", tokenizer)
    return build_tokenizer(vocabulary)


def _tokenizer_of(checkpoint: Checkpoint, info: ModelInfo, registry: Registry) -> "Tokenizer | None":
    with blaming(info.path):
        vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        return None if vocabulary is None else _build_tokenizer(vocabulary, registry)


def _context_length(blueprint: Blueprint, asked: int | None) -> int:
    trained = blueprint.context_length
    if asked is None:
        return trained
    if asked > trained:
        if blueprint.fixed_context:
            raise OptionError(
                f"context_length is {asked}, but this model has learned only {trained} positions; "
                f"use {trained} or less"
            )
        logger.warning(
            "context_length is %d, but the model was trained for %d: expect worse text", asked, trained
        )
    return int(asked)
