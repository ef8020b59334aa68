"""Each set of kernels beside the stock form, on long texts. These also run under emulation, without torch."""

import functools
import itertools

import numpy as np
import pytest
from support.corpus import MODERN, needs_modern, relative_error
from support.models import random_ids

import framework
from framework.runtime.start import kernel_sets

pytestmark = [needs_modern, pytest.mark.parametrize("kernels", kernel_sets()[:-1])]

IDS = random_ids(300, n_vocab=200)  # more than one of the segments that attention merges
WHOLE = 0, 300
CUTS = 0, 1, 3, 6, 10, 47, 255, 256, 257, 300
# These have no quantised weights, whose inputs each form rounds in its own way.
CASES = [
    ("llama3", "f32", 0.005),
    ("llama3", "f16", 0.005),
    ("llama3", "q8_0", 0.05),
    ("gemma4-shared-kv", "f16", 0.005),
    ("deepseek3", "f16", 0.005),
    ("gemma2", "f16", 0.005),
    ("qwen35moe", "f16", 0.005),
    ("granitehybrid", "f16", 0.005),
]


@functools.cache
def logits(name, cache_type, kernels, cuts=WHOLE):
    options = {"kernels": kernels, "cache_type": cache_type, "threads": 1, "context_length": 512}
    with framework.load(MODERN / f"{name}.gguf", **options) as model:
        engine = model.runner.engine
        sequence = engine.create()
        parts = [IDS[first:end] for first, end in itertools.pairwise(cuts)]
        return np.concatenate([engine.step([(sequence, part, len(part))]) for part in parts])


@pytest.mark.parametrize(("name", "cache_type", "tolerance"), CASES)
def test_a_long_text_agrees_with_the_stock_form(kernels, name, cache_type, tolerance):
    errors = list(map(relative_error, logits(name, cache_type, kernels), logits(name, "f32", "ggml")))
    # A near-tie in routing may send a token to another expert.
    assert np.quantile(errors, 0.9) < tolerance


@pytest.mark.parametrize(("name", "cache_type"), [*(case[:2] for case in CASES), ("gpt-oss", "f16")])
def test_cutting_a_text_changes_no_bit(kernels, name, cache_type):
    assert np.array_equal(logits(name, cache_type, kernels, CUTS), logits(name, cache_type, kernels))
