"""LM Studio's store: a folder PUBLISHER/REPO for each hub repository."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from framework.errors import Error
from framework.loading import gguf_names
from framework.loading.stores import stored
from framework.loading.stores.stored import StoredModel, at

STORE = "lm-studio"


def _homes() -> list[Path]:
    with contextlib.suppress(Error):
        if (moved := at(stored.text_of(at("~/.lmstudio-home-pointer")).strip())).is_absolute():
            return [moved]
    return [at("~/.lmstudio"), at("~/.cache/lm-studio")]


def models() -> Iterator[StoredModel]:
    for home in _homes():
        chosen = stored.settings_in(home / "settings.json").get("downloadsFolder")
        store = at(chosen) if isinstance(chosen, str) and chosen else home / "models"
        for folder in stored.children(store, "*/*"):
            repo = f"{folder.parent.name}/{folder.name}"
            yield from stored.in_repository(repo, STORE, folder, gguf_names.USUAL_TAG)
