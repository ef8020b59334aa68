"""The dimensions of published models. To benchmark another, add it here and give it a row in rows.py."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Shape:
    name: str
    label: str
    architecture: str
    vocabulary: int
    tokenizer: str
    """Either llama (SentencePiece), rwkv, or the pre-tokenizer of a byte-level BPE."""
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    tied: bool = False
    metadata: Mapping[str, float | list[int] | list[bool]] = attrs.field(factory=dict)
    """Further GGUF keys, without the architecture's prefix."""

    def number(self, key: str) -> int:
        """0 if the key is absent."""
        value = self.metadata.get(key, 0)
        assert isinstance(value, int)
        return value


# fmt: off
TINYLLAMA = Shape(
    name="tinyllama", label="TinyLlama 1.1B", architecture="llama", vocabulary=32000, tokenizer="llama",
    layers=22, width=2048, feed_forward=5632, heads=32, kv_heads=4, head_size=64, context=2048,
)
LLAMA_7B = Shape(
    name="llama-7b", label="Llama 7B", architecture="llama", vocabulary=32000, tokenizer="llama",
    layers=32, width=4096, feed_forward=11008, heads=32, kv_heads=32, head_size=128, context=4096,
)
SMOLLM2 = Shape(
    name="smollm2", label="SmolLM2-135M", architecture="llama", vocabulary=49152, tokenizer="smollm",
    layers=30, width=576, feed_forward=1536, heads=9, kv_heads=3, head_size=64, context=8192, tied=True,
    metadata={"rope.freq_base": 1e5},
)
GPT2 = Shape(
    name="gpt2", label="GPT-2 124M", architecture="gpt2", vocabulary=50257, tokenizer="gpt-2",
    layers=12, width=768, feed_forward=3072, heads=12, kv_heads=12, head_size=64, context=1024, tied=True,
)
PYTHIA = Shape(
    name="pythia", label="Pythia-1B", architecture="gptneox", vocabulary=50304, tokenizer="olmo",
    layers=16, width=2048, feed_forward=8192, heads=8, kv_heads=8, head_size=256, context=2048,
    metadata={"rope.dimension_count": 64, "use_parallel_residual": True},
)
QWEN2 = Shape(
    name="qwen2", label="Qwen2 0.5B", architecture="qwen2", vocabulary=151936, tokenizer="qwen2",
    layers=24, width=896, feed_forward=4864, heads=14, kv_heads=2, head_size=64, context=32768, tied=True,
    metadata={"rope.freq_base": 1e6},
)
QWEN3 = Shape(
    name="qwen3", label="Qwen3 0.6B", architecture="qwen3", vocabulary=151936, tokenizer="qwen2",
    layers=28, width=1024, feed_forward=3072, heads=16, kv_heads=8, head_size=128, context=40960, tied=True,
    metadata={"rope.freq_base": 1e6, "attention.key_length": 128, "attention.value_length": 128},
)
FALCON = Shape(
    name="falcon", label="Falcon 7B (4 of 32 layers)", architecture="falcon", vocabulary=65024,
    tokenizer="falcon",
    layers=4, width=4544, feed_forward=18176, heads=71, kv_heads=1, head_size=64, context=2048, tied=True,
)
MPT = Shape(
    name="mpt", label="MPT 7B (4 of 32 layers)", architecture="mpt", vocabulary=50432, tokenizer="mpt",
    layers=4, width=4096, feed_forward=16384, heads=32, kv_heads=32, head_size=128, context=2048, tied=True,
    metadata={"attention.max_alibi_bias": 8.0},
)
STARCODER = Shape(
    name="starcoder", label="StarCoderBase 1B", architecture="starcoder", vocabulary=49152,
    tokenizer="starcoder",
    layers=24, width=2048, feed_forward=8192, heads=16, kv_heads=1, head_size=128, context=8192, tied=True,
)
RWKV6 = Shape(
    name="rwkv6", label="RWKV-6 1.6B", architecture="rwkv6", vocabulary=65536, tokenizer="rwkv",
    layers=24, width=2048, feed_forward=7168, heads=0, kv_heads=0, head_size=64, context=1 << 20,
    metadata={
        "wkv.head_size": 64, "rescale_every_n_layers": 6, "time_mix_extra_dim": 32,
        "time_decay_extra_dim": 64,
    },
)
RWKV7 = Shape(
    name="rwkv7", label="RWKV-7 1.5B", architecture="rwkv7", vocabulary=65536, tokenizer="rwkv",
    layers=24, width=2048, feed_forward=8192, heads=0, kv_heads=0, head_size=64, context=1 << 20,
    metadata={
        "wkv.head_size": 64, "attention.decay_lora_rank": 96, "attention.iclr_lora_rank": 96,
        "attention.value_residual_mix_lora_rank": 64, "attention.gate_lora_rank": 256,
    },
)

QWEN35_KEYS: dict[str, float | list[int] | list[bool]] = {
    "attention.key_length": 256, "attention.value_length": 256, "full_attention_interval": 4,
    "rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0], "rope.freq_base": 1e7,
    "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16,
}
QWEN35 = Shape(
    name="qwen3.5", label="Qwen 3.5 0.8B", architecture="qwen35", vocabulary=248320, tokenizer="qwen2",
    layers=24, width=1024, feed_forward=3584, heads=8, kv_heads=2, head_size=256, context=262144, tied=True,
    metadata={**QWEN35_KEYS, "ssm.time_step_rank": 16, "ssm.inner_size": 2048},
)
QWEN36 = Shape(
    name="qwen3.6", label="Qwen 3.6 35B-A3B (12 of 40 layers)", architecture="qwen35moe", vocabulary=248320,
    tokenizer="qwen2",
    layers=12, width=2048, feed_forward=512, heads=16, kv_heads=2, head_size=256, context=262144,
    metadata={
        **QWEN35_KEYS, "ssm.time_step_rank": 32, "ssm.inner_size": 4096, "expert_count": 256,
        "expert_used_count": 8, "expert_feed_forward_length": 512, "expert_shared_feed_forward_length": 512,
    },
)
GEMMA4 = Shape(
    name="gemma4", label="Gemma 4 E2B", architecture="gemma4", vocabulary=262144, tokenizer="llama",
    layers=35, width=1536, feed_forward=6144, heads=8, kv_heads=1, head_size=512, context=131072, tied=True,
    metadata={
        "feed_forward_length": [6144] * 15 + [12288] * 20, "embedding_length_per_layer_input": 256,
        "attention.key_length": 512, "attention.value_length": 512, "rope.dimension_count": 512,
        "attention.key_length_swa": 256, "attention.value_length_swa": 256, "rope.dimension_count_swa": 256,
        "attention.sliding_window": 512, "attention.sliding_window_pattern": ([True] * 4 + [False]) * 7,
        "attention.shared_kv_layers": 20, "rope.freq_base": 1e6, "rope.freq_base_swa": 1e4,
        "final_logit_softcapping": 30.0,
    },
)
GPT_OSS = Shape(
    name="gpt-oss", label="gpt-oss 20B (8 of 24 layers)", architecture="gpt-oss", vocabulary=201088,
    tokenizer="gpt-4o",
    layers=8, width=2880, feed_forward=2880, heads=64, kv_heads=8, head_size=64, context=131072,
    metadata={
        "attention.key_length": 64, "attention.value_length": 64, "attention.sliding_window": 128,
        "expert_count": 32, "expert_used_count": 4, "expert_feed_forward_length": 2880,
        "rope.freq_base": 1.5e5,
    },
)
QWEN3_EXPERTS = Shape(
    name="qwen3-30b", label="Qwen3-30B-A3B (6 of 48 layers)", architecture="qwen3moe", vocabulary=151936,
    tokenizer="qwen2",
    layers=6, width=2048, feed_forward=6144, heads=32, kv_heads=4, head_size=128, context=40960,
    metadata={
        "attention.key_length": 128, "attention.value_length": 128, "rope.freq_base": 1e6,
        "expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768,
    },
)
MIXTRAL = Shape(
    name="mixtral", label="Mixtral 8x7B (2 of 32 layers)", architecture="llama", vocabulary=32000,
    tokenizer="llama",
    layers=2, width=4096, feed_forward=14336, heads=32, kv_heads=8, head_size=128, context=32768,
    metadata={"expert_count": 8, "expert_used_count": 2, "rope.freq_base": 1e6},
)
GLM_FLASH = Shape(
    name="glm-flash", label="GLM-4.7-Flash (6 of 47 layers)", architecture="deepseek2", vocabulary=154880,
    tokenizer="glm4",
    layers=6, width=2048, feed_forward=10240, heads=20, kv_heads=1, head_size=576, context=202752,
    metadata={
        "attention.q_lora_rank": 768, "attention.kv_lora_rank": 512, "attention.key_length": 576,
        "attention.value_length": 512, "attention.key_length_mla": 256, "attention.value_length_mla": 256,
        "rope.dimension_count": 64, "rope.freq_base": 1e6, "leading_dense_block_count": 1,
        "expert_count": 64, "expert_used_count": 4, "expert_feed_forward_length": 1536,
        "expert_shared_count": 1, "expert_shared_feed_forward_length": 1536, "expert_gating_func": 2,
        "expert_weights_norm": True, "expert_weights_scale": 1.8,
    },
)
GRANITE = Shape(
    name="granite", label="Granite 4.0 H Tiny (20 of 40 layers)", architecture="granitehybrid",
    vocabulary=100352, tokenizer="dbrx",
    layers=20, width=1536, feed_forward=512, heads=12, kv_heads=4, head_size=128, context=131072, tied=True,
    metadata={
        "attention.head_count_kv": ([0] * 5 + [4] + [0] * 4) * 2, "rope.scaling.finetuned": False,
        "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 1, "ssm.inner_size": 3072,
        "ssm.time_step_rank": 48, "expert_count": 64, "expert_used_count": 6,
        "expert_shared_feed_forward_length": 1024, "attention.scale": 1 / 128, "embedding_scale": 12.0,
        "residual_scale": 0.22, "logit_scale": 6.0,
    },
)
NEMOTRON = Shape(
    name="nemotron", label="Nemotron 3 Nano 30B-A3B (7 of 52 layers)", architecture="nemotron_h_moe",
    vocabulary=131072, tokenizer="tekken",
    layers=7, width=2688, feed_forward=1856, heads=32, kv_heads=2, head_size=128, context=262144,
    metadata={
        "feed_forward_length": [0, 1856, 0, 1856, 0, 0, 1856],
        "attention.head_count_kv": [0, 0, 0, 0, 0, 2, 0], "attention.key_length": 128,
        "attention.value_length": 128, "attention.layer_norm_epsilon": 1e-5, "rope.scaling.finetuned": False,
        "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 8, "ssm.inner_size": 4096,
        "ssm.time_step_rank": 64, "expert_count": 128, "expert_used_count": 6,
        "expert_feed_forward_length": 1856, "expert_shared_count": 1,
        "expert_shared_feed_forward_length": 3712, "expert_weights_norm": True, "expert_weights_scale": 2.5,
    },
)
# fmt: on
