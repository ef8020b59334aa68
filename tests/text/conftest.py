import functools
import lzma
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import snapshot_download

from framework.formats.metadata import Metadata
from framework.text.gguf import read_keys
from framework.text.huggingface import TOKENIZER_FILES

VECTORS = Path(__file__).parents[2].parent / "shared/corpus/tokenizers"


@pytest.fixture(scope="session")
def vectors():
    """Gives the (text, ids) pairs recorded for a vocabulary of the corpus."""
    if not VECTORS.is_dir():
        pytest.skip(f"the corpus is not at {VECTORS}")

    def read(name):
        texts = (VECTORS / f"{name}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
        lines = (VECTORS / f"{name}.out").read_text().splitlines()
        return [(text, [*map(int, line.split())]) for text, line in zip(texts, lines, strict=True)]

    return read


@pytest.fixture(scope="session")
def corpus_file(vectors):
    return lambda name: lzma.decompress((VECTORS / f"{name}.xz").read_bytes())


@pytest.fixture(scope="session")
def corpus_vocabulary(corpus_file, tmp_path_factory):
    @functools.cache
    def read(name):
        path = tmp_path_factory.mktemp("vocabulary") / name
        path.write_bytes(corpus_file(name))
        values = {}
        for key, field in gguf.GGUFReader(path).fields.items():
            if field.types == [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING]:
                values[key] = [field.parts[index].tobytes() for index in field.data]
            else:
                value = field.contents()
                values[key] = np.array(value) if isinstance(value, list) else value
        return read_keys(Metadata(values), values["general.architecture"])

    return read


@pytest.fixture(scope="session")
def hub_folder():
    return functools.cache(lambda name: Path(snapshot_download(name, allow_patterns=list(TOKENIZER_FILES))))


@pytest.fixture(scope="session")
def texts():
    """Seeded texts that mix words, numbers, white space, scripts and would-be control tokens."""
    words = (
        "the The quick tokenisation international don't I'LL we've café naïve über "
        "привет 你好，世界。 こんにちは 안녕 नमस्ते 🦙 👩‍👩‍👧 ½ ٣ "  # noqa: RUF001
        "1 23 456 78901 3.14 , . ... !? ( ) -> == ` $ _ / <|endoftext|> <|im_end|> <s> </s>"
    )
    parts = [*words.split(), *[" "] * 25, "  ", "    ", " " * 30, "\t", "\n", "\n\n", "\r\n", "\xa0", "\0"]
    random = np.random.default_rng(7)
    return ["".join(parts[i] for i in random.integers(len(parts), size=size % 40)) for size in range(300)]
