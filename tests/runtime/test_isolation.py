"""On the stock form, a hidden cell's NaN is not hidden."""

import pytest
from support.families import GPT_OSS
from support.generation import GREEDY
from support.isolation import POISON, expect_isolation, poisoned_checkpoint
from support.models import TINY_LLAMA, random_ids

import framework


@pytest.mark.parametrize("config", [TINY_LLAMA, GPT_OSS], ids=["full", "window"])
def test_a_nan_stays_in_its_sequence(tmp_path, config):
    options = {"cache_type": "f32", "threads": 1}
    with (
        framework.load(poisoned_checkpoint(tmp_path, config), kernels="ggml", **options) as stock,
        framework.load(tmp_path, **options) as ours,
    ):
        expect_isolation(stock.runner.engine, ours.runner.engine, 1e-3)


def test_a_nan_spoils_no_start_that_another_text_shares(tmp_path):
    start = random_ids(100)
    with framework.load(
        poisoned_checkpoint(tmp_path, GPT_OSS), kernels="ggml", cache_type="f32", threads=1
    ) as model:
        # With a window, the prefix cache keeps a copy from 64 tokens before the prompt's end.
        with pytest.raises(framework.EngineError, match="NaN"):
            model.generate([*start, POISON], **GREEDY)
        found = model.generate(start, **GREEDY).tokens
    with framework.load(tmp_path, cache_type="f32", threads=1) as model:
        assert found == model.generate(start, **GREEDY).tokens
