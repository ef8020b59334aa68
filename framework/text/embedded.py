"""The vocabulary that comes with a model. The readers are imported late, since sniffing needs none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.formats.container import Container
from framework.formats.gguf import Gguf
from framework.formats.huggingface import HuggingFaceFolder
from framework.formats.metadata import Metadata
from framework.text.vocabulary import Vocabulary


def _has_tokenizer(folder: Path) -> bool:
    from framework.text.huggingface import VOCABULARY_FILES

    return any((folder / name).exists() for name in VOCABULARY_FILES)


def gguf_vocabulary(values: Mapping[str, Any], default_pre: str) -> Vocabulary | None:
    from framework.text.gguf import read_keys

    return read_keys(Metadata(values), default_pre) if "tokenizer.ggml.tokens" in values else None


def own_vocabulary(container: Container, default_pre: str) -> Vocabulary | None:
    """The vocabulary, if it can be read without knowing the architecture."""
    if isinstance(container, Gguf):
        return gguf_vocabulary(container.values, default_pre)
    if isinstance(container, HuggingFaceFolder) and _has_tokenizer(container.folder):
        from framework.text.huggingface import read_vocabulary

        return read_vocabulary(container.folder)
    return None
