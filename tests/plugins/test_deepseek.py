"""DeepSeek V2 and V3, and the GLMs that took their experts or their attention, against transformers."""

import gguf
import numpy as np
import pytest
import torch
from support.adapters import random_adapter
from support.families import DEEPSEEK3, GLM4_MOE, as_gguf, distance, edit_tensors
from support.models import YARN, edit_config, random_checkpoint

import framework
from framework.testing import Conformance

V2 = DEEPSEEK3 | {"model_type": "deepseek_v2"}
FLASH = DEEPSEEK3 | {"model_type": "glm4_moe_lite", "num_hidden_layers": 3}
ODD = {"kv_lora_rank": 21, "q_lora_rank": 13, "qk_nope_head_dim": 5, "qk_rope_head_dim": 6, "v_head_dim": 9}
VARIANTS = {
    "v2 in groups": V2 | {"topk_method": "group_limited_greedy"},
    "v2 whose groups are unused": V2,
    "v2 with two magnitudes": V2 | {"rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.5}},
    "v3 with plain yarn": DEEPSEEK3 | {"rope_parameters": dict(YARN), "norm_topk_prob": False},
    "v3 with a rope on halves": DEEPSEEK3 | {"rope_interleave": False, "attention_bias": True},
    "v3 of odd sizes": DEEPSEEK3 | ODD | {"first_k_dense_replace": 0, "tie_word_embeddings": True},
    "v3 of real sizes": DEEPSEEK3 | {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "rms_norm_eps": 0.01},
    "v3 with one head": DEEPSEEK3 | {"num_attention_heads": 1, "num_key_value_heads": 1},
    "flash": FLASH | {"mlp_layer_types": ["dense", "dense", "sparse"]},
    "glm without head norms": GLM4_MOE | {"partial_rotary_factor": 1.0, "n_shared_experts": 2},
}
# What files stated while their cache held whole heads.
UNCOMPRESSED = {
    "attention.head_count_kv": 4,
    "attention.key_length": 64,
    "attention.value_length": 96,
    **dict.fromkeys(["attention.key_length_mla", "attention.value_length_mla", "expert_gating_func"]),
}


class TestDeepseek2Lite(Conformance):
    config = V2 | {
        "q_lora_rank": None,
        "n_group": 1,
        "topk_group": 1,
        "rope_parameters": {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707},
    }


class TestDeepseek3(Conformance):
    config = DEEPSEEK3 | {"rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}}


class TestGlm4Moe(Conformance):
    config = GLM4_MOE | {"use_qk_norm": True}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_checkpoint(tmp_path, VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(tmp_path, reference, kernels="ggml") < 1e-4
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize("config", [V2, DEEPSEEK3], ids=["v2", "v3"])
@pytest.mark.parametrize("has_both", [False, True])
def test_files_with_one_matrix_for_keys_and_values(tmp_path, config, has_both):
    def join(tensors):
        for i, layer in enumerate(reference.model.layers):
            tensors[f"blk.{i}.attn_kv_b.weight"] = layer.self_attn.kv_b_proj.weight.detach().numpy()
            for name in f"blk.{i}.attn_k_b.weight", f"blk.{i}.attn_v_b.weight":
                stack = tensors.pop(name)
                if has_both:
                    tensors[name] = np.vstack(stack)

    reference = random_checkpoint(tmp_path, config | {"first_k_dense_replace": 0})
    assert distance(as_gguf(tmp_path, join, UNCOMPRESSED), reference) < 1e-4


def test_a_quantised_matrix_for_keys_and_values(tmp_path):
    def join(tensors):
        del tensors["blk.0.attn_k_b.weight"], tensors["blk.0.attn_v_b.weight"]
        tensors["blk.0.attn_kv_b.weight"] = weight.detach().numpy(), kind

    reference, kind = (
        random_checkpoint(tmp_path, DEEPSEEK3 | {"num_hidden_layers": 1}),
        gguf.GGMLQuantizationType.Q4_0,
    )
    weight = reference.model.layers[0].self_attn.kv_b_proj.weight
    path = as_gguf(tmp_path, join, UNCOMPRESSED)
    weight.data = torch.from_numpy(gguf.dequantize(gguf.quantize(weight.detach().numpy(), kind), kind))
    assert distance(path, reference) < 0.01  # from the inputs' 8 bits; a second rounding to 4 would be 0.1


def test_an_attention_temperature(tmp_path):
    rope = {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}
    reference = random_checkpoint(tmp_path, DEEPSEEK3 | {"rope_parameters": rope})
    factors = 1 + 0.5 * torch.log1p(torch.arange(50) // 8)[:, None]
    for layer in reference.model.layers:
        layer.self_attn.q_b_proj.register_forward_hook(lambda _, __, queries: queries * factors)
    stated = {"attention.temperature_scale": 0.5, "attention.temperature_length": 8}
    assert distance(as_gguf(tmp_path, dict, stated), reference) < 1e-4


@pytest.mark.parametrize("config", [DEEPSEEK3, GLM4_MOE], ids=["v3", "glm"])
def test_stacked_experts_and_a_layer_that_predicts_further_tokens(tmp_path, config):
    reference = random_checkpoint(tmp_path, config)
    state = {name: each.clone() for name, each in reference.state_dict().items()}
    assert "model.layers.1.mlp.experts.gate_up_proj" in state
    edit_tensors(tmp_path, lambda _: state | {"model.layers.2.eh_proj.weight": torch.ones(4)})
    assert distance(tmp_path, reference) < 1e-4


def test_the_text_model_of_a_multimodal_checkpoint(tmp_path):
    text = GLM4_MOE | {"model_type": "glm4v_moe_text", "rope_parameters": {"mrope_section": [4, 6, 6]}}
    eyes = {"depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 32, "out_hidden_size": 32}
    config = {
        "model_type": "glm4v_moe",
        "text_config": text,
        "vision_config": eyes,
        "tie_word_embeddings": False,
    }
    assert distance(tmp_path, random_checkpoint(tmp_path, config)) < 1e-4


@pytest.mark.parametrize("variant", ["v3 with a rope on halves", "glm without head norms"])
def test_an_adapter_on_every_linear_layer(tmp_path, variant):
    base = random_checkpoint(tmp_path, VARIANTS[variant])
    adapted = random_adapter(tmp_path / "lora", base)
    for path in tmp_path, framework.convert(tmp_path, tmp_path / "out.gguf"):
        assert distance(path, adapted, lora=tmp_path / "lora") < 1e-4


@pytest.mark.parametrize(
    ("config", "change"),
    [
        (V2, {"norm_topk_prob": True}),
        (V2, {"topk_method": "noaux_tc"}),
        (DEEPSEEK3, {"moe_layer_freq": 2}),
        (FLASH, {"mlp_layer_types": ["sparse", "dense", "sparse"]}),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused(tmp_path, config, change):
    random_checkpoint(tmp_path, config)
    edit_config(tmp_path, **change)
    with pytest.raises(framework.UnsupportedError, match=next(iter(change))):
        framework.load(tmp_path)
