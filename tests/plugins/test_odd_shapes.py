"""Sizes that fit no kernel's tile, single experts and tiny windows."""

import pytest
from support import families, hybrids
from support.families import IDS, distance, random_gemma4
from support.models import random_checkpoint

import framework
from framework.testing import small_config

ODD = {"hidden_size": 72, "intermediate_size": 50, "num_attention_heads": 3, "num_key_value_heads": 1}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 24,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 9,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 7,
}
ONE_EXPERT = {"num_experts_per_tok": 1, "moe_intermediate_size": 13}
TWO_HEADS = {"head_dim": 10, "global_head_dim": 24, "sliding_window": 2}
LATENT = {"q_lora_rank": 7, "kv_lora_rank": 9, "qk_nope_head_dim": 5, "qk_rope_head_dim": 6, "v_head_dim": 11}
MAMBA = {"mamba_n_heads": 9, "mamba_n_groups": 3, "mamba_d_state": 5, "mamba_d_conv": 3}
CONFIGS = {
    "qwen35moe": small_config(
        "qwen3_5_moe_text", **ODD, **DELTA_NET, **ONE_EXPERT, num_experts=1, shared_expert_intermediate_size=7
    ),
    "qwen3moe": small_config(
        "qwen3_moe", **ODD, head_dim=10, num_experts=70, num_experts_per_tok=17, moe_intermediate_size=5
    ),
    "gpt-oss": families.GPT_OSS | ODD | {"head_dim": 6, "sliding_window": 1},
    "gemma4-small": families.GEMMA4_SMALL | ODD | TWO_HEADS | {"hidden_size_per_layer_input": 5},
    "gemma4-experts": families.GEMMA4_EXPERTS | ODD | TWO_HEADS | {"num_experts": 1, "top_k_experts": 1},
    "deepseek2": families.DEEPSEEK3 | ODD | LATENT | {"num_key_value_heads": 3, "moe_intermediate_size": 19},
    "lfm2moe": hybrids.LFM2_MOE | ODD | ONE_EXPERT | {"num_experts": 1, "conv_L_cache": 5},
    "granitehybrid": hybrids.GRANITE_HYBRID | ODD | MAMBA | {"shared_intermediate_size": 17},
}
GREEDY = {"max_tokens": 8, "temperature": 0, "ignore_eos": True, "logprobs": 0}


def outcome(completion):
    return completion.tokens, [each.logprob for each in completion.logprobs]


@pytest.mark.parametrize("name", CONFIGS)
def test_results_are_right_and_the_same_bit_for_bit(tmp_path, name):
    reference = (random_gemma4 if "gemma4" in name else random_checkpoint)(tmp_path, CONFIGS[name])
    assert distance(tmp_path, reference) < 1e-4
    assert distance(tmp_path, reference, kernels="ggml") < 5e-3
    prompts = [IDS, IDS[:30], IDS[:20] + IDS[:9], IDS[:3]]
    with (
        framework.load(tmp_path, threads=1, prefix_cache_bytes=0) as fresh,
        framework.load(tmp_path, threads=2, batch_size=7) as model,
        framework.load(tmp_path, threads=1, quantize="q4_0") as coarse,
    ):
        expected = [outcome(fresh.generate(prompt, draft=None, **GREEDY)) for prompt in prompts]
        assert list(map(outcome, model.generate_batch(prompts, **GREEDY))) == expected
        assert [outcome(model.generate(prompt, **GREEDY)) for prompt in prompts] == expected
        assert outcome(model.generate(IDS, draft=coarse, **GREEDY)) == expected[0]
        with model.session() as session:
            session.logits(IDS[:-3])
            session.save(tmp_path / "session")
        with fresh.restore_session(tmp_path / "session") as session:
            assert outcome(session.generate(IDS, **GREEDY)) == expected[0]


def test_a_convolution_of_one_tap_is_refused_as_such(tmp_path):
    random_checkpoint(tmp_path, small_config("qwen3_5_text", **DELTA_NET, linear_conv_kernel_dim=1))
    with pytest.raises(framework.Error, match="expected 2 to 16 taps"):
        framework.load(tmp_path)
