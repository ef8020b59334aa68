"""`load`: from a name to a model that can answer."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import Any

import attrs

from framework.api import cache_check, predictors
from framework.api.model import Model
from framework.errors import OptionError, UnsupportedError, blaming, reporting_memory
from framework.formats.codecs import Floats
from framework.generation.options import GenerationOptions
from framework.generation.runner import Runner
from framework.loading.finding import find_model, tokenizer_of
from framework.loading.identify import Identified
from framework.loading.options import ReadOptions
from framework.loading.sources import Location
from framework.plugin.architecture import Blueprint
from framework.plugin.predictors import PredictorAloneError
from framework.runtime.engine import Engine
from framework.runtime.options import LoadOptions
from framework.runtime.start import start_engine
from framework.validation import parse_options

_SHARED_WITH_DRAFT = ("batch_size", "threads", "kernels", "mmap", "registry")

logger = logging.getLogger(__name__)


@reporting_memory()
def load(path: Location, **options: Any) -> Model:
    """Opens a model: a file, the list of a split file's parts, a folder, or a model's name.

    The options are the fields of `LoadOptions`.
    """
    loading = parse_options(LoadOptions, options)
    defaults = dict(loading.generation_defaults or {})
    parse_options(GenerationOptions, defaults)
    found = settled_model(path, loading)
    loading = _with_preset(loading, found)
    found = found.for_context(loading.context_length)
    info = found.info(loading.quantize)
    info = attrs.evolve(info, generation_defaults={**info.generation_defaults, **defaults})
    if loading.lora is not None:
        from framework.loading.adapters.adapter import as_adapters
        from framework.loading.adapters.reading import opened

        with blaming(info.path):
            loading = attrs.evolve(loading, lora=[opened(each, found) for each in as_adapters(loading.lora)])
    with blaming(info.path):
        if info.is_encoder and info.embedding.refusal:
            raise UnsupportedError(info.embedding.refusal)
        context_length = _context_length(found.blueprint, loading.context_length, info.embedding.max_tokens)
        engine = _start_checked(found, loading)
    make_tokenizer = functools.partial(tokenizer_of, found.checkpoint, info, loading)
    model = Model(info, Runner(found, engine, make_tokenizer, context_length, loading))
    with contextlib.ExitStack() as unless_ready:
        unless_ready.callback(model.close)
        if loading.draft == "auto":
            predictors.start_if_any(model.runner, found, loading)
        elif loading.draft not in ("lookup", None):
            with blaming("draft"):
                _load_draft(model.runner, found, loading)
        unless_ready.pop_all()
    return model


@reporting_memory()
def settled_model(path: Location, options: ReadOptions) -> Identified:
    """The model with nothing left open, which may take running it."""
    found = find_model(path, options)
    if found.checkpoint.trial is None:
        return found
    from framework.loading.trial import settle

    # Only how the model is run carries over: an adapter or a conversion would cost time and settle nothing.
    running = LoadOptions()
    if isinstance(options, LoadOptions):
        running = _as_rehearsal(
            LoadOptions(
                threads=options.threads, kernels=options.kernels, mmap=options.mmap, progress=options.progress
            )
        )
    with blaming(found.container.source.path):
        return settle(found, options, functools.partial(_evaluate, running))


def _load_draft(runner: Runner, found: Identified, options: LoadOptions) -> None:
    shared = {name: getattr(options, name) for name in _SHARED_WITH_DRAFT}
    # It stays on this machine, where its many short steps wait for no network.
    shared["device"] = [name for name in options.device if not name.upper().startswith("RPC")] or "auto"
    with contextlib.suppress(PredictorAloneError):
        return runner.adopt_draft(load(options.draft, draft=None, **shared).runner)
    return predictors.start_given(runner, found, options)


def _with_preset(options: LoadOptions, found: Identified) -> LoadOptions:
    if found.preset.adapters:
        from framework.loading.adapters.adapter import as_adapters

        options = attrs.evolve(options, lora=[*found.preset.adapters, *as_adapters(options.lora)])
    if options.context_length is None and (length := found.preset.context_length):
        options = attrs.evolve(options, context_length=min(length, found.blueprint.context_length))
    return options


def _start_checked(found: Identified, options: LoadOptions) -> Engine:
    if found.checkpoint.is_encoder or not cache_check.is_in_doubt(found, options):
        return start_engine(found, options)
    ids = cache_check.probe_tokens(found, options)
    [exact] = _evaluate(attrs.evolve(_as_rehearsal(options), cache_type=None), found, [ids])
    with contextlib.ExitStack() as unless_sound:
        engine = unless_sound.enter_context(contextlib.closing(start_engine(found, options)))
        cache_check.require_close(exact, _logits(engine, ids))
        unless_sound.pop_all()
    return engine


def _as_rehearsal(options: LoadOptions) -> LoadOptions:
    """For a load before the real one, which can be cancelled but is no progress."""
    report = options.progress
    return attrs.evolve(options, progress=(lambda _: report(0)) if report else None)


def _evaluate(options: LoadOptions, found: Identified, texts: Sequence[Sequence[int]]) -> list[Floats]:
    with contextlib.closing(start_engine(found, options)) as engine:
        return [_logits(engine, ids) for ids in texts]


def _logits(engine: Engine, ids: Sequence[int]) -> Floats:
    sequence = engine.create()
    logits = engine.step([(sequence, ids, len(ids))])
    engine.release(sequence)
    return logits


def _context_length(blueprint: Blueprint, asked: int | None, authors: int | None) -> int:
    trained = blueprint.context_length
    if authors and not blueprint.fixed_context:
        trained = max(trained, authors)
    if asked is None:
        return min(authors or trained, trained)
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
