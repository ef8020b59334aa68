"""Phi-1, Phi-1.5 and Phi-2, from GGUF files and Hugging Face checkpoints."""

from collections.abc import Iterable
from typing import Any

from framework import plugin


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint)
    fused = "blk.0.attn_qkv.weight" in checkpoint.tensors  # GGUF files come both ways
    attention = ["attn_qkv"] if fused else ["attn_q", "attn_k", "attn_v"]
    settings = {
        "epsilon": checkpoint.settings.number("attention.layer_norm_epsilon"),
        "fused": fused,
        **plugin.rope_settings(checkpoint, model.key_size),
    }
    layers = ["attn_norm", *attention, "attn_output", "ffn_up", "ffn_down"]
    return model.blueprint(layers, settings, biases=True)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"hidden_act": "gelu_new", "qk_layernorm": False})
    width, n_head = config.integer("hidden_size"), config.integer("num_attention_heads")
    return {
        "context_length": config.integer("max_position_embeddings", 2048),
        "embedding_length": width,
        "block_count": config.integer("num_hidden_layers"),
        "feed_forward_length": config.integer("intermediate_size"),
        "attention.head_count": n_head,
        "attention.head_count_kv": config.integer("num_key_value_heads", n_head),
        "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-5),
        **plugin.huggingface_rope(config, width // n_head, share=0.5),
    }


NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers.{}.input_layernorm": "blk.{}.attn_norm",
    "model.layers.{}.self_attn.q_proj": "blk.{}.attn_q",
    "model.layers.{}.self_attn.k_proj": "blk.{}.attn_k",
    "model.layers.{}.self_attn.v_proj": "blk.{}.attn_v",
    "model.layers.{}.self_attn.dense": "blk.{}.attn_output",
    "model.layers.{}.mlp.fc1": "blk.{}.ffn_up",
    "model.layers.{}.mlp.fc2": "blk.{}.ffn_down",
    "model.final_layernorm": "output_norm",
    "lm_head": "output",
}

PHI2 = plugin.Architecture(
    name="phi2",
    extension=f"{__name__}._phi2",
    describe=describe,
    gguf_names=("phi2",),
    huggingface=(
        plugin.HuggingFace(model_types=("phi",), settings=settings_from_config, naming=plugin.Naming(NAMES)),
    ),
    default_pre="phi-2",
)


@plugin.hookimpl
def architectures() -> Iterable[plugin.Architecture]:
    return [PHI2]


@plugin.hookimpl
def read_model(container: plugin.Container) -> Iterable[plugin.Reading]:
    return plugin.standard_readings(PHI2, container)
