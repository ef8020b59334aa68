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
    metadata: Mapping[str, int | float | bool] = attrs.field(factory=dict)
    """Further GGUF keys, without the architecture's prefix."""

    @property
    def cache_bytes_per_token(self) -> int:
        """Keys and values, in 16 bits each."""
        return 2 * 2 * self.layers * self.kv_heads * self.head_size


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
# fmt: on
