"""The bundled plugins pass the suite that anyone else's do."""

from support.models import QWEN_EXPERTS, QWEN_HYBRID, YARN, longrope
from support.rwkv import random_rwkv

from framework.testing import Conformance, small_config

GPT = {"vocab_size": 300, "n_embd": 128, "n_head": 4, "n_layer": 2, "n_positions": 128}
# llama.cpp's converter cuts Gemma's embeddings to the tokenizer's size, and states no scale for its scores.
GEMMA = {"vocab_size": 257, "head_dim": 64, "query_pre_attn_scalar": 64}


class TestLlama(Conformance):
    config = small_config("llama")


class TestQwen2(Conformance):
    config = small_config("qwen2")


class TestQwen3(Conformance):
    config = small_config("qwen3", head_dim=64)


class TestMixtral(Conformance):
    config = small_config("mixtral", num_local_experts=5, intermediate_size=96)


class TestQwen2Moe(Conformance):
    config = small_config("qwen2_moe", **QWEN_EXPERTS)


class TestQwen3Moe(Conformance):
    config = small_config("qwen3_moe", **QWEN_EXPERTS, head_dim=64, norm_topk_prob=True)


class TestQwen3Next(Conformance):
    config = small_config("qwen3_next", **QWEN_HYBRID, **QWEN_EXPERTS)


class TestQwen35(Conformance):
    config = small_config("qwen3_5_text", **QWEN_HYBRID, tie_word_embeddings=True)


class TestQwen35Moe(Conformance):
    config = small_config("qwen3_5_moe_text", **QWEN_HYBRID, **QWEN_EXPERTS)


class TestNeox(Conformance):
    config = small_config("gpt_neox")

    def write_gguf(self, folder, path):
        """llama.cpp's converter fails on transformers 5's NeoX configs."""


class TestFalcon(Conformance):
    config = small_config("falcon", num_kv_heads=1)


class TestGpt2(Conformance):
    config = GPT | {"model_type": "gpt2", "n_ctx": 128}


class TestRwkv(Conformance):
    def write_checkpoint(self, folder):
        return random_rwkv(folder)


class TestGptj(Conformance):
    config = GPT | {"model_type": "gptj", "rotary_dim": 16}


class TestStarcoder(Conformance):
    config = GPT | {"model_type": "gpt_bigcode"}


class TestMpt(Conformance):
    config = small_config("mpt", max_seq_len=128)


class TestPhi3(Conformance):
    config = small_config("phi3", original_max_position_embeddings=1024)


class TestPhi4WithLongRope(Conformance):
    config = small_config(
        "phi3",
        tie_word_embeddings=True,
        original_max_position_embeddings=32,
        rope_parameters={**longrope(12), "partial_rotary_factor": 0.75},
    )


class TestSmolLM3(Conformance):
    config = small_config("smollm3", num_hidden_layers=4)


class TestOlmo2(Conformance):
    config = small_config("olmo2")


class TestOlmo3(Conformance):
    config = small_config(
        "olmo3",
        rope_parameters={"full_attention": YARN, "sliding_attention": {"rope_theta": YARN["rope_theta"]}},
    )


class TestGlm4(Conformance):
    config = small_config("glm4", head_dim=32)


class TestGranite(Conformance):
    config = small_config(
        "granite", embedding_multiplier=3, attention_multiplier=0.1, residual_multiplier=0.4, logits_scaling=2
    )


class TestMistral3(Conformance):
    config = small_config(
        "ministral3",
        head_dim=32,
        rope_parameters={**YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5},
    )


class TestGemma2(Conformance):
    config = small_config("gemma2", **GEMMA, attn_logit_softcapping=5.0, final_logit_softcapping=4.0)


class TestGemma3(Conformance):
    config = small_config("gemma3_text", **GEMMA, rope_scaling={"rope_type": "linear", "factor": 8.0})
