"""Removes a model from the hub's cache, and nothing else: no link is followed out of it."""

import dataclasses
import os
from pathlib import Path

from framework.errors import NotFoundError, OptionError, WriteError
from framework.formats.huggingface import INDEX
from framework.loading import gguf_names
from framework.loading.hub_names import HubName, as_hub_name, on_the_hub
from framework.loading.paths import files_in
from framework.loading.stores import hub_cache, listing
from framework.loading.stores.hub_cache import CachedRepository
from framework.loading.stores.stored import checkpoint_weights


def remove(text: str) -> None:
    """A name with a tag or a revision removes those weights. A repository's name removes all of it."""
    name = _as_listed(text) or as_hub_name(on_the_hub(text))
    if (other := listing.find(text, name)) and other.store != hub_cache.STORE:
        raise OptionError(f"{other.name} is in the store of {other.store}; remove it with that program")
    repository = name and CachedRepository.named(name.repo)
    if not name or not repository or "--" in name.repo or not repository.home.is_dir():
        raise NotFoundError(f"{text} is not in the hub's cache; `framework models` lists what is")
    if repository.home.is_symlink():
        raise OptionError(f"{repository.home} is a link out of the hub's cache; remove it yourself")
    listed = [each.name for each in repository.models()]
    # It means one model where it is a checkpoint's name beside others, or has Ollama's tag for one.
    means_one = (name.repo in listed and listed[1:]) or ":latest" in text
    if name == HubName(name.repo) and not means_one:
        return _delete({repository.home}, set())
    links = _links(repository, name)
    if not links:
        raise NotFoundError(
            f"{text} is not in the hub's cache, which has: {', '.join(listed) or 'no weights'}"
        )
    return _unlink(repository, links)


def _as_listed(text: str) -> HubName | None:
    """Some are no names to download by: their repository has no owner, or their file has odd characters."""
    for model in hub_cache.models():
        if text.lower() == model.name.lower():
            place, _, tag = model.name.partition(":")
            repo, _, revision = place.partition("@")
            return HubName(repo, tag or None, revision or None)
    return None


def _links(repository: CachedRepository, name: HubName) -> set[Path]:
    if not (commit := repository.commit_of(name.revision or "main")):
        return set()
    folder = repository.snapshot(commit)
    names = [each for each in files_in(folder) if each.startswith(f"{name.folder}/") or not name.folder]
    if not name.tag and not name.folder and (weights := checkpoint_weights(folder))[0].exists():
        files = [*(each.name for each in weights), INDEX]
    else:
        found = gguf_names.matching(names, name.tag) if name.tag else gguf_names.models(names)
        if found[1:]:
            raise OptionError(
                f"several files match: {', '.join(found)}; put one's whole name after the colon"
            )
        files = [part for first in found for part in gguf_names.parts(first)]
    # The branch's earlier commits may hold the very same file, which would then take its space for ever.
    nameless = {*repository.commits()} - {*repository.refs().values()}
    others = map(repository.snapshot, nameless if name.revision in (None, "main") else ())
    return {
        snapshot / file
        for snapshot in (folder, *others)
        for file in files
        if os.path.realpath(snapshot / file) == os.path.realpath(folder / file)
    }


def _unlink(repository: CachedRepository, links: set[Path]) -> None:
    home = repository.home.resolve()
    links = {link for link in links if os.path.lexists(link)}
    if any(home not in link.parent.resolve().parents for link in links):
        raise OptionError(f"{repository.home} has a link out of the hub's cache; remove the files yourself")
    snapshots = map(repository.snapshot, repository.commits())
    kept = {snapshot / name for snapshot in snapshots for name in files_in(snapshot)} - links
    blobs = {_target(link) for link in links} - {_target(link) for link in kept}
    for link in links:
        link.unlink()
    _delete(set(), {blob for blob in blobs if blob.parent == home / "blobs"})


def _target(link: Path) -> Path:
    """One step only, since a blob may itself be a link to one that repositories share."""
    target = link.parent / link.readlink() if link.is_symlink() else link
    return target.parent.resolve() / target.name


def _delete(repositories: set[Path], blobs: set[Path]) -> None:
    """Through the hub's library, whose later versions count the users of shared blobs."""
    from huggingface_hub import DeleteCacheStrategy

    known = {field.name for field in dataclasses.fields(DeleteCacheStrategy)}
    cache = {"cache_dir": hub_cache.folder().resolve()} if "cache_dir" in known else {}
    repos, none = frozenset(each.resolve() for each in repositories), frozenset[Path]()
    DeleteCacheStrategy(0, blobs=frozenset(blobs), refs=none, repos=repos, snapshots=none, **cache).execute()  # type: ignore[arg-type]
    for path in sorted(filter(os.path.lexists, repositories | blobs)):
        raise WriteError(f"cannot remove {path}")
