"""Falcon, in the styles of 7B (one norm a layer) and 40B (two)."""

from typing import Any

import attrs

from framework import plugin

# GGUF's word for a fused projection that holds all queries, then all keys, then all values.
LAYOUT = {"tensor_data_layout": "jploski"}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint), checkpoint.settings
    plugin.refuse_unless(stated, {**LAYOUT, "attention.max_alibi_bias": 0})
    parallel = stated.flag("use_parallel_residual", True)
    layers = ["attn_norm", "attn_qkv", "attn_output", "ffn_up", "ffn_down"]
    if not parallel:
        layers.append("ffn_norm")
    if "blk.0.attn_norm_2.weight" in checkpoint.tensors:
        layers.append("attn_norm_2")
    settings = {
        **plugin.classic_settings(checkpoint, "gelu"),
        "parallel_residual": parallel,
        **plugin.rope_settings(checkpoint, model.key_size),
    }
    blueprint = model.blueprint(layers, settings)
    norm_biases = {name: shape for name, shape in blueprint.optional.items() if "_norm" in name}
    return attrs.evolve(blueprint, required={**blueprint.required, **norm_biases})


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"alibi": False})

    def integer(key: str, first_name: str, default: int | None = None) -> int:
        """The first release, as "RefinedWeb", had other names."""
        return config.integer(first_name if first_name in config else key, default)

    width, n_head = integer("hidden_size", "n_embed"), integer("num_attention_heads", "n_head")
    if config.flag("new_decoder_architecture", config.text("model_type") == "RefinedWeb"):
        n_head_kv = integer("num_kv_heads", "n_head_kv", n_head)
    else:
        n_head_kv = 1 if config.flag("multi_query", True) else n_head
    return {
        "context_length": config.integer("max_position_embeddings", 2048),
        "embedding_length": width,
        "block_count": integer("num_hidden_layers", "n_layer"),
        "feed_forward_length": config.integer("ffn_hidden_size", 4 * width),
        "use_parallel_residual": config.flag("parallel_attn", True),
        "attention.head_count": n_head,
        "attention.head_count_kv": n_head_kv,
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "hidden_activation": config.text("activation", "gelu"),
        **LAYOUT,
        **plugin.huggingface_rope(config, width // n_head),
    }


NAMES = plugin.Naming(
    {
        "word_embeddings": "token_embd",
        "h.{}.input_layernorm": "blk.{}.attn_norm",
        "h.{}.ln_mlp": "blk.{}.attn_norm",
        "h.{}.ln_attn": "blk.{}.attn_norm_2",
        "h.{}.self_attention.query_key_value": "blk.{}.attn_qkv",
        "h.{}.self_attention.dense": "blk.{}.attn_output",
        "h.{}.post_attention_layernorm": "blk.{}.ffn_norm",
        "h.{}.mlp.dense_h_to_4h": "blk.{}.ffn_up",
        "h.{}.mlp.dense_4h_to_h": "blk.{}.ffn_down",
        "ln_f": "output_norm",
        "lm_head": "output",
    },
    prefixes=("transformer.",),
    ignored=r"\.inv_freq$",
    row_orders={"attn_qkv": plugin.group_fused_heads},
)
CHECKPOINTS = plugin.HuggingFace(
    model_types=("falcon", "RefinedWeb", "RefinedWebModel"),
    settings=settings_from_config,
    naming=NAMES,
    tied=True,
)
FALCON = plugin.standard_architecture(
    "falcon", f"{__name__}._falcon", describe, CHECKPOINTS, fused_qkv=True, default_pre="falcon"
)

architectures, read_model = plugin.standard_hooks(FALCON)
