"""Models from the Hugging Face hub, through its cache. Without a network, what the cache holds is used."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from framework.errors import Error, NotFoundError
from framework.formats import gguf
from framework.formats.file import File
from framework.formats.huggingface import CONFIG, INDEX, PICKLES_ONLY, WEIGHTS, shard_names

_USUAL_TAG = "Q4_K_M"

logger = logging.getLogger(__name__)


class Repository:
    """The files of one commit."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._home = Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))
        self._announced = False
        try:
            listing = huggingface_hub.model_info(name, timeout=30)
        except Exception:
            if not (self._home / "refs/main").is_file():
                raise
            self.folder = self._home / "snapshots" / (self._home / "refs/main").read_text()
            self.names = {path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*")}
        else:
            self.folder = self._home / "snapshots" / str(listing.sha)
            self.names = {file.rfilename for file in listing.siblings or ()}

    def file(self, name: str) -> Path:
        if name not in self.names:
            raise NotFoundError(f"the hub repository {self.name} has no {name}")
        if (self.folder / name).exists():
            return self.folder / name
        if not self._announced:
            logger.warning("%s is not a local path; downloading it from the Hugging Face hub", self.name)
            self._announced = True
        return Path(huggingface_hub.hf_hub_download(self.name, name))


def fetch(name: str, tag: str | None, weights: bool) -> Path:
    try:
        repository = Repository(name)
        has_weights = bool({WEIGHTS, INDEX} & repository.names)
        if (
            not tag
            and CONFIG in repository.names
            and (has_weights or not (weights or _models(repository.names)))
        ):
            return _fetch_checkpoint(repository, weights)
        return _fetch_gguf(repository, tag)
    except Error:
        raise
    except errors.GatedRepoError as error:
        raise NotFoundError(
            f"{name} is gated: accept its terms on the hub, and run `hf auth login`"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise NotFoundError(
            f"{name} does not exist, as a local path or on the Hugging Face hub; check the name, "
            "and run `hf auth login` if it is private"
        ) from error
    except Exception as error:  # the HTTP library's own errors have no common base with the hub's
        reason = str(error).strip().partition("\n")[0]
        raise NotFoundError(
            f"{name} does not exist as a path, and fetching it from the Hugging Face hub failed: {reason}"
        ) from error


def _fetch_checkpoint(repository: Repository, weights: bool) -> Path:
    from framework.text.huggingface import TOKENIZER_FILES

    wanted = repository.names.intersection(TOKENIZER_FILES)
    if "tokenizer.json" in wanted:
        wanted -= {"vocab.json", "merges.txt", "tokenizer.model"}
    for name in sorted(wanted):
        repository.file(name)
    if weights:
        for name in [WEIGHTS] if WEIGHTS in repository.names else shard_names(File(repository.file(INDEX))):
            repository.file(name)
    return repository.file(CONFIG).parent


def _fetch_gguf(repository: Repository, tag: str | None) -> Path:
    models = _models(repository.names)
    if not models:
        pickled = any(name.startswith("pytorch_model") for name in repository.names)
        missing = "GGUF" if tag else "safetensors or GGUF"
        raise NotFoundError(
            f"{repository.name} has no {missing} model" + (f": {PICKLES_ONLY}" if pickled else "")
        )
    chosen = models if len(models) == 1 and not tag else _tagged(models, tag or _USUAL_TAG)
    if not chosen:
        raise NotFoundError(f"{repository.name} has no {tag or _USUAL_TAG} file; it has {', '.join(models)}")
    if len(chosen) > 1:
        raise NotFoundError(f"several files match: {', '.join(chosen)}; put one's whole name after the colon")
    first = repository.file(chosen[0])
    if split := gguf.SPLIT_NAME.fullmatch(chosen[0]):
        for number in range(2, int(split["count"]) + 1):
            repository.file(gguf.part_name(split["stem"], number, int(split["count"])))
    return first


def _models(names: Iterable[str]) -> list[str]:
    """The GGUF files that a model starts with: not later parts, and not vision projectors."""
    return sorted(
        name
        for name in names
        if name.endswith(".gguf")
        and "mmproj" not in name
        and not ((split := gguf.SPLIT_NAME.fullmatch(name)) and int(split["number"]) > 1)
    )


def _tagged(names: list[str], tag: str) -> list[str]:
    """Q4_K picks neither Q4_K_M nor IQ4_K. A model that is there both whole and split counts once."""
    pattern = rf"(^|[-._/]){re.escape(tag.removesuffix('.gguf'))}(-\d{{5}}-of-\d{{5}})?\.gguf$"
    found = [name for name in names if re.search(pattern, name, re.IGNORECASE)]
    if whole_name := [name for name in found if name == tag]:
        return whole_name
    return [
        name
        for name in found
        if not ((split := gguf.SPLIT_NAME.fullmatch(name)) and f"{split['stem']}.gguf" in found)
    ]
