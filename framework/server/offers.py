"""A model that a server has not loaded yet, and what clients are told of any model."""

import contextlib
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import attrs

from framework import Model, ModelInfo, StoredModel, UnsupportedError, offline, sniff

# Those of `load` that `sniff` takes too.
_READING = ("overrides", "architecture", "format", "plugin", "tokenizer", "registry", "revision", "quantize")
_LONGEST_LIST = 1024


def _as_tuple(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@attrs.frozen
class Offer:
    """A model to load at its first request. A `Model` in place of the location stays loaded."""

    location: Any  # anything that `framework.load` takes
    options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)  # of `framework.load`
    chat_options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)  # over those of `Settings`
    aliases: tuple[str, ...] = attrs.field(default=(), converter=_as_tuple, kw_only=True)


@attrs.frozen(kw_only=True)
class Facts:
    """What a model's header says."""

    info: ModelInfo
    context_length: int  # as it is served
    chat_template: str | None  # its own
    modified: float  # seconds since 1970
    needed_bytes: int  # its weights, and those of a draft that it is given
    copy_bytes: int  # of the 4-bit copy that it may make to guess with

    @staticmethod
    @offline()
    def of(offer: Offer) -> "Facts":
        """Blocks, but reads no weights."""
        options = offer.options
        draft = options.get("draft", "auto")
        if isinstance(model := offer.location, Model):
            info, context_length = model.info, model.context_length
            template = model.tokenizer.vocabulary.chat_template if model.has_tokenizer else None
        else:
            reading = {name: options[name] for name in _READING if name in options}
            info = sniff(offer.location, **reading)
            usual = (
                offer.location.preset().context_length if isinstance(offer.location, StoredModel) else None
            )
            most = info.embedding.max_tokens or info.context_length
            context_length = options.get("context_length") or min(usual or most, most)
            template = info.metadata.get("tokenizer.chat_template")
        return Facts(
            info=attrs.evolve(
                info,
                generation_defaults={
                    **info.generation_defaults,
                    **(options.get("generation_defaults") or {}),
                },
                # A vocabulary is megabytes, and there may be dozens of models.
                metadata={key: value for key, value in info.metadata.items() if not _is_long(value)},
            ),
            context_length=context_length,
            chat_template=template if isinstance(template, str) else None,
            modified=_modified(offer, info),
            needed_bytes=info.loaded_bytes + _draft_bytes(draft, options),
            copy_bytes=info.copy_bytes if draft == "auto" else 0,
        )


def _draft_bytes(draft: Any, options: Mapping[str, Any]) -> int:
    if draft not in ("auto", "lookup", None):
        with contextlib.suppress(UnsupportedError):  # a predictor, which is small
            return sniff(draft, registry=options.get("registry")).loaded_bytes
    return 0


def _modified(offer: Offer, info: ModelInfo) -> float:
    with contextlib.suppress(OSError):  # a loaded model's file may be gone
        return (
            offer.location.modified if isinstance(offer.location, StoredModel) else info.path.stat().st_mtime
        )
    return 0


def _is_long(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and len(value) > _LONGEST_LIST


@attrs.frozen(kw_only=True)
class Card(Facts):
    """A model as it is now. `chat_template` is the one in use, which may be a built-in one's name."""

    name: str
    aliases: tuple[str, ...]
    model: Model | None  # while it is loaded; only `Service.find` keeps it so
    expires: float | None  # when it will be unloaded if no request comes, in seconds since 1970

    @property
    def size(self) -> int:
        return self.info.loaded_bytes

    @property
    def is_loaded(self) -> bool:
        return self.model is not None
