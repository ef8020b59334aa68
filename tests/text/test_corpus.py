"""The vocabularies of the corpus, in their own form and in older ones, against the recorded ids."""

import attrs
import pytest

from framework.formats.metadata import Metadata
from framework.text import legacy
from framework.text.choosing import build_tokenizer
from framework.text.gguf import read_keys
from framework.text.gguf_writing import write_keys

LLAMA, GPT2, MPT = (f"ggml-vocab-{name}.gguf" for name in ("llama-spm", "gpt-2", "mpt"))
NAMES = [LLAMA, GPT2, MPT, "ggml-vocab-falcon.gguf", "ggml-vocab-starcoder.gguf"]
WORLD = "rwkv_vocab_v20230424.txt"


def check(vocabulary, pairs):
    tokenizer = build_tokenizer(vocabulary)
    assert pairs
    for text, ids in pairs:
        assert tokenizer.encode(text, add_bos=False) == ids, text
        assert tokenizer.decode(ids) == text


def converted(vocabulary):
    return read_keys(Metadata(write_keys(vocabulary, len(vocabulary) + 7)), "unused")


def raw_entries(vocabulary):
    tokenizer = build_tokenizer(vocabulary)
    return [tokenizer.piece(index, special=True) for index in range(len(tokenizer))]


@pytest.mark.parametrize("name", NAMES)
def test_gguf_vocabulary(name, corpus_vocabulary, vectors):
    check(corpus_vocabulary(name), vectors(name))
    check(converted(corpus_vocabulary(name)), vectors(name))


@pytest.mark.parametrize("name", NAMES)
def test_decoding_undoes_encoding(name, corpus_vocabulary, texts):
    tokenizer = build_tokenizer(corpus_vocabulary(name))
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == text
        assert tokenizer.decode(tokenizer.encode(text, add_bos=False, special=True), special=True) == text


def test_world_list(corpus_file, vectors):
    vocabulary = legacy.from_world_list("\ufeff" + corpus_file(WORLD).decode().replace("\n", "\r\n"))
    check(vocabulary, vectors(WORLD))
    check(converted(vocabulary), vectors(WORLD))


@pytest.mark.parametrize("has_scores", [True, False])
def test_old_llama_vocabulary(has_scores, corpus_vocabulary, vectors):
    original = corpus_vocabulary(LLAMA)
    entries = raw_entries(original)
    entries[:3] = " \u2047 ".encode(), b"", b""
    entries[3 + 0x80 : 3 + 0x100] = ["\ufffd".encode()] * 0x80
    vocabulary = legacy.from_llama_entries(entries, original.scores if has_scores else None)
    check(vocabulary, vectors(LLAMA))
    check(converted(vocabulary), vectors(LLAMA))


@pytest.mark.parametrize("name", NAMES[1:])
def test_vocabulary_without_merges(name, corpus_vocabulary, vectors):
    original = corpus_vocabulary(name)
    entries = raw_entries(original)
    vocabulary = legacy.from_raw_bytes(entries + entries[-1:] * 3, original.pre)
    assert build_tokenizer(vocabulary).token_id("<|endoftext|>") == vocabulary.eos_id
    check(vocabulary, vectors(name))
    check(converted(vocabulary), vectors(name))


def test_vocabulary_that_lost_its_partial_characters(corpus_vocabulary, texts):
    entries = [entry.decode(errors="replace").encode() for entry in raw_entries(corpus_vocabulary(MPT))]
    tokenizer = build_tokenizer(legacy.from_raw_bytes(entries, "mpt"))
    prose = "It\u2019s \u201cfine\u201d \u2014 the café\u2026 привет"
    assert tokenizer.encode(prose) == build_tokenizer(corpus_vocabulary(MPT)).encode(prose)
    assert tokenizer.decode(tokenizer.encode("\u203d")) == "\u203d"
    for text in texts:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_gguf_with_raw_byte_tokens(corpus_vocabulary, vectors):
    original = corpus_vocabulary(GPT2)
    keys = {"model": "gpt2", "tokens": raw_entries(original), "merges": list(original.merges)}
    metadata = Metadata({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    check(read_keys(metadata, "gpt-2"), vectors(GPT2))


def test_sentencepiece_without_a_space_prefix(corpus_vocabulary, vectors):
    vocabulary = attrs.evolve(corpus_vocabulary(LLAMA), add_space_prefix=False)
    check(vocabulary, [(" " + text, ids) for text, ids in vectors(LLAMA) if text])
