"""The conformance suite and the debugging aid notice what is wrong."""

import pytest
import torch
from support.models import TINY_LLAMA, random_ids

import framework
from framework.testing import Conformance, first_divergence, random_checkpoint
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


def test_arrays_can_be_the_reference(model, reference):
    with torch.no_grad():
        states = reference(torch.tensor([IDS]), output_hidden_states=True).hidden_states
    arrays = {f"blk.{i}.attn_norm": states[i][0].numpy() for i in range(2)}
    assert first_divergence(model, arrays, IDS) is None
    arrays["blk.1.attn_norm"][3, 0] = float("nan")
    assert first_divergence(model, arrays, IDS).name == "blk.1.attn_norm"
    with pytest.raises(framework.OptionError, match="output_norm"):
        first_divergence(model, {"layer 0": states[0]}, IDS)
