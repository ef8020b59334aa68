"""A Hugging Face checkpoint: a folder with config.json and safetensors files."""

import functools
import re
from pathlib import Path

from framework.errors import FormatError, NotFoundError, UnsupportedError
from framework.formats.container import Container, Source
from framework.formats.file import File
from framework.formats.metadata import Metadata
from framework.formats.safetensors import Entry, read_entries, read_json

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
PICKLES_ONLY = (
    "PyTorch pickles (pytorch_model.bin) can run code when loaded and are not read; "
    "save the model as safetensors, or use a GGUF"
)
_COMPANIONS = re.compile(
    r"(config|generation_config|tokenizer\w*|vocab|merges|added_tokens|special_tokens_map|chat_template|tekken)"
    r"\.(json|txt|jinja|model)"
)


def is_companion(name: str) -> bool:
    """Whether a checkpoint's file of this name holds its settings or its tokenizer."""
    return bool(_COMPANIONS.fullmatch(name))


def shard_names(index: File) -> list[str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and name == Path(name).name and name.isprintable() for name in shards.values()
    ):
        raise FormatError(f"{INDEX} must map each tensor to a file beside it")
    return sorted(set(shards.values()))


class HuggingFaceFolder(Container):
    name = "safetensors"

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source)
        self.folder = folder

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
    def entries(self) -> dict[str, Entry]:
        if quantisation := self.config.get("quantization_config"):
            method = quantisation.get("quant_method") if isinstance(quantisation, dict) else None
            raise UnsupportedError(
                f"checkpoints quantised with {method or 'quantization_config'} are not implemented; "
                "use the original weights with quantize=, or a GGUF"
            )
        entries: dict[str, Entry] = {}
        for path in self._weight_files():
            entries |= read_entries(self.source.open(path))
        return entries

    def _weight_files(self) -> list[Path]:
        if self.source.path.is_file() and "-of-" not in self.source.path.name:
            return list(self.source.paths)
        if (self.folder / WEIGHTS).exists():
            return [self.folder / WEIGHTS]
        if (self.folder / INDEX).exists():
            return [self.folder / name for name in shard_names(self.source.open(self.folder / INDEX))]
        advice = PICKLES_ONLY if any(self.folder.glob("pytorch_model*")) else "download the weights too"
        raise NotFoundError(f"the folder {self.folder} has no {WEIGHTS}: {advice}")
