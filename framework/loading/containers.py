"""The containers that the core opens, through the same hook as anyone else's."""

from framework.formats import gguf, legacy
from framework.formats.container import Container, Source
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.safetensors import is_safetensors
from framework.plugin.hooks import hookimpl


@hookimpl
def formats() -> dict[str, str]:
    return {
        "ggml": "the first ggml files, which have no version",
        "ggmf": "ggml files with a version",
        "ggjt": "ggml files with aligned tensors",
        "gguf": "GGUF, versions 1 to 3",
        "safetensors": "Hugging Face checkpoints",
    }


@hookimpl
def open_container(source: Source) -> Container | None:
    if source.path.is_dir():
        return HuggingFaceFolder(source, source.path)
    head = source.head()
    if head.startswith(gguf.MAGIC):
        return gguf.Gguf(source)
    if head[:4] in legacy.MAGICS:
        return legacy.Legacy(source)
    if is_safetensors(head):
        return HuggingFaceFolder(source, source.path.parent)
    return None
