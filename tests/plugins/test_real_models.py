"""Real checkpoints, by name, against their tokenizer.json and transformers in F32."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from support.models import GPT2, PYTHIA, SMOLLM2, reference_logits

import framework

SHORT = [
    "The capital of France is",
    "def fibonacci(n):\n    if n <",
    "1, 2,  1, 2, 3,",
    "Hello",
    "Café 日本語 🙂 is",
]
STORY = (
    "The harbour master kept a ledger of every ship that came in, and on day {0} he wrote that {1} crates of "
    "lemons had gone missing between the quay and the market. His sister, who ran the inn, had a theory. "
)
CODE = "def step_{0}(values):\n    total = sum(v * {1} for v in values)\n    return total / len(values)\n\n\n"


def softmax(logits):
    weights = np.exp(logits.astype(np.float64) - logits.max())
    return weights / weights.sum()


@pytest.mark.parametrize("name", [SMOLLM2, GPT2, PYTHIA])
def test_ids_and_probabilities(name):
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    with framework.load(name) as model:
        truth = tokenizers.Tokenizer.from_file(str(model.info.path / "tokenizer.json"))
        long = ["".join(pattern.format(i, i * i % 17) for i in range(20)) for pattern in (STORY, CODE)]
        for text in SHORT + long:
            ids = model.tokenize(text)
            assert ids == truth.encode(text).ids
            assert model.detokenize(ids) == text
            ids = ids[:500]
            expected, found = softmax(reference_logits(reference, ids)[-1]), softmax(model.logits(ids))
            top = np.argsort(expected)[-20:]
            assert np.abs(expected[top] - found[top]).sum() < 0.05
        assert len(ids) == 500


@pytest.mark.parametrize("quantize", [None, "q8_0", "q4_k_m"])
def test_smollm2_knows_the_capital(quantize):
    with framework.load(SMOLLM2, quantize=quantize) as model:
        assert "Paris" in model.generate("The capital of France is", max_tokens=8, temperature=0).text
