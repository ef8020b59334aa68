"""LFM2, Granite's hybrids and experts, and Nemotron-H."""

import pytest
from safetensors.torch import save_file
from support.corpus import relative_error
from support.hybrids import GRANITE_HYBRID, GRANITE_MOE, LFM2, LFM2_MOE, NEMOTRON, NEMOTRON_MOE
from support.models import edit_config, random_checkpoint, random_ids, reference_logits

import framework
from framework.testing import Conformance

IDS = random_ids(50)
OLDER_NAMES = {"linear_attention": "mamba", "full_attention": "attention"}


def distance(path, reference, **options):
    with framework.load(path, cache_type="f32", **options) as model:
        return relative_error(model.logits(IDS, all_positions=True), reference_logits(reference, IDS))


class TestLfm2(Conformance):
    config = LFM2


class TestLfm2WithExperts(Conformance):
    config = LFM2_MOE


class TestGraniteWithExperts(Conformance):
    config = GRANITE_MOE


class TestGraniteHybrid(Conformance):
    config = GRANITE_HYBRID

    def write_checkpoint(self, folder):
        """With the layers' names that published checkpoints have, which llama.cpp's converter needs."""
        reference = super().write_checkpoint(folder)
        edit_config(folder, layer_types=[OLDER_NAMES[kind] for kind in reference.config.layer_types])
        return reference


class TestNemotron(Conformance):
    config = NEMOTRON

    def write_checkpoint(self, folder):
        """As published: with a pattern, and no settings for experts."""
        reference = super().write_checkpoint(folder)
        pattern = self.config["hybrid_override_pattern"]
        stated = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        edit_config(folder, "layers_block_type", "num_experts_per_tok", "n_routed_experts", **stated)
        return reference

    def write_gguf(self, folder, path):
        """Given transformers 5's defaults, llama.cpp's converter takes it for a model with experts."""


class TestNemotronWithExperts(Conformance):
    config = NEMOTRON_MOE


DENSE = {"num_local_experts": 0, "shared_intermediate_size": 96}
ATTENTION_ONLY = {"layer_types": ["full_attention"] * 3}
ROPE = {"position_embedding_type": "rope"}
# Each with the architecture that llama.cpp has for it.
VARIANTS = {
    "lfm2 with biases and two taps": (
        "lfm2",
        LFM2 | {"conv_bias": True, "conv_L_cache": 2, "block_auto_adjust_ff_dim": False},
    ),
    "lfm2 without attention": ("lfm2", LFM2 | {"layer_types": ["conv"] * 3, "use_cache": False}),
    "lfm2 with plain routing": (
        "lfm2moe",
        LFM2_MOE
        | {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 2.0}
        | {"num_dense_layers": 0},
    ),
    "granite with a shared expert": (
        "granitemoe",
        GRANITE_MOE | {"model_type": "granitemoeshared", "shared_intermediate_size": 96},
    ),
    "granite 4 without experts": ("granitehybrid", GRANITE_HYBRID | DENSE | ROPE),
    "granite 4 without mamba": ("granitemoe", GRANITE_HYBRID | ATTENTION_ONLY | ROPE),
    "granite 4 without mamba or a rope": ("granitehybrid", GRANITE_HYBRID | ATTENTION_ONLY),
    "granite 4 with neither": ("granite", GRANITE_HYBRID | ATTENTION_ONLY | DENSE | ROPE),
    "granite 4 with bounded steps": (
        "granitehybrid",
        GRANITE_HYBRID | {"time_step_limit": (0.4, 0.9), "mamba_proj_bias": True, "mamba_conv_bias": False},
    ),
    "nemotron with odd sizes": (
        "nemotron_h",
        NEMOTRON
        | {"mamba_num_heads": 9, "mamba_head_dim": 21, "n_groups": 3, "ssm_state_size": 13, "conv_kernel": 6}
        | {"use_bias": True, "mlp_bias": True, "mlp_hidden_act": "silu"},
    ),
    "nemotron with every kind of layer": (
        "nemotron_h_moe",
        NEMOTRON_MOE
        | {"hybrid_override_pattern": "ME*-", "moe_latent_size": 64, "n_group": 4, "topk_group": 2}
        | {"num_nextn_predict_layers": 1},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(tmp_path, variant):
    architecture, config = VARIANTS[variant]
    reference = random_checkpoint(tmp_path, config)
    assert framework.sniff(tmp_path).architecture == architecture
    assert distance(tmp_path, reference) < 1e-4
    assert distance(framework.convert(tmp_path, tmp_path / "out.gguf"), reference, kernels="ggml") < 5e-3
    # The names and stacked experts that transformers has in memory, and some checkpoints too.
    state = {name: each.clone() for name, each in reference.state_dict().items()}
    save_file(state, tmp_path / "model.safetensors")
    assert distance(tmp_path, reference) < 1e-4


def test_the_first_spelling_of_lfm2(tmp_path):
    reference = random_checkpoint(tmp_path, LFM2)
    stated = {"full_attn_idxs": [1], "block_ff_dim": LFM2["intermediate_size"], "tie_embedding": True}
    edit_config(
        tmp_path, "layer_types", "intermediate_size", "tie_word_embeddings", "rope_parameters", **stated
    )
    assert distance(tmp_path, reference) < 1e-4


def test_the_text_model_of_lfm2_vl(tmp_path):
    eyes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"text_config": dict(LFM2), "vision_config": {"model_type": "siglip2_vision_model", **eyes}}
    reference = random_checkpoint(tmp_path, {"model_type": "lfm2_vl", "projector_hidden_size": 32, **config})
    assert distance(tmp_path, reference) < 1e-4


def test_an_unbounded_step_as_transformers_4_wrote_it(tmp_path):
    reference = random_checkpoint(tmp_path, NEMOTRON)
    edit_config(tmp_path, time_step_limit=[0.0, float("inf")])
    assert distance(tmp_path, reference) < 1e-4


def test_nemotron_layers_that_use_different_numbers_of_experts(tmp_path):
    reference = random_checkpoint(
        tmp_path, NEMOTRON_MOE | {"hybrid_override_pattern": "MEME", "use_cache": False}
    )
    reference.model.layers[3].mixer.gate.top_k = 5
    assert distance(tmp_path, reference, overrides={"expert_used_count": [0, 2, 0, 5]}) < 1e-4


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        (LFM2, ["in_proj", "out_proj", "q_proj", "w1", "w2"]),
        (GRANITE_HYBRID, ["in_proj", "q_proj", "k_proj", "input_linear", "output_linear"]),
        (GRANITE_HYBRID | DENSE, ["in_proj", "input_linear", "output_linear"]),
        (NEMOTRON, ["in_proj", "q_proj", "k_proj", "up_proj", "down_proj"]),
    ],
)
def test_an_adapter(tmp_path, config, layers):
    import peft

    pattern = rf".*(conv|attn|forward|mamba|mlp|mixer)\.({'|'.join(layers)})"
    base = random_checkpoint(tmp_path, config)
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=pattern, init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    assert distance(tmp_path, adapted.eval(), lora=tmp_path / "adapter") < 1e-4
