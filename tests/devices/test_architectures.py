"""Every decoder on devices, against transformers, the corpus and the CPU, and what a token costs there."""

import numpy as np
import pytest
from support.adapters import ALL_MODELS, random_adapter
from support.corpus import cases, relative_error
from support.devices import DEVICES, check_token_cost, devices_of
from support.generation import GREEDY, guessing_for_free
from support.models import random_checkpoint, random_ids, reference_logits

import framework

# In F16 ggml's attention also rounds the queries and its running sums.
EXACT = {"cache_type": "f32", "threads": 1}


def architecture_of(name):
    return max((each for each in framework.architectures() if f"{name}-".startswith(f"{each}-")), key=len)


def test_every_decoder_is_among_the_models():
    decoders = {name for name, each in framework.architectures().items() if not each.is_encoder}
    assert set(map(architecture_of, ALL_MODELS)) == decoders


@pytest.fixture(scope="module", params=ALL_MODELS)
def adapted(request, tmp_path_factory):
    """An architecture, the options that load a model of it with an adapter, tokens, and their logits."""
    folder, ids = tmp_path_factory.mktemp("adapted"), random_ids(40)
    reference = random_adapter(folder / "lora", random_checkpoint(folder / "base", ALL_MODELS[request.param]))
    options = {"path": folder / "base", "lora": folder / "lora", **EXACT}
    return architecture_of(request.param), options, ids, reference_logits(reference, ids)[-1]


def test_with_an_adapter_and_a_saved_session(adapted, on_devices, tmp_path):
    architecture, options, ids, expected_logits = adapted
    shares = [1, 2][: len(DEVICES)]
    with (
        framework.load(**options, **on_devices, tensor_split=shares) as split,
        framework.load(**options, device="cpu") as local,
    ):
        assert split.info.architecture == architecture
        assert set(devices_of(split).values()) == {"CPU", *DEVICES}
        # ggml's GELU looks its values up in an F16 table.
        assert relative_error(split.logits(ids), expected_logits) < 2e-3
        assert relative_error(split.embed([ids]), local.embed([ids])) < 2e-3
        if split.runner.engine.is_recurrent:  # which goes through its guesses one by one
            with guessing_for_free():
                guessed = split.generate(ids[:4], draft=local, **GREEDY)
            assert guessed.timings.accepted_tokens
            assert guessed.tokens == local.generate(ids[:4], **GREEDY).tokens
        for writer, reader in ((split, local), (local, split)):
            with writer.session() as session:
                session.generate(ids, **GREEDY)
                session.save(tmp_path / "saved")
                expected = session.generate(**GREEDY)
            with reader.restore_session(tmp_path / "saved") as session:
                found = session.generate(**GREEDY)
            assert found.tokens == expected.tokens
            assert found.timings.cached_tokens >= len(ids)


def test_what_a_token_costs(adapted, on_one_device):
    with framework.load(**adapted[1], **on_one_device) as model:
        check_token_cost(model)


def test_with_weights_left_on_the_cpu(adapted, on_one_device):
    """The experts, or else all but the output. A long prompt sends them, and a short one does not."""
    _, options, ids, expected = adapted
    with framework.load(**options, **on_one_device, cpu_moe=True, offload_batch=30) as model:
        if n_layers := sum(name.endswith("ffn_down_exps.weight") for name in devices_of(model)):
            check_token_cost(model, n_layers)
            return expect_both_ways(model, ids, expected)
    with framework.load(**options, **on_one_device, gpu_layers=1, offload_batch=30) as model:
        return expect_both_ways(model, ids, expected)


def expect_both_ways(model, ids, expected):
    engine = model.runner.engine
    whole, in_halves = engine.create(), engine.create()
    sent = engine.step([(whole, ids, 1)])
    n_splits = engine.counts().n_splits
    engine.step([(in_halves, ids[:20], 0)])
    kept = engine.step([(in_halves, ids[20:], 1)])
    assert engine.counts().n_splits < n_splits
    assert max(relative_error(each[0], expected) for each in (sent, kept)) < 2e-3


@pytest.mark.parametrize("case", cases())
def test_the_corpus(case, on_devices):
    folder = case["folder"]
    lora = folder / case["lora"] if case.get("lora") else None
    with framework.load(folder / case["file"], lora=lora, threads=1, **on_devices) as model:
        assert set(devices_of(model).values()) >= DEVICES
        error = relative_error(model.logits(case["tokens"]), np.load(folder / case["logits"]))
        assert error <= case["tolerance"]
        if (expected := case["continuation_tokens"]) is not None:
            assert model.generate(case["tokens"], max_tokens=len(expected), temperature=0).tokens == expected
