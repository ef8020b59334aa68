"""`load`: from a name to a model that can answer."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import Any

from framework.api.model import Model
from framework.errors import OptionError, blaming
from framework.formats.codecs import Floats
from framework.generation.runner import Runner
from framework.loading.finding import find_model, tokenizer_of
from framework.loading.identify import Identified
from framework.loading.options import ReadOptions
from framework.loading.sources import Location
from framework.plugin.architecture import Blueprint
from framework.runtime.options import LoadOptions
from framework.runtime.start import start_engine
from framework.validation import parse_options

logger = logging.getLogger(__name__)


def load(path: Location, **options: Any) -> Model:
    """Opens a model: a file, the list of a split file's parts, a checkpoint's folder, or a hub name.

    The options are the fields of `LoadOptions`.
    """
    loading = parse_options(LoadOptions, options)
    found = settled_model(path, loading)
    info = found.info()
    with blaming(info.path):
        context_length = _context_length(found.blueprint, loading.context_length)
        engine = start_engine(found, loading)
    make_tokenizer = functools.partial(tokenizer_of, found.checkpoint, info, loading)
    return Model(info, Runner(found, engine, make_tokenizer, context_length, loading))


def settled_model(path: Location, options: ReadOptions) -> Identified:
    """The model with nothing left open, which may take running it."""
    found = find_model(path, options)
    if found.checkpoint.trial is None:
        return found
    from framework.loading.trial import settle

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
        return settle(found, functools.partial(_evaluate, running))


def _evaluate(options: LoadOptions, found: Identified, texts: Sequence[Sequence[int]]) -> list[Floats]:
    with contextlib.closing(start_engine(found, options)) as engine:
        return [engine.step([(engine.create(), ids, len(ids))]) for ids in texts]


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
