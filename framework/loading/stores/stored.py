"""A model that is already on this machine, and what the stores have in common."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from framework.errors import Error
from framework.formats.file import File
from framework.formats.huggingface import INDEX, WEIGHTS, is_checkpoint, shard_names
from framework.loading import gguf_names
from framework.loading.paths import files_in
from framework.loading.preset import Preset


@attrs.frozen(kw_only=True)
class StoredModel:
    """`load` takes it in place of a path, and then never asks the network."""

    name: str
    store: str  # "hub", "ollama", "lm-studio" or "llama.cpp"
    path: Path  # of its file, its first part or its folder
    size: int  # of its weights' files, in bytes
    modified: float  # seconds since 1970
    aliases: tuple[str, ...] = attrs.field(default=(), eq=False)  # they change with its neighbours

    def preset(self) -> Preset:
        return Preset()


def of_files(
    name: str, store: str, path: Path, files: Sequence[Path], *aliases: str
) -> Iterator[StoredModel]:
    """Nothing unless all the files are there."""
    with contextlib.suppress(OSError, ValueError):
        found = [each.stat() for each in files]
        size, modified = sum(each.st_size for each in found), max(each.st_mtime for each in found)
        yield StoredModel(name=name, store=store, path=path, size=size, modified=modified, aliases=aliases)


def in_repository(repo: str, store: str, folder: Path, usual: str | None) -> Iterator[StoredModel]:
    """The models in a copy of a hub repository. The file of the tag `usual` also goes by `repo` alone."""
    names = files_in(folder)
    if is_checkpoint(names):
        yield from of_files(repo, store, folder, checkpoint_weights(folder))
    untagged = gguf_names.matching(names, usual)[:1]
    for name in gguf_names.models(names):
        listed, *aliases = (f"{repo}:{tag}" for tag in gguf_names.tags_of(name, names))
        files = [folder / each for each in gguf_names.parts(name)]
        yield from of_files(listed, store, folder / name, files, *aliases, *[repo] * (name in untagged))


def checkpoint_weights(folder: Path) -> list[Path]:
    with contextlib.suppress(Error):
        if not (folder / WEIGHTS).exists():
            return [folder / name for name in shard_names(File(folder / INDEX))]
    return [folder / WEIGHTS]
