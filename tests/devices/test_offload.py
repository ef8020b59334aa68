"""Experts that stay on the CPU, and weights that a long prompt sends to a device."""

import attrs
import numpy as np
import pytest
from support.corpus import relative_error
from support.devices import check_token_cost, cost_of_pass, devices_of
from support.models import QWEN_EXPERTS, random_checkpoint, random_ids, reference_logits

import framework
from framework.runtime import planning
from framework.testing import small_config

EXACT = {"cache_type": "f32", "threads": 1}
IDS = random_ids(40)
N_LAYER, WIDTH = 3, 256
EXPERT_BYTES = 3 * 7 * WIDTH * WIDTH * 4  # of a layer


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """A model with routed and shared experts, and its logits."""
    folder = tmp_path_factory.mktemp("sparse")
    sizes = {"num_hidden_layers": N_LAYER, "hidden_size": WIDTH, "moe_intermediate_size": WIDTH}
    reference = random_checkpoint(folder, small_config("qwen2_moe", **QWEN_EXPERTS | sizes))
    return folder, reference_logits(reference, IDS)[-1]


def layers_on_the_cpu(model):
    names = [name for name, device in devices_of(model).items() if device == "CPU" and "blk." in name]
    assert all("_exps." in name for name in names)
    return sorted({int(name.split(".")[1]) for name in names})


def test_experts_that_do_not_fit_run_on_our_kernels(sparse, on_one_device, monkeypatch, caplog):
    place = planning.place

    def on_a_small_device(needs, options, devices):
        rest = sum(needs.tensors.values()) + N_LAYER * needs.cache + needs.workspace + needs.offloaded
        return place(
            needs, options, [attrs.evolve(each, free_bytes=rest - 2 * EXPERT_BYTES) for each in devices]
        )

    monkeypatch.setattr(planning, "place", on_a_small_device)
    with framework.load(sparse[0], **on_one_device, **EXACT) as model:
        assert "only 1 of 3 layers' experts fit" in caplog.text
        assert layers_on_the_cpu(model) == [0, 1]
        # Only our kernels can read a matrix that is packed.
        packed = [name for name, _, _, is_unpacked, device in model.runner.engine._call("demands")
                  if device == "CPU" and not is_unpacked]  # fmt: skip
        assert len(packed) == 6 and all("_exps." in name for name in packed)
        assert relative_error(model.logits(IDS), sparse[1]) < 1e-4
        check_token_cost(model, 2)


@pytest.mark.parametrize("kernels", [None, "ggml"])
def test_the_first_layers_experts_stay_when_asked(sparse, on_one_device, kernels):
    with framework.load(sparse[0], n_cpu_moe=1, kernels=kernels, **on_one_device, **EXACT) as model:
        assert layers_on_the_cpu(model) == [0]
        assert relative_error(model.logits(IDS), sparse[1]) < 1e-4
        check_token_cost(model, 1)


def test_a_long_prompt_sends_each_matrix_once_and_in_turn(sparse, on_one_device):
    with framework.load(sparse[0], cpu_moe=True, offload_batch=34, **on_one_device, **EXACT) as model:
        short, long = cost_of_pass(model, 33), cost_of_pass(model, 34)
    assert short.bytes_sent < EXPERT_BYTES / 10
    assert 0 < long.bytes_sent - N_LAYER * EXPERT_BYTES < EXPERT_BYTES / 10
    assert long.bytes_read < short.bytes_read
    assert (short.n_splits, long.n_splits) == (2 + 2 * N_LAYER, 2 + 2 * 3 * N_LAYER)


@pytest.mark.parametrize("quantize", ["q8_0", "q4_k_m", "q3_k_m", "iq4_nl", "bf16"])
def test_sent_weights_are_those_of_the_file_as_it_was_loaded(sparse, on_one_device, tmp_path, quantize):
    path = framework.convert(sparse[0], tmp_path / "model.gguf", type=quantize)
    with (
        framework.load(path, **on_one_device, **EXACT) as whole,
        framework.load(path, cpu_moe=True, offload_batch=1, **on_one_device, **EXACT) as sending,
    ):
        path.write_bytes(b"something else")
        np.testing.assert_allclose(sending.logits(IDS), whole.logits(IDS), rtol=0, atol=1e-5)


@pytest.mark.parametrize("offload_batch", [None, 0])
def test_small_products_stay_on_the_cpu(sparse, on_one_device, offload_batch):
    with framework.load(sparse[0], cpu_moe=True, offload_batch=offload_batch, **on_one_device) as model:
        assert cost_of_pass(model, 64).n_splits == 2 + 2 * N_LAYER


def test_timing_both_ways_leaves_the_results_right(sparse, on_one_device):
    ids = random_ids(400)
    with (
        framework.load(sparse[0], cpu_moe=True, batch_size=400, **on_one_device, **EXACT) as model,
        framework.load(sparse[0], device="cpu", **EXACT) as local,
    ):
        assert relative_error(model.logits(ids), local.logits(ids)) < 1e-4
