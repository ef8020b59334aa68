"""LM Studio's store: a folder PUBLISHER/REPO for each hub repository."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from framework.errors import Error
from framework.loading import gguf_names
from framework.loading.paths import children, expanded, settings_in, text_of
from framework.loading.stores import stored
from framework.loading.stores.stored import StoredModel

STORE = "lm-studio"


def _homes() -> list[Path]:
    with contextlib.suppress(Error):
        if (moved := expanded(text_of(expanded("~/.lmstudio-home-pointer")).strip())).is_absolute():
            return [moved]
    return [expanded("~/.lmstudio"), expanded("~/.cache/lm-studio")]


def models() -> Iterator[StoredModel]:
    for home in _homes():
        chosen = settings_in(home / "settings.json").get("downloadsFolder")
        store = expanded(chosen) if isinstance(chosen, str) and chosen else home / "models"
        for folder in children(store, "*/*"):
            repo = f"{folder.parent.name}/{folder.name}"
            yield from stored.in_repository(repo, STORE, folder, gguf_names.USUAL_TAG)
