"""Models from the Hugging Face hub, through its cache. Without a network, what the cache holds is used."""

import contextlib
import functools
import logging
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from framework.errors import Error, NotDownloadedError, NotFoundError
from framework.formats.container import Source
from framework.formats.file import File
from framework.formats.huggingface import CONFIG, INDEX, PICKLES_ONLY, WEIGHTS, is_checkpoint, shard_names
from framework.loading import gguf_names, sentence_files
from framework.loading.hub_names import HubName
from framework.loading.network import is_offline
from framework.loading.paths import files_in
from framework.loading.remote import PartlyRemote
from framework.loading.stores.hub_cache import CachedRepository

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _explaining(name: HubName) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except errors.GatedRepoError as error:
        raise NotFoundError(
            f"{name.repo} is gated: accept its terms on the hub, and run `hf auth login`"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise NotFoundError(f"{name.repo} has no branch, tag or commit {name.revision}") from error
    except errors.RepositoryNotFoundError as error:
        raise NotFoundError(
            f"{name.repo} does not exist, as a local path or on the Hugging Face hub; check the name, "
            "and run `hf auth login` if it is private"
        ) from error
    except Exception as error:  # the HTTP library's own errors have no common base with the hub's
        reason = str(error).strip().partition("\n")[0]
        raise NotFoundError(
            f"{name} does not exist as a path, and fetching it from the Hugging Face hub failed: {reason}"
        ) from error


@contextlib.contextmanager
def advising(name: HubName, cure: str) -> Iterator[None]:
    """Offline, whatever is missing may well be on the hub."""
    try:
        yield
    except NotFoundError as error:
        if not is_offline.get():
            raise
        raise NotDownloadedError(
            f"{name} is not all in the hub's cache, and nothing may be downloaded now; run `{cure}`"
        ) from error


class Repository:
    """The files of one commit, however the repository moves on while they are fetched."""

    def __init__(self, name: HubName) -> None:
        self.name = name
        self._cached = CachedRepository.named(name.repo)
        self._revision = name.revision or "main"
        self._known = self._cached.commit_of(self._revision)
        self._announced = False
        listing = self._listing()
        self.is_listed = listing is not None  # if not, `names` are only those that the cache holds
        self.commit, self.names = listing or (str(self._known), set(self.held()))
        self.folder = self._cached.snapshot(self.commit)

    def _listing(self) -> tuple[str, set[str]] | None:
        """The hub's commit and its files, unless the cache has to do."""
        try:
            if is_offline.get():
                raise NotFoundError(f"the cache has no {self.name}")
            with _explaining(self.name):
                api = huggingface_hub.HfApi()
                found = api.model_info(self.name.repo, revision=self.name.revision, timeout=30)
        except NotFoundError:
            if not self._known:
                raise
            return None
        return str(found.sha), {each.rfilename for each in found.siblings or ()}

    def file(self, name: str) -> Path:
        if not (path := self.path_of(name)).exists():
            if not self._announced:
                logger.warning("%s is not a local path; downloading it from the Hugging Face hub", self.name)
                self._announced = True
            with _explaining(self.name):
                huggingface_hub.hf_hub_download(self.name.repo, name, revision=self.commit)
        return path

    def path_of(self, name: str) -> Path:
        if name not in self.names or name.startswith("/") or ".." in name.split("/"):
            raise NotFoundError(f"the hub repository {self.name.repo} has no {name}")
        return self.folder / name

    def source(self, start: Path, names: list[str]) -> Source:
        """It reads from the hub those of the files that are not here."""
        wanted = names if self.is_listed else []
        urls = {path: self._url(name) for name in wanted if not (path := self.path_of(name)).exists()}
        return PartlyRemote((start,), urls, functools.partial(_explaining, self.name))

    def remember(self, is_whole: bool = True) -> None:
        """Lets the revision mean this commit without a network. A whole model is not given up for a part."""
        if self.folder.exists() and (is_whole or not self._known):
            self._carry_over()
            self._cached.point(self._revision, self.commit)

    def held(self) -> list[str]:
        """The files that the cache has for this revision, which may be at an earlier commit there."""
        return files_in(self._cached.snapshot(self._known)) if self._known else []

    def _carry_over(self) -> None:
        """Links the other GGUFs that have not changed into the new commit, so that they keep their names."""
        for name in self.names.intersection(self.held()):
            if name.endswith(".gguf") and not self.path_of(name).exists():
                with contextlib.suppress(NotFoundError, OSError), _explaining(self.name):
                    blob = (self._cached.snapshot(str(self._known)) / name).readlink()
                    if huggingface_hub.get_hf_file_metadata(self._url(name)).etag == blob.name:
                        huggingface_hub.hf_hub_download(self.name.repo, name, revision=self.commit)

    def _url(self, name: str) -> str:
        return huggingface_hub.hf_hub_url(self.name.repo, name, revision=self.commit)


def fetch(name: HubName, weights: bool, check: Callable[[Source], None] | None = None) -> Source:
    """Without `weights`, they stay on the hub. `check` sees the headers before any weights are downloaded."""
    with advising(name, f"framework pull {name}"):
        return _fetch(Repository(name), weights, check)


def _fetch(repository: Repository, weights: bool, check: Callable[[Source], None] | None) -> Source:
    name = repository.name
    names = {
        posixpath.relpath(each, name.folder or "."): each
        for each in repository.names
        if not name.folder or each.startswith(f"{name.folder}/")
    }
    is_only_described = CONFIG in names and not (weights or gguf_names.models(names))
    if not name.tag and (is_checkpoint(names) or is_only_described):
        start, large = _checkpoint(repository, names)
    else:
        large = gguf_names.parts(names[_chosen_gguf(name, [*names], repository.held())])
        start = repository.path_of(large[0])
    source = repository.source(start, large)
    is_here = all((repository.folder / each).exists() for each in large)
    if weights and not is_here:
        if check:
            check(source)
        for each in large:
            repository.file(each)
    repository.remember(weights or (is_here and bool(large)))
    return Source((start,)) if weights or is_here else source


def _checkpoint(repository: Repository, names: dict[str, str]) -> tuple[Path, list[str]]:
    """Its folder with all the small files in it, and the names of the large ones."""
    from framework.text.huggingface import TOKENIZER_FILES

    small = {name for name in names if name in (*TOKENIZER_FILES, *sentence_files.NAMES)}
    if sentence_files.MODULES in names:
        small |= names.keys() & sentence_files.module_files(repository.file(names[sentence_files.MODULES]))
    if "tokenizer.json" in small:
        small -= {"vocab.json", "merges.txt", "tokenizer.model"}
    for name in sorted(small):
        repository.file(names[name])
    large = [WEIGHTS] if WEIGHTS in names else []
    if not large and INDEX in names:
        large = shard_names(File(repository.file(names[INDEX])))
    return repository.file(names[CONFIG]).parent, [
        posixpath.join(repository.name.folder, each) for each in large
    ]


def _chosen_gguf(name: HubName, names: list[str], held: list[str]) -> str:
    if found := gguf_names.matching(names, name.tag):
        # A listed name means the listed file, though the hub may have another that it fits.
        for each in gguf_names.matching(held, name.tag) if name.tag else ():
            if (
                each in gguf_names.models(names)
                and gguf_names.tags_of(each, held)[0] == str(name.tag).upper()
            ):
                found = [*dict.fromkeys([each, *found])]
        if found[1:]:
            logger.warning("%s is taken for %s; to get %s, put it after the colon", found[0], name, found[1])
        return found[0]
    if offered := gguf_names.models(names) or gguf_names.first_parts(names):
        raise NotFoundError(f"{name.repo} has no {name.tag or 'model'} file; it has {', '.join(offered)}")
    pickled = any(each.startswith("pytorch_model") for each in names)
    missing = "GGUF" if name.tag else "safetensors or GGUF"
    place = posixpath.join(name.repo, name.folder).rstrip("/")
    raise NotFoundError(f"{place} has no {missing} model" + (f": {PICKLES_ONLY}" if pickled else ""))
