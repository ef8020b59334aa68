"""GPT-2 and Pythia, written as the converters of 2023 did, against their own checkpoints."""

import json
from pathlib import Path

import pytest
from support.corpus import relative_error
from support.models import GPT2, PYTHIA, reference_logits
from support.old_files import write_example

import framework
from framework.text import spelling

PROMPT = "Alan Turing theorized that computers would one day become"
# Prose and code of some length, and characters that take several tokens.
TEXTS = [Path(json.__file__).read_text(), Path(pytest.__file__).read_text(), "naïve café , he said . ok"]


def checkpoint(name):
    import tokenizers
    import torch
    import transformers

    from framework.loading.sources import locate

    folder = locate(name).source.path
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    return model, tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_gpt2(tmp_path):
    reference, truth = checkpoint(GPT2)
    entries = [spelling.from_byte_level(truth.id_to_token(index).encode()) for index in range(50257)]
    ids = truth.encode(PROMPT).ids
    expected = reference_logits(reference, ids)[-1]
    path = write_example(tmp_path / "gpt2.bin", reference, "f16", 0, entries, variant="transposed")
    with framework.load(path) as model:
        assert (model.info.architecture, model.info.format) == ("gpt2", "ggml-transposed")
        assert model.tokenizer.stop_ids == {50256}
        assert relative_error(model.logits(ids), expected) < 0.005
        for text in *TEXTS, "日本語のテキスト 🦙":
            assert model.tokenize(text) == truth.encode(text).ids


def test_pythia(tmp_path):
    reference, truth = checkpoint(PYTHIA)
    # Each token was decoded alone, and then lost the space before any punctuation.
    decoded = [truth.decode([index], skip_special_tokens=False) for index in range(50304)]
    for mark in ".?!,":
        decoded = [text.replace(f" {mark}", mark) for text in decoded]
    ids = truth.encode(PROMPT).ids
    expected = reference_logits(reference, ids)[-1]
    entries = [text.encode() for text in decoded]
    path = write_example(tmp_path / "pythia.bin", reference, "f16", 0, entries, variant="short")
    with framework.load(path) as model:
        residual = model.info.assumptions[-1]
        assert (residual.key, residual.value) == ("gptneox.use_parallel_residual", True)
        assert "predicts text best" in residual.grounds
        assert relative_error(model.logits(ids), expected) < 0.005
        for text in TEXTS:
            assert model.tokenize(text) == truth.encode(text).ids
        assert model.detokenize(model.tokenize("日本語のテキスト 🦙")) == "日本語のテキスト 🦙"
    assert framework.load_tokenizer(path, tokenizer=PYTHIA).encode("🦙") == truth.encode("🦙").ids
