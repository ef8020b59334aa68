"""Checkpoints' tokenizers, against what the `tokenizers` library makes of their tokenizer.json."""

import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest
import tokenizers

from framework.errors import FormatError, NotFoundError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.text import legacy
from framework.text.choosing import build_tokenizer
from framework.text.gguf import read_keys
from framework.text.gguf_writing import write_keys
from framework.text.huggingface import read_vocabulary
from framework.text.vocabulary import TokenType

SMOLLM2, GPT2, PYTHIA = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
)
LLAMA = "ggml-vocab-llama-spm.gguf"


def converted(vocabulary):
    return read_keys(Metadata(write_keys(vocabulary, len(vocabulary) + 7)), "unused")


def assert_same_ids(vocabularies, folder, texts):
    truth = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    cases = [(text, truth.encode(text).ids) for text in [*texts, "".join(texts) * 4]]
    for vocabulary in vocabularies:
        tokenizer = build_tokenizer(vocabulary)
        for text, ids in cases:
            assert tokenizer.encode(text, special=True) == ids, text[:200]


@pytest.mark.parametrize("name", [SMOLLM2, GPT2, PYTHIA])
def test_every_form_gives_the_checkpoints_ids(name, hub_folder, texts):
    vocabulary = read_vocabulary(hub_folder(name))
    tokenizer = build_tokenizer(vocabulary)
    without_merges = attrs.evolve(converted(vocabulary), merges=())
    forms = [vocabulary, converted(vocabulary), without_merges, converted(without_merges)]
    if name != SMOLLM2:
        entries = [tokenizer.piece(index, special=True) for index in range(len(tokenizer))]
        forms.append(legacy.from_raw_bytes(entries, "gpt-2"))
    assert_same_ids(forms, hub_folder(name), texts)
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_roles(hub_folder):
    tokenizer = build_tokenizer(read_vocabulary(hub_folder(SMOLLM2)))
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.stop_ids) == (1, 2, {0, 2, 4})
    assert not tokenizer.vocabulary.add_bos
    assert "<|im_start|>" in tokenizer.vocabulary.chat_template
    assert converted(tokenizer.vocabulary).chat_template == tokenizer.vocabulary.chat_template


@pytest.mark.parametrize("as_gguf", [False, True])
def test_users_text_yields_no_control_tokens(as_gguf, hub_folder, texts):
    vocabulary = read_vocabulary(hub_folder(SMOLLM2))
    tokenizer = build_tokenizer(converted(vocabulary) if as_gguf else vocabulary)
    before, after = "<|im_start|>user\n", "<|im_end|>\n"

    def check(message):
        span = (len(before), len(before + message))
        ids = tokenizer.encode(before + message + after, special=True, plain_spans=[span])
        assert ids == [1, *tokenizer.encode("user\n" + message), *tokenizer.encode(after, special=True)]
        assert [index for index in ids if index < 3] == [1, 2]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, texts))


def test_vocab_and_merges_alone(hub_folder, tmp_path, texts):
    for name in "vocab.json", "config.json":
        shutil.copy(hub_folder(GPT2) / name, tmp_path)
    merges = (hub_folder(GPT2) / "merges.txt").read_text("utf-8")
    (tmp_path / "merges.txt").write_text(merges, "utf-8-sig", newline="\r\n")
    assert_same_ids([read_vocabulary(tmp_path)], hub_folder(GPT2), texts)


def test_truncation_padding_and_further_files(hub_folder, tmp_path):
    pipeline = tokenizers.Tokenizer.from_file(str(hub_folder(GPT2) / "tokenizer.json"))
    ids = pipeline.encode("one two three").ids
    pipeline.enable_truncation(2)
    pipeline.enable_padding(length=9)
    pipeline.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [50256, 13, 99999]}')
    (tmp_path / "added_tokens.json").write_text('{"<new>": 50257}')
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    tokenizer = build_tokenizer(read_vocabulary(tmp_path))
    assert tokenizer.encode("one two three<new>") == [*ids, 50257]
    assert tokenizer.stop_ids == {50256, 13}
    assert tokenizer.vocabulary.chat_template == "{{ messages }}"


def sentencepiece_pipeline(vocabulary):
    """What transformers' converter makes of a SentencePiece model."""
    ids = {token.decode(): index for index, token in enumerate(vocabulary.tokens)}
    ordered = sorted(ids, key=lambda token: -vocabulary.scores[ids[token]])
    splits = ((token[:cut], token[cut:]) for token in ordered for cut in range(1, len(token)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    steps = tokenizers.normalizers
    pipeline.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    pipeline.add_special_tokens(
        [tokenizers.AddedToken(t, normalized=False) for t in ("<unk>", "<s>", "</s>")]
    )
    pipeline.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return pipeline


def test_sentencepiece_as_tokenizer_json(corpus_vocabulary, tmp_path, texts):
    texts = [text for text in texts if not text.startswith("<s>")]  # the library would give two BOS
    sentencepiece_pipeline(corpus_vocabulary(LLAMA)).save(str(tmp_path / "tokenizer.json"))
    vocabulary = read_vocabulary(tmp_path)
    assert_same_ids([vocabulary, converted(vocabulary), corpus_vocabulary(LLAMA)], tmp_path, texts)
    tokenizer = build_tokenizer(vocabulary)
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_tokenizer_model_alone(corpus_vocabulary, vectors, tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    original = corpus_vocabulary(LLAMA)
    pieces = b"".join(
        field(1, field(1, token) + b"\x15" + struct.pack("<f", score) + bytes([0x18, kind]))
        for token, score, kind in zip(original.tokens, original.scores, original.types, strict=True)
    )
    path = tmp_path / "tokenizer.model"
    path.write_bytes(pieces + field(2, b"\x18\x02") + field(3, field(1, b"identity")))
    tokenizer = build_tokenizer(read_vocabulary(tmp_path))
    assert tokenizer.vocabulary.types[2] == TokenType.CONTROL
    for text, ids in vectors(LLAMA):
        assert tokenizer.encode(text) == [1, *ids]

    path.write_bytes(pieces + field(2, b"\x18\x01") + field(3, b""))
    with pytest.raises(UnsupportedError, match="neither Unigram"):
        read_vocabulary(tmp_path)
    path.write_bytes(pieces[:1001])
    with pytest.raises(FormatError, match=r"tokenizer\.model"):
        read_vocabulary(tmp_path)


BYTE_LEVEL = '"decoder": {"type": "ByteLevel"}'


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        "{}",
        "<html>",
        '{"model": {"vocab": {"a": 99999999999}}, ' + BYTE_LEVEL + "}",
        '{"model": {"vocab": {"a": "b"}}, ' + BYTE_LEVEL + "}",
        '{"model": {"vocab": {"a": 0}, "merges": ["a b"]}, ' + BYTE_LEVEL + "}",
    ],
)
def test_damaged_tokenizer_json(content, tmp_path):
    (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(FormatError, match="tokenizer"):
        build_tokenizer(read_vocabulary(tmp_path)).encode("a")


def test_no_tokenizer(tmp_path):
    with pytest.raises(NotFoundError, match=r"no tokenizer\.json"):
        read_vocabulary(tmp_path)
