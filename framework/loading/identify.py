"""Works out what a file is: its container, then the first reading of it that fits."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import attrs

from framework.errors import (
    Error,
    FormatError,
    OptionError,
    PluginError,
    UnsupportedError,
    VersionMismatchError,
)
from framework.formats.container import Container, Source
from framework.formats.file import TruncatedError
from framework.formats.foreign import explain
from framework.formats.legacy import PartlyReadError
from framework.formats.metadata import Metadata
from framework.loading.info import Assumption, DroppedReading, ModelInfo
from framework.loading.options import ReadOptions
from framework.loading.registry import Registry
from framework.native.library import extension_problem
from framework.plugin.architecture import Blueprint, Checkpoint, Reading
from framework.validation import suggestion

if TYPE_CHECKING:
    from framework.text.vocabulary import Vocabulary


@attrs.frozen
class Identified:
    container: Container
    plugin: str
    reading: Reading
    checkpoint: Checkpoint
    blueprint: Blueprint
    dropped: tuple[DroppedReading, ...] = ()

    def info(self) -> ModelInfo:
        values, tensors, blueprint = self.checkpoint.values, self.checkpoint.tensors.values(), self.blueprint
        path = self.container.source.path
        # The hub's cache keeps a checkpoint in models--OWNER--NAME/snapshots/COMMIT.
        fallback = path.parents[1].name.split("--")[-1] if path.parent.name == "snapshots" else path.name
        return ModelInfo(
            path=path,
            name=str(values.get("general.name") or fallback),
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
            metadata=dict(values),
        )


def open_container(source: Source, registry: Registry) -> Container:
    for _, container in registry.ask("open_container", source=source):
        return cast(Container, container)
    raise FormatError(f"not a model: {explain(source.head())}{_broken_plugins(registry)}")


def identify(container: Container, registry: Registry, options: ReadOptions) -> Identified:
    claims: list[Identified] = []
    failures: list[tuple[Reading, VersionMismatchError]] = []
    for plugin, readings in _candidates(container, registry, options).items():
        for reading in readings:
            try:
                attempt = _attempt(reading, options.overrides or {})
                claims.append(Identified(container, plugin, reading, *attempt))
                break
            except VersionMismatchError as mismatch:
                failures.append((reading, mismatch))
            except Error:
                raise
            except Exception as error:
                registry.report(plugin, f"reading {reading.format}", error)
    if not claims:
        raise _nothing_fits(
            container, registry, failures, bool(options.architecture or options.format or options.plugin)
        )
    if claims[1:]:  # a plugin that cannot run does not stand in another's way
        claims = [c for c in claims if not extension_problem(c.reading.architecture.extension)] or claims
    winner, *rivals = [claim for claim in claims if claim.reading.is_specific] or claims
    if rivals:
        names = " and ".join(sorted(claim.plugin for claim in (winner, *rivals)))
        raise PluginError(f"the plugins {names} all claim this file; choose one with plugin= (--plugin)")
    outranked = f"it fits, but so does {winner.reading.architecture.name}, which is more specific"
    reasons = [*failures, *((claim.reading, outranked) for claim in claims if claim is not winner)]
    dropped = (DroppedReading(each.architecture.name, each.format, str(why)) for each, why in reasons)
    return attrs.evolve(winner, dropped=tuple(dropped))


def _candidates(container: Container, registry: Registry, options: ReadOptions) -> dict[str, list[Reading]]:
    """Each plugin's readings, less those that the options rule out."""
    offered = [
        (plugin, reading)
        for plugin, readings in registry.ask("read_model", container=container)
        for reading in readings
    ]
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


class _Watched(dict[str, Any]):
    """Notes which keys are asked for, so that an override that nothing reads can be reported."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.asked: set[str] = set()

    def get(self, key: str, default: Any = None, /) -> Any:
        self.asked.add(key)
        return super().get(key, default)


def _attempt(reading: Reading, overrides: Mapping[str, Any]) -> tuple[Checkpoint, Blueprint]:
    stated = reading.read()
    overrides = {stated.full_key(key): value for key, value in overrides.items()}
    values = _Watched({**stated.values, **overrides})
    assumed = {key: grounds for key, grounds in stated.assumed.items() if key not in overrides}
    trial = stated.trial if stated.trial and stated.full_key(stated.trial.key) in assumed else None
    checkpoint = attrs.evolve(stated, values=values, assumed=assumed, trial=trial)
    blueprint = reading.architecture.describe(checkpoint)
    blueprint.check(checkpoint.tensors)
    for key in overrides.keys() - values.asked - stated.values.keys() - {"general.name"}:
        if not key.startswith("tokenizer."):  # those are checked with the vocabulary
            raise _no_such_setting(key, values.asked)
    return checkpoint, blueprint


def with_vocabulary(
    found: Identified, given: "Vocabulary | None", overrides: Mapping[str, Any]
) -> Identified:
    """With the user's vocabulary in place of the model's own, and the user's `tokenizer.*` overrides."""
    checkpoint = found.checkpoint
    changes = _Watched({key: value for key, value in overrides.items() if key.startswith("tokenizer.")})
    if given is None and not changes:
        return found
    values = _Watched(checkpoint.values)
    vocabulary = given or checkpoint.read_vocabulary(values)
    if vocabulary is None:
        raise OptionError("this model has no tokenizer whose settings could be overridden; give it one")
    if given:
        if len(given) > found.blueprint.n_vocab:
            raise OptionError(
                f"the tokenizer has {len(given)} tokens, but the model only {found.blueprint.n_vocab}; "
                "give the one that it was trained with"
            )
        template = given.chat_template or Metadata(values).text("tokenizer.chat_template", "") or None
        vocabulary = attrs.evolve(given, chat_template=template)
        checkpoint = attrs.evolve(
            checkpoint, values=_without_tokenizer(values), assumed=_without_tokenizer(checkpoint.assumed)
        )
    from framework.text.files import restated

    vocabulary = restated(vocabulary, Metadata(changes))
    for key in changes.keys() - changes.asked - values.asked:
        raise _no_such_setting(key, changes.asked | values.asked)
    return attrs.evolve(found, checkpoint=attrs.evolve(checkpoint, read_vocabulary=lambda _: vocabulary))


def _without_tokenizer(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not key.startswith("tokenizer.")}


def _no_such_setting(key: str, known: set[str]) -> OptionError:
    return OptionError(f"this model has no setting {key} to override{suggestion(key, known)}")


def _nothing_fits(
    container: Container,
    registry: Registry,
    failures: list[tuple[Reading, VersionMismatchError]],
    is_forced: bool,
) -> Error:
    if not failures:
        stated = container.stated_architecture
        subject = f"the architecture {stated!r}" if stated else f"this {container.label} file"
        return UnsupportedError(
            f"no plugin implements {subject} (installed: {', '.join(registry.architectures()) or 'none'}); "
            f"install a plugin package for it, or start one with `framework plugins new NAME`"
            f"{_broken_plugins(registry)}"
        )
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
