"""A Hugging Face checkpoint: a folder with config.json and safetensors files."""

import contextlib
import functools
import os
import re
from collections.abc import Collection
from pathlib import Path

from framework.errors import FormatError, NotFoundError
from framework.formats.container import Container, Source
from framework.formats.file import ChangedError, File, is_same_version
from framework.formats.json_files import read_json
from framework.formats.metadata import Metadata
from framework.formats.quantised_checkpoints import Decoded, block_sizes, decoded
from framework.formats.safetensors import Entry, read_entries

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PICKLES_ONLY = (
    "PyTorch pickles (pytorch_model.bin) can run code when loaded and are not read; "
    "save the model as safetensors, or use a GGUF"
)
_COMPANIONS = re.compile(
    r"(config|generation_config|tokenizer\w*|vocab|merges|added_tokens|special_tokens_map|chat_template"
    r"|tekken|tiktoken)\.(json|txt|jinja|model)"
)


def is_checkpoint(names: Collection[str]) -> bool:
    """Whether a folder with these files is one."""
    return CONFIG in names and (WEIGHTS in names or INDEX in names)


def is_companion(name: str) -> bool:
    """Whether a checkpoint's file of this name holds its settings or its tokenizer."""
    return bool(_COMPANIONS.fullmatch(name))


def _weight_map(index: File) -> dict[str, str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and name == Path(name).name and name.isprintable() for name in shards.values()
    ):
        raise FormatError(f"{INDEX} must map each tensor to a file beside it")
    return shards


def shard_names(index: File) -> list[str]:
    return sorted(set(_weight_map(index).values()))


def _companions(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in *folder.glob("*"), *folder.glob("additional_chat_templates/*"):
        if is_companion(path.name) or path.parent != folder:
            with contextlib.suppress(OSError):
                found[path] = path.stat()
    return found


def _valid_copy(name: str, copies: list[tuple[str, Entry]], home: str | None) -> Entry:
    """A patched checkpoint has a tensor in two shards, and its index says which counts."""
    (shard, entry), *others = [each for each in copies if each[0] == home] or copies
    if others:
        raise FormatError(
            f"the tensor {name} is in both {shard} and {others[0][0]}, and no index chooses one"
        )
    if home not in (None, shard):
        raise FormatError(
            f"{INDEX} puts the tensor {name} in {home}, but only {shard} has one: the files are mixed up"
        )
    return entry


class HuggingFaceFolder(Container):
    name = "safetensors"

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source)
        self.folder = folder.absolute()  # some files are read long after loading
        self._companions = _companions(self.folder)

    def require_unchanged(self) -> None:
        now = _companions(self.folder)
        for path in sorted(now.keys() | self._companions.keys()):
            if (
                path not in now
                or path not in self._companions
                or not is_same_version(self._companions[path], now[path])
            ):
                raise ChangedError(path)

    @functools.cached_property
    def config(self) -> Metadata:
        if not (self.folder / CONFIG).exists():
            models = sorted(path.name for path in self.folder.glob("*.gguf"))
            advice = (
                f"name a file in it, such as {models[0]}"
                if models
                else "give a checkpoint's folder or a file"
            )
            raise NotFoundError(f"the folder {self.folder} has no {CONFIG}; {advice}")
        return Metadata(read_json(self.source.open(self.folder / CONFIG)))

    @property
    def stated_architecture(self) -> str:
        return self.config.text("model_type")

    @functools.cached_property
    def entries(self) -> dict[str, Entry | Decoded]:
        blocks = block_sizes(self.config)
        return decoded(self.stored_entries(), blocks)

    def stored_entries(self) -> dict[str, Entry]:
        paths, homes = self._weight_files()
        copies: dict[str, list[tuple[str, Entry]]] = {}
        for path in paths:
            for name, entry in read_entries(self.source.open(path)).items():
                copies.setdefault(name, []).append((path.name, entry))
        return {name: _valid_copy(name, each, homes.get(name)) for name, each in copies.items()}

    def _weight_files(self) -> tuple[list[Path], dict[str, str]]:
        """The files, and which of them an index names for each tensor."""
        if self.source.path.is_file() and "-of-" not in self.source.path.name:
            return list(self.source.paths), {}
        if self.source.has(self.folder / WEIGHTS):
            return [self.folder / WEIGHTS], {}
        if (self.folder / INDEX).exists():
            homes = _weight_map(self.source.open(self.folder / INDEX))
            return [self.folder / name for name in sorted(set(homes.values()))], homes
        advice = PICKLES_ONLY if any(self.folder.glob("pytorch_model*")) else "download the weights too"
        raise NotFoundError(f"the folder {self.folder} has no {WEIGHTS}: {advice}")
