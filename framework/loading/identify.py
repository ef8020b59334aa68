"""Works out what a file is: its container, then the first reading of it that fits."""

import collections
import contextlib
import functools
import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import attrs

from framework.errors import (
    Error,
    FormatError,
    OptionError,
    PluginError,
    UnsupportedError,
    VersionMismatchError,
    blaming,
)
from framework.formats.container import Container, Source
from framework.formats.file import TruncatedError
from framework.formats.foreign import explain
from framework.formats.legacy import PartlyReadError
from framework.loading import generation_defaults, judges, pooling
from framework.loading.info import Assumption, DroppedReading, ModelInfo
from framework.loading.options import ReadOptions
from framework.loading.overrides import Watched, no_such_setting
from framework.loading.preset import Preset
from framework.loading.registry import Registry, reason_of
from framework.loading.sentence_files import with_sentence_files
from framework.loading.weight_sizes import weight_sizes
from framework.native.library import extension_problem
from framework.plugin.architecture import Blueprint, Checkpoint, Reading
from framework.plugin.classifiers import HEAD_TENSOR


@attrs.frozen
class Identified:
    container: Container
    plugin: str
    reading: Reading
    checkpoint: Checkpoint
    blueprint: Blueprint
    dropped: tuple[DroppedReading, ...] = ()
    preset: Preset = attrs.Factory(Preset)

    def for_context(self, context_length: int | None) -> "Identified":
        """Described again, since a few models' maths depends on the context in use."""
        if context_length is None:
            return self
        checkpoint = attrs.evolve(self.checkpoint, asked_context=int(context_length))
        with blaming(self.container.source.path), blaming_plugin(self.plugin):
            blueprint = self.reading.architecture.describe(checkpoint)
            blueprint.check(checkpoint.tensors)
        return attrs.evolve(self, checkpoint=checkpoint, blueprint=blueprint)

    @functools.cached_property
    def pooled(self) -> tuple[pooling.EmbeddingInfo, pooling.Classifier | None]:
        return pooling.read_pooling(self.checkpoint, self.blueprint.width, self.reading.architecture.judge)

    def info(self, quantize: str | None = None) -> ModelInfo:
        values, tensors, blueprint = self.checkpoint.values, self.checkpoint.tensors.values(), self.blueprint
        source, task = self.container.source, pooling.task_of(self.checkpoint)
        loaded_bytes, copy_bytes = weight_sizes(self.checkpoint, blueprint, quantize)
        return ModelInfo(
            path=source.path,
            name=str(values.get("general.name") or source.name),
            architecture=self.reading.architecture.name,
            plugin=self.plugin,
            container=self.container.name,
            format=self.reading.format,
            era=self.reading.era,
            n_parameters=sum(tensor.size for tensor in tensors),
            n_vocab=blueprint.n_vocab,
            n_layer=blueprint.n_layer,
            width=blueprint.width,
            context_length=blueprint.context_length,
            weight_bytes=sum(tensor.nbytes for tensor in tensors),
            tensor_types=dict(collections.Counter(str(tensor.type) for tensor in tensors).most_common()),
            assumptions=tuple(
                Assumption(key, values.get(key), why) for key, why in self.checkpoint.assumed.items()
            ),
            dropped=self.dropped,
            loaded_bytes=loaded_bytes,
            copy_bytes=copy_bytes if task == "generate" else 0,
            generation_defaults=generation_defaults.as_options(values),
            is_encoder=self.checkpoint.is_encoder,
            task=task,
            embedding=self.pooled[0],
            metadata=dict(values),
        )


def open_container(source: Source, registry: Registry) -> Container:
    bugs: dict[str, BaseException] = {}
    for _, container in registry.ask("open_container", bugs, source=source):
        return cast(Container, container)
    message = f"not a model: {explain(source.head())}{_broken_plugins(registry)}"
    raise FormatError(message) from next(iter(bugs.values()), None)


@attrs.frozen
class _Attempts:
    """What became of the plugins' readings of one file."""

    claims: list[Identified] = attrs.Factory(list)
    mismatches: list[tuple[Reading, VersionMismatchError]] = attrs.Factory(list)
    refusals: list[tuple[Reading, Error]] = attrs.Factory(list)  # by bundled plugins
    bugs: dict[str, BaseException] = attrs.Factory(dict)  # by the plugin's name


def identify(container: Container, registry: Registry, options: ReadOptions) -> Identified:
    attempts = _try_readings(container, registry, options)
    claims = attempts.claims
    # A plugin that cannot run does not stand in another's way.
    able = claims
    if claims[1:] or attempts.refusals:
        able = [claim for claim in claims if not extension_problem(claim.reading.architecture.extension)]
    if attempts.refusals and all(registry.is_bundled(claim.plugin) for claim in able):
        raise attempts.refusals[0][1]
    if not claims:
        is_forced = bool(options.architecture or options.format or options.plugin)
        raise _nothing_fits(container, registry, attempts, is_forced)
    claims = able or claims
    winner = _best(claims, registry)
    why = (
        "which is more specific" if winner.reading.is_specific else f"of the installed plugin {winner.plugin}"
    )
    outranked = f"it fits, but so does {winner.reading.architecture.name}, {why}"
    reasons = [
        *attempts.mismatches,
        *attempts.refusals,
        *((claim.reading, outranked) for claim in claims if claim is not winner),
    ]
    dropped = (DroppedReading(each.architecture.name, each.format, str(why)) for each, why in reasons)
    return attrs.evolve(winner, dropped=tuple(dropped))


def _try_readings(container: Container, registry: Registry, options: ReadOptions) -> _Attempts:
    attempts = _Attempts()
    answers = registry.ask("read_model", attempts.bugs, container=container)
    offered = [(plugin, reading) for plugin, readings in answers for reading in readings]
    if options.plugin in attempts.bugs:
        return attempts
    for plugin, readings in _candidates(container, offered, options).items():
        for reading in readings:
            try:
                attempt = _attempt(container, reading, options.overrides or {})
                attempts.claims.append(Identified(container, plugin, reading, *attempt))
                break
            except VersionMismatchError as mismatch:
                attempts.mismatches.append((reading, mismatch))
            except Error as refusal:
                if not registry.is_bundled(plugin):
                    raise
                attempts.refusals.append((reading, refusal))
                break
            except Exception as bug:
                attempts.bugs.setdefault(plugin, bug)
                registry.report(plugin, f"reading {reading.format}", bug)
    return attempts


def _best(claims: list[Identified], registry: Registry) -> Identified:
    """The user's own plugin goes before ours, so that our adding its architecture changes nothing."""
    claims = [claim for claim in claims if claim.reading.is_specific] or claims
    if claims[1:]:
        claims = [claim for claim in claims if not registry.is_bundled(claim.plugin)] or claims
    if claims[1:]:
        names = " and ".join(sorted(claim.plugin for claim in claims))
        raise PluginError(f"the plugins {names} all claim this file; choose one with plugin= (--plugin)")
    return claims[0]


def _candidates(
    container: Container, offered: list[tuple[str, Reading]], options: ReadOptions
) -> dict[str, list[Reading]]:
    """Each plugin's readings, less those that the options rule out."""
    names: dict[str, Callable[[str, Reading], tuple[str, ...]]] = {
        "plugin": lambda plugin, _: (plugin,),
        "architecture": lambda _, reading: (reading.architecture.name, *reading.architecture.gguf_names),
        "format": lambda _, reading: (reading.format, *([] if reading.only_if_forced else [container.name])),
    }
    for option, names_of in names.items():
        if (wanted := getattr(options, option)) is not None and offered:
            choices = ", ".join(sorted({names_of(*each)[0] for each in offered}))
            offered = [each for each in offered if wanted in names_of(*each)]
            if not offered:
                raise OptionError(f"{option} is {wanted!r}, but for this file it can only be: {choices}")
    candidates: dict[str, list[Reading]] = {}
    for plugin, reading in offered:
        if options.format or not reading.only_if_forced:
            candidates.setdefault(plugin, []).append(reading)
    return candidates


def _attempt(
    container: Container, reading: Reading, overrides: Mapping[str, Any]
) -> tuple[Checkpoint, Blueprint]:
    architecture = reading.architecture
    stated = attrs.evolve(reading.read(), is_encoder=architecture.is_encoder)
    if architecture.judge:
        stated = judges.as_judge_if_named(container, stated, architecture.judge)
    stated = with_sentence_files(container, stated)
    overrides = {stated.full_key(key): value for key, value in overrides.items()}
    values = Watched({**stated.values, **overrides})
    assumed = {key: grounds for key, grounds in stated.assumed.items() if key not in overrides}
    trial = stated.trial if stated.trial and stated.full_key(stated.trial.key) in assumed else None
    checkpoint = attrs.evolve(stated, values=values, assumed=assumed, trial=trial)
    blueprint = architecture.describe(checkpoint)
    checkpoint = _with_head_apart(checkpoint, blueprint)
    blueprint.check(checkpoint.tensors)
    read_later = generation_defaults.KEYS | set(map(stated.full_key, pooling.KEYS))
    for key in overrides.keys() - values.asked - stated.values.keys() - {"general.name", *read_later}:
        if not key.startswith("tokenizer."):  # those are checked with the vocabulary
            raise no_such_setting(key, values.asked | read_later)
    if architecture.judge:
        checkpoint = judges.with_verdicts(checkpoint, architecture.judge)
    return checkpoint, blueprint


def _with_head_apart(checkpoint: Checkpoint, blueprint: Blueprint) -> Checkpoint:
    tensors = dict(checkpoint.tensors)
    names = (
        set(filter(HEAD_TENSOR.fullmatch, tensors)) - blueprint.required.keys() - blueprint.optional.keys()
    )
    head = {name: tensors.pop(name) for name in sorted(names)}
    return attrs.evolve(checkpoint, tensors=tensors, head={**head, **checkpoint.head}) if head else checkpoint


@contextlib.contextmanager
def blaming_plugin(plugin: str) -> Iterator[None]:
    """What is no `Error` is the plugin's bug."""
    try:
        yield
    except Error:
        raise
    except Exception as bug:
        raise _plugin_failure(plugin, bug) from bug


def _plugin_failure(plugin: str, bug: BaseException, doing: str = "on this file") -> PluginError:
    error = PluginError(f"the plugin {plugin} failed {doing}: {reason_of(bug)}{_raised_at(bug)}")
    error.__cause__ = bug
    return error


def _raised_at(bug: BaseException) -> str:
    frames = traceback.extract_tb(bug.__traceback__)
    return f" (at {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""


def _nothing_fits(container: Container, registry: Registry, attempts: _Attempts, is_forced: bool) -> Error:
    failures = attempts.mismatches
    # A reading that understood the file explains more than the bug of a plugin that may have no part in it.
    if attempts.bugs and not any(_evidence(mismatch) for _, mismatch in failures):
        return _plugin_failure(*next(iter(attempts.bugs.items())))
    if not failures:
        stated = container.stated_architecture
        for plugin, bug in registry.import_errors.items():
            if stated and stated.replace("_", "-").startswith(plugin.partition("@")[0].replace("_", "-")):
                return _plugin_failure(plugin, bug, "to load")
        subject = f"the architecture {stated!r}" if stated else f"this {container.label} file"
        error = UnsupportedError(
            f"no plugin implements {subject} (installed: {', '.join(registry.architectures()) or 'none'}); "
            f"install a plugin package for it, or start one with `framework plugins new NAME`"
            f"{_broken_plugins(registry)}"
        )
        error.__cause__ = next(iter(registry.import_errors.values()), None)
        return error
    # The reading that understood most of the file knows best what is wrong with it.
    best = max((mismatch for _, mismatch in failures), key=_evidence)
    if isinstance(best.__cause__, TruncatedError):
        return best.__cause__
    if _evidence(best) or (len(failures) == 1 and not is_forced):
        return FormatError(
            f"{best}; the file is cut short or damaged, or is a variant that is not implemented"
        )
    reasons = "".join(f"\n  as {each.architecture.name}, {each.format}: {why}" for each, why in failures)
    other = "is not what the options say" if is_forced else "no plugin knows its architecture"
    return FormatError(
        f"no reading fits; the file is damaged, or {other}{reasons}{_broken_plugins(registry)}"
    )


def _evidence(mismatch: VersionMismatchError) -> float:
    return mismatch.evidence if isinstance(mismatch, PartlyReadError) else math.inf


def _broken_plugins(registry: Registry) -> str:
    return "".join(f"\n  the plugin {name} is broken: {reason}" for name, reason in registry.problems.items())
