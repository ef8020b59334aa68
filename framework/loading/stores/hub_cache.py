"""The layout of the Hugging Face hub's cache: models--OWNER--REPO/{blobs, refs/BRANCH, snapshots/COMMIT}."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from framework import atomic
from framework.errors import Error
from framework.formats.container import SNAPSHOTS
from framework.loading.paths import children, files_in, text_of
from framework.loading.stores.stored import StoredModel, checkpoint_weights, in_repository

STORE = "hub"

_PREFIX = "models--"
_SHORT_COMMIT = 12


def folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


@attrs.frozen
class CachedRepository:
    home: Path

    @staticmethod
    def named(repo: str) -> "CachedRepository":
        return CachedRepository(folder() / (_PREFIX + repo.replace("/", "--")))

    @property
    def repo(self) -> str:
        return self.home.name.removeprefix(_PREFIX).replace("--", "/")

    def snapshot(self, commit: str) -> Path:
        return self.home / SNAPSHOTS / commit

    def commits(self) -> list[str]:
        return [each.name for each in children(self.home / SNAPSHOTS)]

    def refs(self) -> dict[str, str]:
        """Each branch's commit."""
        found = {}
        for name in files_in(self.home / "refs"):
            with contextlib.suppress(Error):
                found[name] = text_of(self.home / "refs" / name).strip()
        return found

    def commit_of(self, revision: str) -> str | None:
        if (commit := self.refs().get(revision)) in self.commits():
            return commit
        found = [each for each in self.commits() if each.startswith(revision)]
        return found[0] if len(found) == 1 and re.fullmatch("[0-9a-f]{5,}", revision) else None

    def point(self, revision: str, commit: str) -> None:
        if self.commit_of(revision) != commit:
            with contextlib.suppress(OSError, Error):  # the cache may be read-only
                (ref := self.home / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
                with atomic.new_file(ref, len(commit), overwrite=True) as file:
                    file.write(commit.encode())

    def models(self, store: str = STORE) -> Iterator[StoredModel]:
        """Those of the main branch, then of the others, then those that only a nameless commit has."""
        refs = sorted(self.refs().items(), key=lambda ref: ref[0] == "main")
        branches = {commit: name for name, commit in refs}
        seen = set()
        for commit in sorted(
            self.commits(), key=lambda each: (branches.get(each) != "main", each not in branches)
        ):
            revision = branches.get(commit, commit[:_SHORT_COMMIT])
            name = self.repo if revision == "main" else f"{self.repo}@{revision}"
            # What `pull` fetched for a name without a tag has that name here too.
            for model in in_repository(name, store, self.snapshot(commit), usual=None):
                files = checkpoint_weights(model.path) if model.path.is_dir() else [model.path]
                blobs = tuple(each.resolve() for each in files)
                if commit in branches or blobs not in seen:
                    seen.add(blobs)
                    yield model


def repositories(cache: Path) -> list[CachedRepository]:
    return [CachedRepository(home) for home in children(cache, f"{_PREFIX}*")]


def models() -> Iterator[StoredModel]:
    for repository in repositories(folder()):
        yield from repository.models()
