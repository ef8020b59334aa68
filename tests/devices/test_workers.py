"""Models split over two workers, against transformers and the CPU."""

import numpy as np
import pytest
from support.corpus import relative_error
from support.devices import devices_of
from support.generation import GREEDY, guessing_for_free
from support.models import TINY_LLAMA, random_checkpoint, random_ids, reference_logits
from support.rwkv import rwkv_folder  # noqa: F401

import framework

# In F16 ggml's attention also rounds the queries and its running sums.
EXACT = {"cache_type": "f32", "threads": 1}
DEEP = {**TINY_LLAMA, "num_hidden_layers": 4, "max_position_embeddings": 4096, "attention_bias": True}


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("deep"), random_ids(300)
    return folder, ids, reference_logits(random_checkpoint(folder, DEEP), ids)


@pytest.mark.parametrize(
    ("options", "homes"),
    [
        ({"gpu_layers": 0}, "CCCC C"),
        ({"gpu_layers": 1, "device": "rpc1"}, "CCCC 1"),
        ({"gpu_layers": 3, "tensor_split": [2, 1]}, "CC00 1"),
        ({"gpu_layers": 3, "tensor_split": [2, 1], "kernels": "ggml", "threads": 2}, "CC00 1"),
        ({"device": ["RPC1", "RPC0"], "tensor_split": [3, 2]}, "1110 0"),
        ({"main_device": "RPC0"}, "0000 0"),
        ({"device": "RPC0", "tensor_devices": {r"blk\.3\.|^output": "cpu"}}, "000C C"),
        (
            {"device": "RPC0", "tensor_devices": {r"blk\.1\.attn_k.weight|ffn_up|token_embd": "RPC1"}},
            "0100 0",
        ),
        ({"device": "RPC0", "tensor_devices": {"attn_k": "cpu"}}, "CCCC 0"),
        ({"device": "RPC0", "tensor_devices": {"attn_[qv]|ffn_gate|norm": "cpu"}}, "0000 0"),
    ],
)
def test_any_mix_of_the_cpu_and_devices(deep, shared_workers, options, homes):
    """`homes`: where each block's keys are computed, then the logits."""
    folder, ids, expected = deep
    with framework.load(folder, rpc=shared_workers, **EXACT | options) as model:
        found = [devices_of(model)[f"blk.{i}.attn_k.bias"] for i in range(4)]
        found += [" ", devices_of(model)["output.weight"]]
        assert "".join(name.removeprefix("RPC")[0] for name in found) == homes
        engine = model.runner.engine
        sequence = engine.create()
        for start, stop, wanted in ((0, 100, 0), (100, 255, 3), (255, 256, 1), (256, 257, 1), (257, 300, 43)):
            rows = engine.step([(sequence, ids[start:stop], wanted)])
            assert all(
                relative_error(a, b) < 1e-4 for a, b in zip(rows, expected[stop - wanted : stop], strict=True)
            )


def test_layers_left_on_the_cpu_use_our_kernels(deep, shared_workers):
    folder, ids, _ = deep
    with framework.load(folder, rpc=shared_workers, gpu_layers=2) as mixed, framework.load(folder) as local:
        found, expected = mixed.runner.engine.trace(ids), local.runner.engine.trace(ids)
    assert np.array_equal(found["blk.3.attn_norm"], expected["blk.3.attn_norm"])
    assert 0 < relative_error(found["output_norm"], expected["output_norm"]) < 0.02


@pytest.mark.parametrize(("cache_type", "tolerance"), [("f32", 1e-4), ("q8_0", 0.1)])
def test_a_cache_on_devices_behaves_as_the_cpus(deep, shared_workers, cache_type, tolerance):
    """Sequences share pages, part, shrink, forget and are restored, while the cache grows."""
    rng, options = np.random.default_rng(0), {"cache_type": cache_type, "threads": 1}
    with (
        framework.load(deep[0], rpc=shared_workers, gpu_layers=4, **options) as split,
        framework.load(deep[0], **options) as local,
    ):
        engines = split.runner.engine, local.runner.engine

        def both(method, *arguments):
            return [getattr(engine, method)(*arguments) for engine in engines]

        held = [both("create")[0]]
        for turn in range(24):
            chosen = int(rng.choice(held))
            length = engines[0].length(chosen)
            cut = int(rng.integers(length + 1))
            match turn % 4:
                case 0:
                    held.append(both("copy", chosen)[0])
                case 1:
                    both("erase", chosen, cut // 2, cut - cut // 2)
                case 2:
                    held.append(engines[0].restore(length, engines[0].save(chosen)))
                    engines[1].restore(length, engines[1].save(chosen))
                case 3:
                    both("trim", chosen, cut)
            feeds = [(each, random_ids(rng.integers(1, 30), turn), 1) for each in held]
            assert relative_error(*both("step", feeds)) < tolerance
        assert engines[0].bytes_in_use() == engines[1].bytes_in_use() > engines[0].footprint.of(2048)


def test_quantising_while_loading(deep, shared_workers):
    folder, ids, expected = deep
    with framework.load(folder, rpc=shared_workers, quantize="q8_0", **EXACT) as model:
        assert 1e-3 < relative_error(model.logits(ids), expected[-1]) < 0.1


@pytest.mark.parametrize("fixture", ["tiny_folder", "rwkv_folder"])
def test_a_draft_on_the_same_workers(fixture, request, shared_workers):
    folder, ids = request.getfixturevalue(fixture), random_ids(20)
    with (
        framework.load(folder, rpc=shared_workers, **EXACT) as model,
        framework.load(folder, rpc=shared_workers, quantize="q8_0") as draft,
        framework.load(folder, **EXACT) as local,
        guessing_for_free(),
    ):
        done = model.generate(ids, draft=draft, **GREEDY)
        assert done.tokens == local.generate(ids, **GREEDY).tokens
        assert done.timings.accepted_tokens > 0
