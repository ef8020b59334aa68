"""The three ways in: `sniff`, `load_tokenizer` and `load`."""

import functools
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from framework.errors import FormatError, OptionError
from framework.formats.container import Container, Source
from framework.identify import Identified, blaming, identify, open_container, with_vocabulary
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
    reading = parse_options(ReadOptions, options)
    return _identify(_open(locate(path), reading), reading).info()


def load_tokenizer(path: Location, **options: Any) -> "Tokenizer":
    """A model's tokenizer, or one from a tokenizer.json, a SentencePiece model or a World list.

    A GGUF file or a checkpoint needs no plugin for this, and no tensors.
    """
    reading = parse_options(ReadOptions, options)
    return _ready_tokenizer(reading) or _build_tokenizer(_read_vocabulary(path, reading), _registry(reading))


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
    make_tokenizer = functools.partial(_tokenizer_of, found.checkpoint, info, loading)
    return Model(info, Runner(found, engine, make_tokenizer, context_length, loading))


def find_model(path: Location, options: ReadOptions) -> Identified:
    """The model with nothing left open, which may take running it."""
    found = _identify(_open(locate(path), options), options)
    if found.checkpoint.trial is None:
        return found
    from framework.trial import settle

    # Only how the model is run carries over: an adapter or a conversion would cost time and settle nothing.
    running = LoadOptions()
    if isinstance(options, LoadOptions):
        report = options.progress
        running = LoadOptions(
            threads=options.threads,
            kernels=options.kernels,
            progress=(lambda _: report(0)) if report else None,
        )
    with blaming(found.container.source.path):
        return settle(found, running)


def _registry(options: ReadOptions) -> Registry:
    return options.registry or default_registry()


def _open(paths: tuple[Path, ...], options: ReadOptions) -> Container:
    with blaming(paths[0]):
        return open_container(Source(paths, options.mmap), _registry(options))


def _identify(container: Container, options: ReadOptions) -> Identified:
    given = _given_vocabulary(options)
    with blaming(container.source.path):
        found = identify(container, _registry(options), options)
        return with_vocabulary(found, given, options.overrides or {})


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
    from framework.text.files import read_loose_vocabulary

    needs_model = bool(options.overrides) or options.tokenizer is not None
    paths = locate(path, weights=needs_model)
    with blaming(paths[0]):
        if not needs_model and (vocabulary := read_loose_vocabulary(paths[0])):
            return vocabulary
        container = _open(paths, options)
        vocabulary = (
            None if needs_model else container.own_vocabulary(_default_pre(container, _registry(options)))
        )
        if vocabulary is None:
            checkpoint = _identify(container, options).checkpoint
            vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        if vocabulary is None:
            raise FormatError("this model comes without a tokenizer")
        return vocabulary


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


def _tokenizer_of(checkpoint: Checkpoint, info: ModelInfo, options: ReadOptions) -> "Tokenizer | None":
    if ready := _ready_tokenizer(options):
        return ready
    with blaming(info.path):
        vocabulary = checkpoint.read_vocabulary(checkpoint.values)
        return None if vocabulary is None else _build_tokenizer(vocabulary, _registry(options))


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
