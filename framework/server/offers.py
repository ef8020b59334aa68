"""A model that a server has not loaded yet, and what clients are told of any model."""

from collections.abc import Mapping
from typing import Any

import attrs

from framework import Model, ModelInfo, load_tokenizer, sniff

# Those of `load` that `sniff` takes too.
_READING = ("overrides", "architecture", "format", "plugin", "tokenizer", "registry")


@attrs.frozen
class Offer:
    """A model to load at its first request. A `Model` in place of the location stays loaded."""

    location: Any  # anything that `framework.load` takes
    options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)  # of `framework.load`
    chat_options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)  # over those of `Settings`
    aliases: tuple[str, ...] = attrs.field(default=(), converter=tuple, kw_only=True)


@attrs.frozen(kw_only=True)
class Facts:
    """What a model's header says."""

    info: ModelInfo
    context_length: int  # as it is served
    chat_template: str | None  # its own
    modified: float  # seconds since 1970

    @staticmethod
    def of(offer: Offer) -> "Facts":
        """Blocks, but reads no weights."""
        if isinstance(model := offer.location, Model):
            info, context_length = model.info, model.context_length
            template = model.tokenizer.vocabulary.chat_template if model.has_tokenizer else None
        else:
            reading = {name: offer.options[name] for name in _READING if name in offer.options}
            info = sniff(offer.location, **reading)
            context_length = offer.options.get("context_length") or info.context_length
            template = info.metadata.get("tokenizer.chat_template")
            if info.container == "safetensors":
                template = load_tokenizer(offer.location, **reading).vocabulary.chat_template
            # A vocabulary is megabytes, and there may be dozens of models.
            info = attrs.evolve(info, metadata={k: v for k, v in info.metadata.items() if not _is_long(v)})
        return Facts(
            info=info,
            context_length=context_length,
            chat_template=template if isinstance(template, str) else None,
            modified=info.path.stat().st_mtime if info.path.exists() else 0,
        )


def _is_long(value: Any) -> bool:
    return not isinstance(value, str | bytes) and hasattr(value, "__len__") and len(value) > 1024


@attrs.frozen(kw_only=True)
class Card(Facts):
    """A model as it is now. `chat_template` is the one in use, which may be a built-in one's name."""

    name: str
    aliases: tuple[str, ...]
    model: Model | None  # while it is loaded; only `Service.find` keeps it so
    expires: float | None  # when it will be unloaded if no request comes, in seconds since 1970

    @property
    def size(self) -> int:
        return self.info.weight_bytes

    @property
    def is_loaded(self) -> bool:
        return self.model is not None
