"""A text with no end of a word is encoded in short pieces, and gets the ids that it would get whole."""

import random

import attrs
import pytest
import tokenizers
from support.models import SMOLLM2

import framework
from framework.text import splitting
from framework.text.algorithms import BytePairTokenizer
from framework.text.patterns import PRE_TOKENIZERS

SIZE = 70_001


def drawn(alphabet):
    return "".join(random.Random(alphabet).choices(alphabet, k=SIZE))


TEXTS = {
    "letter": "a" * SIZE,
    "digits": drawn("0123456789"),
    "base64": drawn("abcdefABCDEF0123456789"),
    "signs": drawn("=-#*"),
    "thai": drawn("การที่ได้ต้องแสดงว่า"),
    "spaces": "x\n" + " " * SIZE + "\ny",
}


@pytest.fixture
def pieces(monkeypatch):
    """The length of each text that goes to the library, which keeps the GIL meanwhile."""
    lengths = []
    monkeypatch.setattr(splitting, "with_room", lambda text: lengths.append(len(text)) or text)
    return lengths


@pytest.mark.parametrize("prefix", [False, True])
def test_a_pipeline(hub_folder, tmp_path, pieces, prefix):
    reference = tokenizers.Tokenizer.from_file(str(hub_folder(SMOLLM2) / "tokenizer.json"))
    if prefix:
        reference = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
        reference.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=600, special_tokens=bytes_, show_progress=False)
        reference.train_from_iterator([text[10:200] for text in TEXTS.values()], trainer)
    reference.save(str(tmp_path / "tokenizer.json"))
    tokenizer = framework.load_tokenizer(tmp_path / "tokenizer.json")
    for name, text in TEXTS.items():
        assert tokenizer.encode(text, add_bos=False) == reference.encode(text).ids, name
    assert max(pieces) < 40_000


@pytest.mark.parametrize("pre", ["gpt-2", "llama-bpe", "gpt-4o", "falcon", "deepseek-v3", "from the right"])
def test_byte_pairs(hub_folder, pieces, pre):
    vocabulary = framework.load_tokenizer(hub_folder("openai-community/gpt2")).vocabulary
    splits = PRE_TOKENIZERS.get(pre) or splitting.PreTokenizer(r"\d{1,3}(?=(?:\d{3})*+(?!\d))")
    tokenizer = BytePairTokenizer(attrs.evolve(vocabulary, pre_tokenizer=splits))
    for name, text in TEXTS.items():
        text = text if pre in PRE_TOKENIZERS else "a" * 31_000 + text[:4000]  # that pattern is quadratic
        pieces.clear()
        ids = tokenizer.encode_ordinary(text)
        assert max(pieces) < 40_000, name
        assert ids == tokenizer._encode_piece("", text), name
