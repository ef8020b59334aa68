"""The conformance suite and the debugging aid notice what is wrong."""

import functools
import importlib.util

import attrs
import pytest
import torch
from framework_llama import LLAMA
from support.models import TINY_LLAMA, random_ids

import framework
from framework import plugin
from framework.testing import Conformance, first_divergence, random_checkpoint, small_config
from framework.testing.checkpoints import exercising
from framework.testing.conformance import Subject

IDS = random_ids(20)


@pytest.fixture
def reference(tmp_path):
    return random_checkpoint(tmp_path, TINY_LLAMA)


@pytest.fixture
def model(tmp_path, reference):
    with framework.load(tmp_path, cache_type="f32") as model:
        yield model


@pytest.mark.parametrize(
    ("layer", "name", "after"),
    [
        ("model.embed_tokens", "blk.0.attn_norm", None),
        ("model.layers.0.mlp.up_proj", "blk.1.attn_norm", "blk.0.ffn_norm"),
        ("model.layers.1.self_attn.k_proj", "blk.1.ffn_norm", "blk.1.attn_norm"),
        ("lm_head", "logits", "output_norm"),
    ],
)
def test_the_first_wrong_layer_is_named(model, reference, tmp_path, layer, name, after):
    assert first_divergence(model, reference, IDS) is None
    with torch.no_grad():
        reference.get_submodule(layer).weight *= 1.1
    found = first_divergence(model, reference, IDS)
    assert (found.name, found.after) == (name, after)
    with pytest.raises(pytest.fail.Exception, match=name):
        Conformance().test_matches_transformers(Subject(tmp_path, reference), model, IDS)


def test_a_row_order_that_is_not_ggufs_is_noticed(tmp_path, reference, monkeypatch):
    if not importlib.util.find_spec("llama_cpp"):
        pytest.skip("llama-cpp-python is not installed")
    # Qwen's maths, which is right for a LLaMA checkpoint but not for the rows of its GGUF files.
    wrong = attrs.evolve(
        framework.architectures()["qwen2"],
        gguf_names=("llama",),
        huggingface=(attrs.evolve(LLAMA.huggingface[0], naming=plugin.DECODER_NAMES),),
    )
    registry = framework.Registry()
    registry.register(type("Wrong", (), {"read_model": plugin.standard_hooks(wrong)[1]}), "wrong")
    for name in "load", "convert":
        monkeypatch.setattr(framework, name, functools.partial(getattr(framework, name), registry=registry))
    with Conformance().load(tmp_path) as model:
        Conformance().test_matches_transformers(Subject(tmp_path, reference), model, IDS)
    with pytest.raises(pytest.fail.Exception, match=r"llama\.cpp's logits|the fault lies"):
        Conformance().test_matches_as_a_gguf_file(Subject(tmp_path, reference), IDS, tmp_path)


def test_a_small_model_has_each_kind_of_layer_and_a_window_that_matters():
    config = exercising(small_config("gemma3_text"))
    assert (config["num_hidden_layers"], config["sliding_window"]) == (6, 24)
    assert exercising(TINY_LLAMA) == TINY_LLAMA


def test_arrays_can_be_the_reference(model, reference):
    with torch.no_grad():
        states = reference(torch.tensor([IDS]), output_hidden_states=True).hidden_states
    arrays = {f"blk.{i}.attn_norm": states[i][0].numpy() for i in range(2)}
    assert first_divergence(model, arrays, IDS) is None
    arrays["blk.1.attn_norm"][3, 0] = float("nan")
    assert first_divergence(model, arrays, IDS).name == "blk.1.attn_norm"
    with pytest.raises(framework.OptionError, match="output_norm"):
        first_divergence(model, {"layer 0": states[0]}, IDS)
