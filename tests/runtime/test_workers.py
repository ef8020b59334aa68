"""Our threads under every kind of block. ThreadSanitizer runs these, so they import no torch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.corpus import CORPUS, MODERN, needs_corpus, needs_modern

import framework

FILES = [
    *(
        pytest.param(MODERN / f"{name}.gguf", marks=needs_modern, id=name)
        for name in ("llama3", "gemma4-shared-kv", "qwen35moe", "deepseek3", "granitehybrid", "gpt-oss")
    ),
    *(
        pytest.param(CORPUS / f"gguf/{name}.gguf", marks=needs_corpus, id=name)
        for name in ("rwkv7-f16", "qwen3-q8_0")
    ),
]


@pytest.mark.parametrize("path", FILES)
def test_threads_and_callers_change_no_bit(path):
    def work(model, seed):
        rng = np.random.default_rng(seed)
        prompt = rng.integers(1, 200, rng.choice([3, 90, 300])).tolist()
        with model.session() as session:
            session.generate(prompt, max_tokens=8, ignore_eos=True, seed=seed)
            return session.logits().tolist()

    with framework.load(path, threads=1, context_length=512) as model:
        expected = [work(model, seed) for seed in range(6)]
    # Two models at once take two pools of threads, and hand them to each other.
    with (
        framework.load(path, threads=4, context_length=512) as first,
        framework.load(path, threads=3, context_length=512) as second,
        ThreadPoolExecutor(6) as pool,
    ):
        assert list(pool.map(work, [first, second] * 3, range(6))) == expected
