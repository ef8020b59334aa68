"""Qwen's experts and hybrids, and Mixtral: variants, the layouts of their files, and damage."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.corpus import relative_error
from support.families import edit_tensors
from support.ggufs import rewrite_gguf
from support.models import (
    QWEN_EXPERTS,
    QWEN_HYBRID,
    YARN,
    edit_config,
    random_checkpoint,
    random_ids,
    reference_logits,
)

import framework
from framework.testing import small_config
from framework.testing.peer import SOURCE_VARIABLE, llama_cpp_convert

IDS = random_ids(50)
ROUTED = {key: value for key, value in QWEN_EXPERTS.items() if "shared" not in key}
WINDOW = {"use_sliding_window": True, "sliding_window": 7}
EYES = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128}
NEXT = small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS)
DENSE = small_config("qwen3_5_text", **QWEN_HYBRID)
SPARSE = small_config("qwen3_5_moe_text", **QWEN_HYBRID, **QWEN_EXPERTS)
VARIANTS = {
    "qwen2moe with dense layers and windows": small_config(
        "qwen2_moe", **QWEN_EXPERTS, **WINDOW, num_hidden_layers=4, decoder_sparse_step=2, norm_topk_prob=True
    ),
    "qwen3moe that does not normalise": small_config("qwen3_moe", **ROUTED, **WINDOW, mlp_only_layers=[0]),
    "mixtral with a window and all experts": small_config("mixtral", sliding_window=7, num_local_experts=2),
    "next with odd sizes": NEXT
    | {
        "linear_key_head_dim": 24,
        "linear_value_head_dim": 37,
        "moe_intermediate_size": 20,
        "norm_topk_prob": False,
        "mlp_only_layers": [1],
    },
    "qwen35 with odd sizes": DENSE
    | {"linear_key_head_dim": 40, "linear_value_head_dim": 9, "linear_conv_kernel_dim": 2},
    "qwen35 with one head and yarn": DENSE
    | {
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "attention_bias": True,
        "rope_parameters": {**YARN, "partial_rotary_factor": 0.5},
    },
    "qwen35moe with an interval": SPARSE
    | {"layer_types": None, "num_hidden_layers": 3, "full_attention_interval": 2},
}


def distance(path, reference, **options):
    with framework.load(path, cache_type="f32", **options) as model:
        return relative_error(model.logits(IDS, all_positions=True), reference_logits(reference, IDS))


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    reference = random_checkpoint(tmp_path, VARIANTS[variant])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(tmp_path, reference, kernels="ggml", batch_size=16) < 1e-4
    # The published configs leave these to be worked out.
    if not VARIANTS[variant].get("layer_types"):
        edit_config(tmp_path, "layer_types", full_attention_interval=2)
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference) < 1e-4


@pytest.mark.parametrize("config", [small_config("mixtral"), SPARSE], ids=["mixtral", "qwen35moe"])
def test_experts_as_transformers_holds_them_in_memory(tmp_path, config):
    reference = random_checkpoint(tmp_path, config)
    save_file(dict(reference.state_dict()), tmp_path / "model.safetensors")
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize("text", [DENSE, SPARSE], ids=["qwen35", "qwen35moe"])
def test_the_text_model_of_a_published_checkpoint(tmp_path, text):
    rope = {
        "rope_theta": 1e7,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
        "partial_rotary_factor": 0.25,
    }
    stated = {
        "rope_parameters": rope,
        "attn_output_gate": True,
        "output_gate_type": "swish",
        "mtp_num_hidden_layers": 1,
    }
    config = {
        "model_type": text["model_type"].removesuffix("_text"),
        "text_config": text | stated,
        "vision_config": EYES,
    }
    reference = random_checkpoint(tmp_path, config)
    inner = getattr(reference.model, "language_model", reference.model)
    tensors = {f"model.language_model.{name}": each for name, each in inner.state_dict().items()}
    others = dict.fromkeys(
        ("mtp.fc.weight", "mtp.layers.0.input_layernorm.weight", "model.visual.pos_embed.weight")
    )
    tensors |= {name: torch.ones(4) for name in others} | {"lm_head.weight": reference.lm_head.weight.data}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert distance(tmp_path, reference) < 1e-4


@pytest.mark.parametrize(
    ("model_type", "text", "as_checkpoint"),
    [
        ("qwen3_vl", {"head_dim": 32}, True),
        ("qwen3_vl_moe", {"head_dim": 32, **ROUTED}, False),
        ("qwen2_5_vl", {}, False),
    ],
)
def test_the_text_model_of_a_vision_model(tmp_path, model_type, text, as_checkpoint):
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [6, 5, 5]}
    config = {
        "model_type": model_type,
        "text_config": small_config(f"{model_type}_text", **text, rope_parameters=rope),
        "vision_config": EYES | {"deepstack_visual_indexes": [0]},
    }
    reference = random_checkpoint(tmp_path, config)
    if as_checkpoint:
        assert distance(tmp_path, reference) < 1e-4
    # The published checkpoints hold each expert transposed.
    edit_tensors(
        tmp_path, lambda held: {key: w.mT.contiguous() if "experts" in key else w for key, w in held.items()}
    )
    if not (path := llama_cpp_convert(tmp_path, tmp_path / "theirs.gguf")):
        pytest.skip(f"{SOURCE_VARIABLE} does not name llama.cpp's source")
    assert distance(path, reference) < 1e-4


def join(tensors, whole, *parts, groups=1):
    stored = [tensors.pop(f"{part}.weight") for part in parts]
    joined = np.concatenate([each.reshape(groups, -1, each.shape[-1]) for each in stored], axis=1)
    tensors[f"{whole}.weight"] = joined.reshape(-1, joined.shape[-1])


def test_the_first_files_of_qwen3_next(tmp_path):
    reference = random_checkpoint(tmp_path, NEXT)

    def as_the_checkpoint(tensors):
        del tensors["blk.0.attn_qkv.weight"], tensors["blk.0.attn_gate.weight"]
        tensors["blk.0.ssm_in.weight"] = (
            reference.model.layers[0].linear_attn.in_proj_qkvz.weight.detach().numpy()
        )

    current = framework.convert(tmp_path, tmp_path / "current.gguf")
    settings = {"attention.recurrent_layers": None, "full_attention_interval": 2}
    assert (
        distance(rewrite_gguf(current, tmp_path / "old.gguf", as_the_checkpoint, settings), reference) < 1e-4
    )


@pytest.fixture(scope="module")
def sparse_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen35moe")
    reference = random_checkpoint(folder, SPARSE)
    return framework.convert(folder, folder / "model.gguf"), reference


def test_a_file_with_everything_fused_and_a_layer_for_further_tokens(tmp_path, sparse_file):
    def change(tensors):
        join(tensors, "blk.0.attn_qkv_gate", "blk.0.attn_qkv", "blk.0.attn_gate")
        join(tensors, "blk.0.ssm_beta_alpha", "blk.0.ssm_beta", "blk.0.ssm_alpha")
        join(tensors, "blk.1.attn_qkv", *(f"blk.1.attn_{letter}" for letter in "qkv"))
        for fused in "blk.0.attn_qkv_gate", "blk.1.attn_qkv":
            tensors |= {f"{fused}.weight": tensors[f"{fused}.weight"] / 4, f"{fused}.scale": np.float32([4])}
        halves = [tensors.pop(f"blk.1.ffn_{name}_exps.weight") for name in ("gate", "up")]
        tensors["blk.1.ffn_gate_up_exps.weight"] = np.concatenate(halves, axis=1)
        tensors |= {name.replace("blk.1", "blk.2"): each for name, each in tensors.items()}
        tensors["blk.2.nextn.enorm.weight"] = np.ones(128, np.float32)

    settings = {
        "block_count": 3,
        "nextn_predict_layers": 1,
        "attention.recurrent_layers": [True, False, False],
    }
    assert (
        distance(rewrite_gguf(sparse_file[0], tmp_path / "a.gguf", change, settings), sparse_file[1]) < 1e-4
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ssm.group_count": 4}, "value heads"),
        ({"ssm.inner_size": 100}, "value heads"),
        ({"ssm.state_size": 2**31 - 1}, "attn_qkv"),
        ({"ssm.conv_kernel": None}, "conv_kernel"),
        ({"attention.recurrent_layers": [False, True]}, "blk.0.attn_qkv"),
        ({"attention.recurrent_layers": [True]}, "each layer"),
        ({"attention.recurrent_layers": None, "full_attention_interval": 0}, "interval"),
        ({"expert_used_count": 8}, "expert_used_count"),
        ({"expert_count": 2**31 - 1}, "ffn_gate_inp"),
    ],
)
def test_settings_that_do_not_fit_are_named(tmp_path, sparse_file, settings, message):
    with pytest.raises(framework.Error, match=message):
        framework.load(rewrite_gguf(sparse_file[0], tmp_path / "a.gguf", settings=settings))


def test_no_tensor_may_be_missing_or_short(tmp_path, sparse_file):
    names = []
    rewrite_gguf(sparse_file[0], tmp_path / "a.gguf", names.extend)
    for name in (name for name in names if name.startswith("blk.0")):
        for change in (
            lambda all, name=name: all.pop(name),
            lambda all, name=name: all.update({name: all[name][1:]}),
        ):
            with pytest.raises(framework.Error, match=r"blk\.0"):
                framework.load(rewrite_gguf(sparse_file[0], tmp_path / "a.gguf", change))


@pytest.mark.parametrize(
    "changes",
    [
        {"attn_output_gate": False},
        {"output_gate_type": "sigmoid"},
        {"layer_types": ["sliding_attention"] * 2},
    ],
)
def test_a_config_that_is_not_implemented_is_refused(tmp_path, changes):
    random_checkpoint(tmp_path, DENSE)
    edit_config(tmp_path, **changes)
    with pytest.raises(framework.UnsupportedError, match=next(iter(changes))):
        framework.load(tmp_path)
