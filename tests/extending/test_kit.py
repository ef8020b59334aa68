"""The pieces that plugins are described with, against numpy and files that llama.cpp's converter wrote."""

import types
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.corpus import MODERN, needs_modern
from support.ggufs import SETTINGS, random_tensors, write_gguf
from support.models import edit_config, random_checkpoint, random_ids, reference_logits

import framework
from framework import plugin
from framework.formats.container import Source
from framework.plugin import Metadata, Naming, Tensor, TensorType
from framework.testing import relative_error, small_config

NO_SETTINGS = Metadata({})


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def values_of(tensor):
    """Read a few rows at a time, as loading does."""
    starts = range(0, tensor.n_rows, 3)
    rows = [tensor.floats(start, min(start + 3, tensor.n_rows)) for start in starts]
    return np.concatenate(rows).reshape(tensor.shape[::-1])


def applied(naming, arrays):
    tensors = naming.apply({name: Tensor.of_floats(each) for name, each in arrays.items()}, NO_SETTINGS)
    return {name: values_of(tensor) for name, tensor in tensors.items()}


def expect_equal(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


def read(path):
    """The file as a plugin's `describe` gets it."""
    container = plugin.Gguf(Source((path,)))
    anything = plugin.Architecture(
        name="any", extension="", describe=None, gguf_names=(container.stated_architecture,)
    )
    return next(plugin.standard_readings(anything, container)).read()


@pytest.mark.parametrize("fused", [False, True])
def test_experts_are_stacked_in_the_order_of_their_numbers(fused):
    stacks = {"gate": noise(12, 5, 4), "up": noise(12, 5, 4, seed=1), "down": noise(12, 4, 5)}
    stored = {
        f"{index}.{name}_proj.weight": stack[index] for name, stack in stacks.items() for index in range(12)
    }
    if fused:
        stored = {"gate_up_proj": np.hstack([stacks["gate"], stacks["up"]]), "down_proj": stacks["down"]}
    stored = {f"model.layers.7.mlp.experts.{name}": stored[name] for name in sorted(stored)}
    found = applied(plugin.DECODER_NAMES | plugin.expert_naming(), stored)
    expect_equal(found, {f"blk.7.ffn_{name}_exps.weight": stack for name, stack in stacks.items()})


@pytest.mark.parametrize("shapes", [{0: 4, 2: 4}, {0: 4, 1: 5}])
def test_a_stack_with_a_gap_or_an_odd_one_is_refused(shapes):
    stored = {f"layers.0.mlp.experts.{i}.up_proj.weight": noise(size, 4) for i, size in shapes.items()}
    with pytest.raises(framework.FormatError, match="ffn_up_exps"):
        applied(plugin.expert_naming(), stored)


def test_experts_of_mixed_types_stay_quantised():
    kinds = TensorType.Q4_K, TensorType.Q6_K
    parts = [Tensor.of_floats(noise(4, 256)).converted(kind) for kind in kinds]
    stored = {f"layers.0.mlp.experts.{i}.up_proj.weight": part for i, part in enumerate(parts)}
    [stack] = plugin.expert_naming().apply(stored, NO_SETTINGS).values()
    assert stack.type == TensorType.Q8_0
    np.testing.assert_allclose(values_of(stack), [part.floats() for part in parts], atol=0.02)


def test_two_indices_and_literal_numbers():
    naming = Naming({"h.{}.branch.{}": "blk.{}.part.{}", "h.{}.mlp.2": "blk.{}.ffn_down"})
    assert naming.rename("h.3.branch.11.bias") == "blk.3.part.11.bias"
    assert naming.rename("h.3.mlp.2.weight") == "blk.3.ffn_down.weight"


def test_transposed_and_interleaved_stacks_with_their_biases():
    weight, bias = noise(3, 4, 10), noise(3, 10)
    naming = Naming.in_blocks(
        {"both": "both.weight", "both_bias": "both.bias"},
        transposed=["both"],
        splits={"both": plugin.split_evenly("a", "b", interleaved=True)},
    )
    expected = {}
    for first, name in enumerate("ab"):
        expected[f"blk.0.{name}.weight"] = weight.swapaxes(1, 2)[:, first::2]
        expected[f"blk.0.{name}.bias"] = bias[:, first::2]
    expect_equal(applied(naming, {"layers.0.both": weight, "layers.0.both_bias": bias}), expected)


def test_parameters_are_transformed_and_then_ordered():
    def backwards(_, count):
        return np.arange(count)[::-1]

    stored = {
        "A_log": noise(4),
        "conv.weight": noise(6, 1, 4),
        "out.weight": noise(5, 4),
        "out.bias": noise(5),
    }
    naming = Naming.in_blocks(
        {"A_log": "ssm_a", "conv": "shortconv.conv", "out": "ssm_out"},
        transforms={"ssm_a": plugin.elementwise(lambda a: -np.exp(a)), "shortconv.conv": plugin.without_ones},
        row_orders={"ssm_a": backwards, "shortconv.conv": backwards},
        column_orders={"ssm_out": backwards},
    )
    expected = {
        "blk.0.ssm_a": -np.exp(stored["A_log"])[::-1],
        "blk.0.shortconv.conv.weight": stored["conv.weight"][::-1, 0],
        "blk.0.ssm_out.weight": stored["out.weight"][:, ::-1],
        "blk.0.ssm_out.bias": stored["out.bias"],
    }
    expect_equal(applied(naming, {f"layers.0.{name}": each for name, each in stored.items()}), expected)


def test_an_adapter_follows_its_weight_through_a_split():
    naming = Naming(
        splits={"both": lambda _, n_rows: plugin.split_by_sizes(n_rows, {"a": 1, "b": 2}, groups=2)}
    )
    left = noise(6, 2)
    parts = naming.adapt("blk.0.both.weight", Tensor.of_floats(left), NO_SETTINGS)
    expected = {"blk.0.a.weight": left[[0, 3]], "blk.0.b.weight": left[[1, 2, 4, 5]]}
    expect_equal({name: values_of(part) for name, part in parts.items()}, expected)


@pytest.mark.parametrize(("run", "kind"), [(32, TensorType.Q8_0), (16, TensorType.F32)])
def test_columns_stay_quantised_if_whole_blocks_move(run, kind):
    tensor = Tensor.of_floats(noise(5, 128)).converted(TensorType.Q8_0)
    order = np.random.default_rng(0).permutation(np.arange(128).reshape(-1, run)).ravel()
    assert tensor.columns(order).type == kind
    np.testing.assert_array_equal(values_of(tensor.columns(order)), tensor.floats()[:, order])


@pytest.mark.parametrize("shape", [(60,), (4, 15), (10, 2, 3), (6, 5, 2)])
def test_reshaping_keeps_the_order(shape):
    array = noise(10, 6)
    np.testing.assert_array_equal(
        values_of(Tensor.of_floats(array).reshaped(shape)), array.reshape(shape[::-1])
    )


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_lists_are_alike_in_every_container(container):
    stated = Metadata({"sizes": container([2, 0, 2]), "names": [b"a", "b"], "one": 7})
    assert stated.get("sizes") == stated.integers("sizes", least=0) == [2, 0, 2]
    assert (stated.texts("names"), stated.integers("one", count=2)) == (["a", "b"], [7, 7])
    plugin.refuse_unless(stated, {"sizes": (2, 0, 2), "names": ["a", "b"]})
    with pytest.raises(framework.UnsupportedError, match="sizes"):
        plugin.refuse_unless(stated, {"sizes": [2, 0]})
    for wrong in stated.integers, stated.flags, lambda key: stated.numbers(key, count=2):
        with pytest.raises(framework.FormatError, match="sizes"):
            wrong("sizes")


@needs_modern
def test_the_experts_of_2023_become_todays():
    old, new = (read(MODERN / f"{name}.gguf").tensors for name in ("mixtral-2023", "mixtral"))
    assert {name: old[name].shape for name in old} == {name: new[name].shape for name in new}
    stored = {each.name: each.data for each in gguf.GGUFReader(MODERN / "mixtral-2023.gguf").tensors}
    expected = [stored[f"blk.1.ffn_down.{index}.weight"] for index in range(8)]
    np.testing.assert_array_equal(values_of(old["blk.1.ffn_down_exps.weight"]), expected)


@needs_modern
@pytest.mark.parametrize(
    "name",
    ["mixtral", "qwen2moe", "qwen35moe", "deepseek3", "glm4moe", "gpt-oss", "granitehybrid", "nemotron-h"],
)
def test_the_shared_description_covers_a_files_experts(name):
    checkpoint = read(MODERN / f"{name}.gguf")
    last = checkpoint.settings.integer("block_count") - 1
    shapes = plugin.Experts.of(checkpoint).shapes(last, gated=name != "nemotron-h").under(f"blk.{last}")
    held = {
        key: tensor.shape
        for key, tensor in checkpoint.tensors.items()
        if key.startswith(f"blk.{last}.") and ("exp" in key or "_inp" in key)
    }
    assert shapes.required.keys() <= held.keys()
    assert held.items() <= {**shapes.required, **shapes.optional}.items()


@needs_modern
def test_layers_may_differ_only_for_a_plugin_that_says_so():
    checkpoint = read(MODERN / "nemotron-h.gguf")
    for implemented, named in ({"per_layer": True}, "expert_count"), ({"experts": True}, "differ"):
        with pytest.raises(framework.UnsupportedError, match=named):
            plugin.Transformer.of(checkpoint, **implemented)
    model = plugin.Transformer.of(checkpoint, experts=True, per_layer=True)
    blueprint = model.blueprint(lambda i: plugin.ATTENTION_LAYERS if model.block(i).n_head_kv else [], {})
    assert blueprint.settings["n_head_kv"] == [0, 0, 2, 0]
    assert {name for name in checkpoint.tensors if ".attn_k." in name} <= blueprint.required.keys()
    assert all(checkpoint.shape(name) == shape for name, shape in blueprint.required.items())


def test_blocks_that_predict_further_tokens_are_set_aside(tmp_path):
    extra = {name.replace("blk.0", "blk.1"): each for name, each in random_tensors().items()}
    extra["blk.1.nextn.eh_proj.weight"] = noise(64, 128)
    widths = ([SETTINGS["feed_forward_length"], 7], gguf.GGUFValueType.ARRAY)
    settings = {"block_count": 2, "nextn_predict_layers": 1, "feed_forward_length": widths}
    paths = write_gguf(tmp_path / "with.gguf", settings, extra), write_gguf(tmp_path / "without.gguf")
    with framework.load(paths[0]) as first, framework.load(paths[1]) as second:
        np.testing.assert_array_equal(first.logits([1, 2, 3]), second.logits([1, 2, 3]))


def test_the_documented_example_runs_a_model(tmp_path):
    page = (Path(__file__).parents[2] / "docs/plugin-kit.md").read_text()
    source = page.partition("```python\n")[2].partition("```")[0]
    # Qwen 3's maths is the example's.
    source = source.replace('f"{__name__}._mine"', '"framework_qwen._qwen"')
    exec(source, vars(module := types.ModuleType("mine")))
    config = small_config(
        "qwen3_moe", num_experts=5, num_experts_per_tok=2, moe_intermediate_size=24, sliding_window=7
    )
    reference = random_checkpoint(tmp_path, config | {"use_sliding_window": True})
    edit_config(tmp_path, model_type="mine", layer_types=["sliding_attention"] * 2)
    registry, ids = framework.Registry(), random_ids(20)
    registry.register(module, "mine")
    with framework.load(tmp_path, registry=registry, cache_type="f32") as model:
        assert relative_error(model.logits(ids), reference_logits(reference, ids)[-1]) < 1e-4
