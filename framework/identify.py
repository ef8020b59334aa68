"""Works out what a file is: its container, then the first reading of it that fits."""

import collections
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, cast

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
from framework.formats.foreign import explain
from framework.info import Assumption, DroppedReading, ModelInfo
from framework.plugin.architecture import Blueprint, Checkpoint, Reading
from framework.registry import Registry
from framework.validation import suggestion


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


@contextlib.contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Puts a file's or a tensor's name before an error's message, unless it is there already."""
    try:
        yield
    except Error as error:
        if str(subject) not in str(error):
            error.args = (f"{subject}: {error}",)
        raise


def open_container(source: Source, registry: Registry) -> Container:
    for _, container in registry.ask("open_container", source=source):
        return cast(Container, container)
    raise FormatError(f"not a model: {explain(source.head())}{_broken_plugins(registry)}")


def identify(container: Container, registry: Registry, overrides: Mapping[str, Any]) -> Identified:
    claims: list[Identified] = []
    dropped: list[DroppedReading] = []
    for plugin, readings in registry.ask("read_model", container=container):
        for reading in readings:
            try:
                claims.append(Identified(container, plugin, reading, *_attempt(reading, overrides)))
                break
            except VersionMismatchError as mismatch:
                dropped.append(DroppedReading(reading.architecture.name, reading.format, str(mismatch)))
            except Error:
                raise
            except Exception as error:
                registry.report(plugin, f"reading {reading.format}", error)
    if len(claims) > 1:
        raise PluginError(
            f"the plugins {' and '.join(sorted(claim.plugin for claim in claims))} all claim this file"
        )
    if not claims:
        raise _nothing_fits(container, registry, dropped)
    return attrs.evolve(claims[0], dropped=tuple(dropped))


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
    # The architecture's name may be left off its own keys.
    roots = (stated.settings.prefix, "general.", "tokenizer.")
    overrides = {key if key.startswith(roots) else roots[0] + key: value for key, value in overrides.items()}
    values = _Watched({**stated.values, **overrides})
    assumed = {key: grounds for key, grounds in stated.assumed.items() if key not in overrides}
    checkpoint = attrs.evolve(stated, values=values, assumed=assumed)
    blueprint = reading.architecture.describe(checkpoint)
    blueprint.check(checkpoint.tensors)
    if any(key.startswith("tokenizer.") for key in overrides):
        checkpoint.read_vocabulary(values)
    for key in overrides.keys() - values.asked - stated.values.keys() - {"general.name"}:
        raise OptionError(f"this model has no setting {key} to override{suggestion(key, values.asked)}")
    return checkpoint, blueprint


def _nothing_fits(container: Container, registry: Registry, dropped: list[DroppedReading]) -> Error:
    if len(dropped) == 1:
        return FormatError(
            f"{dropped[0].reason}; the file is damaged, or is a variant that is not implemented"
        )
    if dropped:
        reasons = "".join(f"\n  as {each.architecture}, {each.format}: {each.reason}" for each in dropped)
        return FormatError(
            f"no reading fits; the file is damaged, or no plugin knows its architecture{reasons}"
        )
    stated = container.stated_architecture
    subject = f"the architecture {stated!r}" if stated else f"this {container.name} file"
    return UnsupportedError(
        f"no plugin implements {subject} (installed: {', '.join(registry.architectures()) or 'none'}); "
        f"install a plugin package for it, or write one{_broken_plugins(registry)}"
    )


def _broken_plugins(registry: Registry) -> str:
    return "".join(f"\n  the plugin {name} is broken: {reason}" for name, reason in registry.problems.items())
