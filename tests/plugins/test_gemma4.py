"""Gemma 4 against transformers, in each layout that its files have had."""

import json

import numpy as np
import pytest
import torch
from support.adapters import random_adapter
from support.families import (
    GEMMA4,
    GEMMA4_EXPERTS,
    GEMMA4_SMALL,
    as_gguf,
    distance,
    edit_tensors,
    random_gemma4,
)
from support.models import YARN, edit_config

import framework
from framework.testing import Conformance

VARIANTS = {
    "dense": GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 4, "attention_bias": True},
    "unified": GEMMA4 | {"model_type": "gemma4_unified_text", "num_kv_shared_layers": 0},
    "odd sizes": GEMMA4_SMALL | {"head_dim": 10, "global_head_dim": 24, "hidden_size_per_layer_input": 7},
    "real heads": GEMMA4 | {"head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": False},
    "no windows": GEMMA4 | {"layer_types": ["full_attention"] * 3, "num_kv_shared_layers": 2},
    "another rope": GEMMA4
    | {
        "rope_parameters": {
            "full_attention": YARN,
            "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        }
    },
}


class TestSmall(Conformance):
    config = GEMMA4_SMALL

    def write_checkpoint(self, folder):
        return random_gemma4(folder, self.config)


class TestWithExperts(TestSmall):
    config = GEMMA4_EXPERTS


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_gemma4(tmp_path, VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize("config", [GEMMA4, GEMMA4_EXPERTS], ids=["one count", "two counts"])
def test_the_published_spelling_of_two_kinds_of_head(tmp_path, config):
    reference = random_gemma4(tmp_path, config)
    edit_config(
        tmp_path, "per_layer_config", "rope_parameters", global_head_dim=64, num_global_key_value_heads=1
    )
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize("wrapper", ["gemma4", "gemma4_unified"])
def test_the_text_model_of_a_multimodal_checkpoint(tmp_path, wrapper):
    text = GEMMA4 | {"model_type": f"{wrapper}_text", "use_bidirectional_attention": "vision"}
    eyes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "position_embedding_size": 8}
    config = {
        "model_type": wrapper,
        "text_config": text,
        "vision_config": eyes if wrapper == "gemma4" else None,
    }
    assert distance(tmp_path, random_gemma4(tmp_path, config)) < 1e-4


def test_keys_and_values_of_layers_that_share_a_cache_are_set_aside(tmp_path):
    reference = random_gemma4(tmp_path, GEMMA4_SMALL)
    shapes = {"k_proj": (64, 128), "v_proj": (64, 128), "k_norm": (32,)}
    unused = {f"model.layers.3.self_attn.{name}.weight": torch.ones(shape) for name, shape in shapes.items()}
    edit_tensors(tmp_path, lambda tensors: tensors | unused)
    assert distance(tmp_path, reference) < 1e-4


def test_fused_projections(tmp_path):
    def fuse(tensors):
        for block in "blk.0.", "blk.1.", "blk.2.":
            for whole, parts, axis in [
                ("attn_qkv", ("attn_q", "attn_k", "attn_v"), 0),
                ("ffn_gate_up_exps", ("ffn_gate_exps", "ffn_up_exps"), 1),
            ]:
                arrays = [tensors.pop(f"{block}{part}.weight") for part in parts]
                tensors[f"{block}{whole}.weight"] = np.concatenate(arrays, axis)

    reference = random_gemma4(tmp_path, GEMMA4_EXPERTS | {"attention_k_eq_v": False})
    assert distance(as_gguf(tmp_path, fuse), reference) < 1e-4


def test_an_experts_own_scale_joins_the_routers(tmp_path):
    def halve(tensors):
        stack = tensors.pop("model.layers.0.experts.down_proj")
        for i, matrix in enumerate(stack):
            tensors[f"model.layers.0.experts.{i}.down_proj.weight"] = matrix / (i + 2)
            tensors[f"model.layers.0.experts.{i}.down_proj.scale"] = torch.tensor([i + 2.0])
        return tensors

    reference = random_gemma4(tmp_path, GEMMA4_EXPERTS)
    edit_tensors(tmp_path, halve)
    assert distance(tmp_path, reference) < 1e-4


def test_an_adapter_on_every_linear_layer_and_expert(tmp_path):
    config = GEMMA4_SMALL | {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    }
    adapted = random_adapter(
        tmp_path / "lora",
        random_gemma4(tmp_path, config),
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
    )
    assert distance(tmp_path, adapted, lora=tmp_path / "lora") < 1e-4
    merged = framework.convert(tmp_path, tmp_path / "out.gguf", lora=tmp_path / "lora")
    assert distance(merged, adapted) < 1e-4


def test_what_cannot_run_is_refused(tmp_path):
    random_gemma4(tmp_path, GEMMA4_SMALL)
    sound = json.loads((tmp_path / "config.json").read_text())
    for change, cause in [
        ({"num_kv_shared_layers": 3}, "no earlier layer"),
        ({"per_layer_config": {"2": {"head_dim": 64}}}, "differ in head_dim"),
        ({"per_layer_config": {"2": {"sliding_window": 3}}}, "sliding_window"),
        ({"per_layer_config": {"9": {}}}, "does not exist"),
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
    ]:
        edit_config(tmp_path, **sound | change)
        with pytest.raises(framework.Error, match=cause):
            framework.load(tmp_path)
