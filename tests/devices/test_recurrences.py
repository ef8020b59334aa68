"""Recurrent layers whose states are on devices, against the same models on the CPU."""

import pytest
from support.corpus import relative_error
from support.devices import DEVICES
from support.hybrids import GRANITE_HYBRID, LFM2_MOE, NEMOTRON_MOE
from support.models import QWEN_HYBRID, random_checkpoint, random_ids
from support.rwkv_reference import VERSIONS, random_weights, write_rwkv_cpp

import framework
from framework.testing import small_config

EXACT = {"cache_type": "f32", "threads": 1}
# Sizes that a GPU's kernels take only when padded.
ODD_MAMBA = NEMOTRON_MOE | {"mamba_head_dim": 40}
ODD_DELTA = small_config(
    "qwen3_5_text", **QWEN_HYBRID | {"linear_key_head_dim": 24, "linear_value_head_dim": 40}
)


def expect_the_cpus_results(path, on_devices, tolerance=1e-4):
    """Over batches of equal and unequal lengths, with states that move from either placement to the other."""
    with (
        framework.load(path, **on_devices, **EXACT) as split,
        framework.load(path, device="cpu", **EXACT) as local,
    ):
        engines = split.runner.engine, local.runner.engine
        held = [[engine.create() for _ in range(3)] for engine in engines]
        for turn, lengths in enumerate([(5, 5, 32), (1, 1, 1), (7, 2, 2), (1, 1, 1)]):
            texts = [random_ids(length, 3 * turn + i, 256) for i, length in enumerate(lengths)]
            found, expected = (
                engine.step([(each, ids, len(ids)) for each, ids in zip(own, texts, strict=True)])
                for engine, own in zip(engines, held, strict=True)
            )
            assert relative_error(found, expected) < tolerance
            held = [
                [engine.restore(other.length(each), other.save(each)) for each in theirs]
                for engine, other, theirs in zip(engines, engines[::-1], held[::-1], strict=True)
            ]
        if set(list(engines[0].devices.values())[1:]) <= DEVICES:  # no more than the embeddings are here
            assert engines[0].counts().n_splits <= 1 + len(DEVICES)
        return engines[0].devices


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("head_size", [7, 64, 80])
def test_rwkv(tmp_path, on_devices, version, head_size):
    path = write_rwkv_cpp(tmp_path / "rwkv.bin", random_weights(version, n_head=2, head_size=head_size))
    devices = expect_the_cpus_results(path, on_devices)
    on_the_cpu = [name for name, device in devices.items() if device == "CPU" and name.startswith("blk.")]
    assert bool(on_the_cpu) == (version != 4 and head_size > 64)


def test_rwkv_4_survives_keys_that_overflow_an_exponential(tmp_path, on_devices):
    weights = random_weights(4, n_layer=1)
    weights["blocks.0.att.key.weight"] *= 300
    expect_the_cpus_results(write_rwkv_cpp(tmp_path / "rwkv.bin", weights), on_devices, 1e-3)


@pytest.mark.parametrize(
    "config", [LFM2_MOE, GRANITE_HYBRID, ODD_MAMBA, ODD_DELTA], ids=lambda each: each["model_type"]
)
def test_a_hybrid(tmp_path, on_devices, config):
    random_checkpoint(tmp_path, config)
    devices = expect_the_cpus_results(tmp_path, on_devices)
    assert [name for name, device in devices.items() if device == "CPU"] == ["token_embd.weight"]
