"""Caches that layers share, that hold a compressed latent, or that are read with sinks."""

import functools

import numpy as np
import pytest
from support.corpus import relative_error
from support.families import DEEPSEEK3, GEMMA4_SMALL, GPT_OSS, random_gemma4
from support.models import random_checkpoint, random_ids, reference_logits

import framework
from framework.runtime.start import kernel_sets

# Without a choice of experts, no rounding can change a token's route.
DENSE_LATENT = DEEPSEEK3 | {"first_k_dense_replace": 2, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
MODELS = {
    "shared": (random_gemma4, GEMMA4_SMALL),
    "latent": (random_checkpoint, DENSE_LATENT),
    "sinks": (random_checkpoint, GPT_OSS | {"num_local_experts": 3}),
}
TOLERANCES = {"f32": 1e-4, "f16": 5e-3, "q8_0": 0.05}
BYTES = {"f32": 4, "f16": 2, "q8_0": 34 / 32}
IDS = random_ids(600)  # several of the segments that our attention merges


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @functools.cache
    def folder_and_logits(kind):
        folder, (write, config) = tmp_path_factory.mktemp(kind), MODELS[kind]
        return folder, reference_logits(write(folder, config), IDS)

    return folder_and_logits


def feed(engine, sequence, ids, outputs=1):
    return engine.step([(sequence, ids, outputs)])


@pytest.mark.parametrize("cache_type", TOLERANCES)
@pytest.mark.parametrize("kind", MODELS)
def test_each_type_on_each_set_of_kernels_and_saved_between_them(models, kind, cache_type):
    (folder, expected), saved = models(kind), None
    for kernels in *kernel_sets(), kernel_sets()[0]:
        # ggml's GELU is a table of F16, and with an F16 cache it also rounds attention's running sums.
        tolerance = TOLERANCES[cache_type] + (0.01 if "ggml" in (kernels, saved and saved[0]) else 0)
        with framework.load(folder, kernels=kernels, cache_type=cache_type, threads=2) as model:
            engine = model.runner.engine
            sequence = engine.create()
            assert relative_error(feed(engine, sequence, IDS[:-1], 9), expected[-10:-1]) < tolerance
            restored = [engine.restore(len(IDS) - 1, saved[1])] if saved else []
            saved = kernels, list(engine.save(sequence))
            for each in sequence, *restored:
                assert relative_error(feed(engine, each, IDS[-1:]), expected[-1:]) < tolerance


@pytest.mark.parametrize("cache_type", BYTES)
@pytest.mark.parametrize(
    ("kind", "n_values"),
    [
        (
            "shared",
            2 * 2 * (32 + 32 + 64),
        ),  # keys and values, of two heads, in the first three of five layers
        ("latent", 2 * (512 + 64)),  # one latent with its rope, in each of two layers
    ],
)
def test_what_a_token_takes(models, kind, n_values, cache_type):
    with framework.load(models(kind)[0], cache_type=cache_type) as model:
        engine = model.runner.engine
        sequence = engine.create()
        feed(engine, sequence, IDS[:20])
        assert sum(map(len, engine.save(sequence))) == 20 * n_values * BYTES[cache_type]
        assert engine.bytes_in_use() == 32 * n_values * BYTES[cache_type]  # a page


@pytest.mark.parametrize("kind", MODELS)
def test_leaving_out_a_prompts_unwanted_rows_changes_no_bit(models, kind):
    with framework.load(models(kind)[0]) as model:
        engine, ids = model.runner.engine, IDS[:100]
        whole = feed(engine, engine.create(), ids, len(ids))
        first, second = engine.create(), engine.create()
        feed(engine, first, ids[:40], 0)
        found = engine.step([(second, ids[:60], 0), (first, ids[40:], 3)])
        assert np.array_equal(found, whole[-3:])
        assert np.array_equal(feed(engine, second, ids[60:61])[0], whole[60])


@pytest.mark.parametrize("kernels", kernel_sets())
@pytest.mark.parametrize("kind", MODELS)
def test_a_shift_equals_a_fresh_run(tmp_path, kind, kernels):
    # Where only the first layer has a cache, keys and values depend on no other token.
    write, config = MODELS[kind]
    n_layer = 2 if kind == "shared" else 1
    changes = {
        "num_hidden_layers": n_layer,
        "layer_types": ["full_attention"] * n_layer,
        "num_kv_shared_layers": 1,
    }
    reference, ids = write(tmp_path, config | changes), IDS[:150]
    with framework.load(tmp_path, kernels=kernels, cache_type="f32") as model:
        engine = model.runner.engine
        sequence = engine.create()
        feed(engine, sequence, ids[:-1])
        assert engine.erase(sequence, 10, 45)
        expected = reference_logits(reference, ids[:10] + ids[55:])[-1:]
        assert relative_error(feed(engine, sequence, ids[-1:]), expected) < (
            2e-3 if kernels == "ggml" else 1e-4
        )


def test_a_longer_text_does_not_replace_one_whose_window_reaches_further_back(models):
    with framework.load(models("sinks")[0], threads=1) as model:
        for length in 300, 400:
            model.generate(IDS[:length], max_tokens=1)
        assert model.generate(IDS[:290] + IDS[:5], max_tokens=1).timings.cached_tokens == 290
