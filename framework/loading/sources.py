"""From what a user calls a model to its files."""

import os
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from framework.errors import NotFoundError, OptionError
from framework.formats.container import Source
from framework.formats.huggingface import is_checkpoint
from framework.loading import gguf_names
from framework.loading.hub_names import as_hub_name
from framework.loading.paths import children, expanded
from framework.loading.preset import Preset
from framework.loading.stores.stored import StoredModel
from framework.validation import suggestion

PathLike = str | os.PathLike[str]
Location = PathLike | Sequence[PathLike] | StoredModel


@attrs.frozen
class Located:
    source: Source
    preset: Preset = attrs.Factory(Preset)


def locate(
    location: Location,
    revision: str | None = None,
    weights: bool = True,
    check: Callable[[Source], None] | None = None,
) -> Located:
    """A path comes first, then a model in a store, then the hub. See `hub.fetch` for the last two options."""
    is_name = isinstance(location, str) and location[:1] not in "/.~" and not os.path.lexists(location)
    named = as_hub_name(location) if isinstance(location, str) else None
    if revision is not None:
        if not named or named.revision not in (None, revision):
            raise OptionError(f"revision is for a hub name that has none, not for {reprlib.repr(location)}")
        named = attrs.evolve(named, revision=revision)
    elif is_name:
        from framework.loading.stores import listing

        location = listing.find(str(location), named) or location
    if isinstance(location, StoredModel):
        return Located(Source((location.path,)), location.preset())
    if named:
        from framework.loading import hub

        return Located(hub.fetch(named, weights, check))
    parts = [location] if isinstance(location, str | os.PathLike) else location
    if (
        not isinstance(parts, Sequence)
        or not parts
        or not all(isinstance(p, str | os.PathLike) for p in parts)
    ):
        raise OptionError(f"expected a path, a list of paths or a model's name, not {reprlib.repr(location)}")
    return Located(Source(tuple(_model_at(_existing(os.fsdecode(part))) for part in parts)))


def tokenizer_folder(location: Location) -> Path | None:
    """The location, if it is a folder with a tokenizer's own files. They go before a GGUF's beside them."""
    if not isinstance(location, str | os.PathLike):
        return None
    from framework.text.huggingface import VOCABULARY_FILES

    folder = expanded(os.fsdecode(location))
    return folder if any(each.name in VOCABULARY_FILES for each in children(folder)) else None


def _existing(text: str) -> Path:
    path = os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises for an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (pathlib's raises for a name that is too long)
        return Path(path)
    if "://" in text:
        raise NotFoundError(
            f"{text} is a URL, but not a model's on the Hugging Face hub; download the file, "
            "or give a hub name such as owner/repo:Q4_K_M"
        )
    from framework.loading.stores.listing import list_models

    advice = (
        "; give a model's file or folder, a name that `framework models` lists, or a hub name (owner/repo)"
    )
    close = suggestion(text[:200], [each.name for each in list_models()])
    raise NotFoundError(f"{text or repr(text)} does not exist{close or advice}")


def _model_at(path: Path) -> Path:
    """A folder that is no checkpoint stands for the only GGUF model in it, or else in the folders in it."""
    names = {each.name for each in children(path)}
    if is_checkpoint(names) or "adapter_config.json" in names:
        return path
    found = gguf_names.models(names) or gguf_names.models(
        each.relative_to(path).as_posix() for each in children(path, "*/*.gguf")
    )
    return path / found[0] if len(found) == 1 else path
