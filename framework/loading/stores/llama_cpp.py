"""llama.cpp's own cache.

It now shares the hub's, unless LLAMA_CACHE names another folder to lay out alike. Before that it kept each
file as OWNER_REPO_FILE, beside a manifest=OWNER=REPO=TAG.json that names it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from framework.loading import gguf_names
from framework.loading.paths import children, expanded, from_environment, settings_in
from framework.loading.stores import hub_cache, stored
from framework.loading.stores.stored import StoredModel

STORE = "llama.cpp"

_MANIFEST = re.compile(r"manifest=(?P<owner>[^=]+?)[=_](?P<repo>[^=]+)=(?P<tag>[^=]+)\.json")


def _folder() -> Path:
    usual = expanded("~/Library/Caches") if sys.platform == "darwin" else from_environment("XDG_CACHE_HOME")
    return from_environment("LLAMA_CACHE") or (usual or expanded("~/.cache")) / "llama.cpp"


def models() -> Iterator[StoredModel]:
    folder = _folder()
    if folder.resolve() != hub_cache.folder().resolve():
        for repository in hub_cache.repositories(folder):
            yield from repository.models(STORE)
    files = [each.name for each in children(folder)]
    names = _names(folder, files)
    for file in gguf_names.first_parts(files):
        if file in names or gguf_names.models([file]):
            name, *aliases = dict.fromkeys(names.get(file, [gguf_names.stem(file)]))
            parts = [folder / each for each in gguf_names.parts(file)]
            yield from stored.of_files(name, STORE, folder / file, parts, *aliases)


def _names(folder: Path, files: list[str]) -> dict[str, list[str]]:
    """By file."""
    names: dict[str, list[str]] = {}
    for found in filter(None, map(_MANIFEST.fullmatch, files)):
        match settings_in(folder / found[0]):
            case {"ggufFile": {"rfilename": str(inner)}}:
                owner, repo, tag = found.groups()
                listed = names.setdefault(f"{owner}/{repo}/{inner}".replace("/", "_"), [])
                listed.append(f"{owner}/{repo}:{gguf_names.tags_of(inner, [inner])[0]}")
                listed.append(f"{owner}/{repo}" if tag == "latest" else f"{owner}/{repo}:{tag}")
    return names
