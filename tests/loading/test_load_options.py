import logging

import numpy as np
import pytest
from support.corpus import relative_error
from support.ggufs import random_tensors, write_gguf
from support.models import random_checkpoint, random_ids

import framework
from framework.testing import small_config

IDS = random_ids(40, n_vocab=50)


@pytest.fixture
def path(tmp_path):
    return write_gguf(tmp_path / "model.gguf")


def logits(path, **options):
    with framework.load(path, **options) as model:
        return model.logits(IDS)


@pytest.mark.parametrize(
    "options",
    [
        {"mmap": False},
        {"mlock": True},
        {"check_tensors": True},
        {"threads": 1},
        {"threads": 7},
        {"batch_size": 3},
    ],
)
def test_options_that_change_no_result(path, options):
    assert np.allclose(logits(path, **options), logits(path), atol=1e-2, rtol=0)


def test_large_tensors_load_alike_on_any_threads(tmp_path):
    table = np.random.default_rng(0).normal(size=(70_001, 64)).astype(np.float32)
    path = write_gguf(
        tmp_path / "a.gguf", tensors={"token_embd.weight": table, "output.weight": table[::-1].copy()}
    )
    assert np.array_equal(logits(path, threads=3), logits(path, threads=1))


def test_the_context_is_the_models_own_and_costs_nothing_until_used(tmp_path):
    with framework.load(write_gguf(tmp_path / "a.gguf", {"context_length": 2**31 - 1})) as model:
        assert model.context_length == 2**31 - 1
        assert len(model.generate(IDS, max_tokens=3).tokens) == 3


def test_a_prompt_past_the_context_is_an_error(path):
    with framework.load(path, context_length=16) as model:
        with pytest.raises(framework.ContextOverflowError, match=r"17 tokens.*holds 16.*context_length"):
            model.generate(IDS[:17])
        assert model.logits(IDS[:16]).shape == (50,)


def test_more_context_than_trained_warns(path, caplog):
    with caplog.at_level(logging.WARNING), framework.load(path, context_length=100) as model:
        assert model.logits([1] * 100).shape == (50,)
    assert "trained for 64" in caplog.text


def test_more_context_than_a_learned_table_is_an_error(tmp_path):
    random_checkpoint(
        tmp_path, {"model_type": "gpt2", "vocab_size": 300, "n_embd": 32, "n_head": 2, "n_layer": 1}
    )
    with pytest.raises(framework.OptionError, match="only 1024 positions"):
        framework.load(tmp_path, context_length=1025)


@pytest.mark.parametrize("key", ["llama.rope.freq_base", "rope.freq_base"])
def test_an_override_equals_a_file_that_states_it(tmp_path, path, key):
    stated = logits(write_gguf(tmp_path / "stated.gguf", {"rope.freq_base": 50.0}))
    assert np.array_equal(logits(path, overrides={key: 50}), stated)
    assert not np.allclose(logits(path), stated, atol=1e-3)


def test_a_misspelt_override_is_an_error(path):
    with pytest.raises(framework.OptionError, match=r"did you mean llama\.rope\.freq_base"):
        framework.load(path, overrides={"rope.freq_bsae": 50})


def test_quantising_stays_close(path):
    assert 0 < relative_error(logits(path, quantize="Q8_0"), logits(path)) < 0.05


@pytest.mark.parametrize("options", [{"check_tensors": True}, {"quantize": "q4_0"}])
def test_a_nan_is_traced_to_its_tensor(tmp_path, options):
    damaged = random_tensors()["blk.0.ffn_up.weight"]
    damaged[5, 7] = np.nan
    path = write_gguf(tmp_path / "a.gguf", tensors={"blk.0.ffn_up.weight": damaged})
    with pytest.raises(framework.FormatError, match=r"blk\.0\.ffn_up\.weight.*NaN"):
        framework.load(path, **options)
    with framework.load(path) as model, pytest.raises(framework.Error, match="check_tensors"):
        model.generate(IDS)


def test_progress_rises_to_one_and_can_cancel(path):
    shares = []
    framework.load(path, progress=shares.append).close()
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    with pytest.raises(framework.CancelledError):
        framework.load(path, progress=lambda share: share < 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"threads": 10**6},
        {"threads": "2"},
        {"context_length": -1},
        {"batch_size": 0},
        {"cache_type": "q4_0"},
        {"quantize": "q9"},
        {"overrides": ["a"]},
        {"progress": 3},
        {"kernels": "mmx"},
        {"n_ctx": 512},
    ],
)
def test_a_bad_option_is_named(path, options):
    with pytest.raises(framework.OptionError, match=next(iter(options))):
        framework.load(path, **options)


@pytest.mark.parametrize(
    ("n_experts", "options", "expected"),
    [(16, {}, 256), (17, {}, 512), (65, {}, 1024), (65, {"batch_size": 9}, 9)],
)
def test_sparser_experts_get_larger_batches(tmp_path, n_experts, options, expected):
    config = small_config("qwen3_moe", num_experts=n_experts, num_experts_per_tok=2, moe_intermediate_size=8)
    random_checkpoint(tmp_path, config)
    with framework.load(tmp_path, **options) as model:
        assert model.runner.batch_size == expected
