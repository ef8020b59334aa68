"""Only the best logits come back from a device, where that changes no choice."""

import numpy as np
import pytest
import torch
from support.devices import DEVICE
from support.generation import GREEDY, evaluated, guessing_for_free, record_passes
from support.isolation import POISON, poisoned_checkpoint
from support.models import QWEN_HYBRID, TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.generation.generation import Generation
from framework.testing import small_config

N_VOCAB, N_TOKENS = 2000, 12
ROW = 4 * N_VOCAB
NARROWED = [
    {"temperature": 0},
    {"temperature": 4.0},
    {"top_k": 3},
    {"top_k": 100, "top_p": 1.0, "min_p": 0.0},
    {"typical_p": 0.7, "tfs_z": 0.95, "top_a": 0.1},
    {"xtc_probability": 0.5, "xtc_threshold": 0.02},
    {"dynatemp_range": 0.5, "smoothing_factor": 0.3},
    {"repetition_penalty": 3.0, "repetition_slope": 0.5},
    {"presence_penalty": 5.0, "frequency_penalty": 1.0},
    {"samplers": ["top_k", "temperature", "penalties"]},
    {"min_tokens": 5},
    {"draft": "lookup"},
]
WHOLE = [
    {"top_k": 0},
    {"top_k": 300},
    {"logprobs": 2},
    {"mirostat": 2},
    {"top_n_sigma": 1.0},
    {"logit_bias": {7: 9.0}},
    {"sequence_bias": [([7], 9.0)]},
    {"repetition_penalty": 0.2},
    {"presence_penalty": -5.0},
    {"samplers": ["top_p"]},
    {"samplers": [lambda logits, _: np.roll(logits, 1)]},
    {"regex": "[a-z]{40}"},
    {"banned_strings": ["a"]},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory, on_devices):
    folder = poisoned_checkpoint(tmp_path_factory.mktemp("wide"), TINY_LLAMA | {"vocab_size": N_VOCAB})
    with framework.load(folder, threads=1, **{"device": "RPC0"} | on_devices) as model:
        yield model


def generated(model, prompts, options):
    """Each text with its log-probabilities, and the bytes read."""
    model.runner.driver.budget.prefixes.clear()
    before = model.runner.engine.counts()
    with guessing_for_free():
        done = model.generate_batch(prompts, **{"max_tokens": N_TOKENS, "ignore_eos": True, **options})
    return [(each.tokens, each.logprobs) for each in done], (model.runner.engine.counts() - before).bytes_read


def with_whole_rows(model, prompts, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Generation, "n_best", lambda *_: 0)
        return generated(model, prompts, options)


@pytest.mark.parametrize("seed", range(16))
def test_the_text_is_that_from_whole_rows(model, seed):
    rng = np.random.default_rng(seed)
    prompts = [random_ids(4, seed + i) * 3 for i in range(1 + seed % 3)]
    options = {"seed": seed} | NARROWED[seed % len(NARROWED)]
    for index in rng.integers(len(NARROWED), size=2):
        options = NARROWED[index] | options
    if seed % 2:
        # Take away what would otherwise be chosen.
        best = np.argsort(-model.logits(prompts[0] + generated(model, prompts, options)[0][0][0][:1]))
        options |= {
            "logit_bias": dict.fromkeys(best[1:40].tolist(), -9.0),
            "banned_tokens": best[40:80].tolist(),
        }
    (found, narrow), (expected, whole) = (
        run(model, prompts, options) for run in (generated, with_whole_rows)
    )
    assert found == expected
    assert narrow < whole / 2


def test_the_default_sampler_reads_one_whole_row(model):
    assert generated(model, [random_ids(9)], {"seed": 0})[1] == ROW + (N_TOKENS - 1) * 4 * (3 * 64 + 1)


@pytest.mark.parametrize("options", WHOLE, ids=lambda options: "-".join(options))
def test_other_samplers_get_whole_rows(model, options):
    assert generated(model, [random_ids(9)], {"seed": 0, "max_tokens": 3, **options})[1] == 3 * ROW


def test_rows_that_are_wanted_whole_or_not_finite_come_whole(model):
    engine = model.runner.engine

    def rows(n_best):
        return engine.step([(engine.create(), [token], 1) for token in (5, POISON, 6, 7)], n_best=n_best)

    found, expected = rows([40, 40, 0, 1000]), rows([])
    assert np.isnan(found[1]).all()
    np.testing.assert_array_equal(found[2:], expected[2:])
    np.testing.assert_array_equal(
        found[0], np.where(expected[0] < np.sort(expected[0])[-64], -np.inf, expected[0])
    )


@pytest.mark.parametrize("n_vocab", [1024, 1025, 50257, 262147])
def test_the_best_are_found_wherever_they_lie(tmp_path, on_devices, n_vocab):
    sizes = {"vocab_size": n_vocab, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    reference = random_checkpoint(tmp_path, TINY_LLAMA | sizes | {"tie_word_embeddings": False})
    with torch.no_grad():
        # Some of the best are neighbours, and some are at either end.
        reference.lm_head.weight[:20] *= 4
        reference.lm_head.weight[-40:] *= 4
    reference.save_pretrained(tmp_path)
    with framework.load(tmp_path, threads=1, gpu_layers=-1, **on_devices) as model:
        engine = model.runner.engine
        if DEVICE and engine.devices["output.weight"] != DEVICE:
            pytest.skip(f"{DEVICE} has no buffer large enough for so many logits")
        for tokens in [5], [5, 6, 7]:
            whole, *narrowed = (
                engine.step([(engine.create(), tokens, len(tokens))], n_best=[n]) for n in (0, 40, 200)
            )
            for found, count in zip(narrowed, (64, 256), strict=True):
                least = np.sort(whole)[:, -count, None]
                np.testing.assert_array_equal(found, np.where(whole < least, -np.inf, whole))


@pytest.mark.parametrize("fault", ["one NaN", "ties"])
def test_a_row_with_one_nan_or_with_ties_comes_whole(tmp_path, on_devices, fault):
    reference = random_checkpoint(tmp_path, TINY_LLAMA | {"tie_word_embeddings": False})
    with torch.no_grad():
        output = reference.lm_head.weight
        if fault == "ties":
            output[:150], output[150:] = output[0].clone(), -output[0]
        else:
            output[123, 0] = np.nan
    reference.save_pretrained(tmp_path)
    with framework.load(tmp_path, **on_devices) as model:
        engine = model.runner.engine
        found, expected = (engine.step([(engine.create(), [5], 1)], n_best=[n]) for n in (40, 0))
        np.testing.assert_array_equal(found, expected)


def test_narrowed_rows_serve_no_later_call(tmp_path, on_devices):
    """A recurrence keeps its last logits, since it cannot compute them again."""
    random_checkpoint(tmp_path, small_config("qwen3_5_text", **QWEN_HYBRID))
    with framework.load(tmp_path, **on_devices) as model, model.session() as session, guessing_for_free():
        prompt = random_ids(4) * 4
        for caller, draft in (model, None), (session, None), (session, "lookup"):
            text = prompt + caller.generate(prompt, max_tokens=6, ignore_eos=True, seed=0, draft=draft).tokens
            for length in len(text) - 1, len(prompt):
                assert np.isfinite(caller.logits(text[:length])).all()


def test_a_recurrent_session_is_saved_without_reading_its_text_again(tmp_path, on_devices, monkeypatch):
    random_checkpoint(tmp_path, small_config("qwen3_5_text", **QWEN_HYBRID))
    with framework.load(tmp_path, **on_devices) as model, model.session() as session:
        prompt = random_ids(40)
        reply = model.generate(prompt, **GREEDY).tokens
        monkeypatch.setattr(model.runner, "stop_ids", frozenset(reply[5:]).difference(reply[:5]))
        assert session.generate(prompt, temperature=0, max_tokens=12).finish_reason == "stop"
        passes = record_passes(model)
        session.save(tmp_path / "session")
        assert evaluated(passes) == 0
