"""The decoder that most families start from: RMS norms, rotary positions and a gated feed-forward."""

from collections.abc import Callable
from typing import Any

import attrs

from framework.formats.metadata import Metadata
from framework.formats.tensor import Order, Tensor
from framework.plugin.architecture import Blueprint, Checkpoint
from framework.plugin.naming import Naming
from framework.plugin.orders import pair_rotary_halves, split_by_sizes
from framework.plugin.rope import rope_settings, rope_shapes
from framework.plugin.rope_config import huggingface_rope
from framework.plugin.transformer import Layers, Settings, Transformer, refuse_unless

ATTENTION_LAYERS = ("attn_q", "attn_k", "attn_v", "attn_output")
HEAD_NORMS = ("attn_q_norm", "attn_k_norm")
FEED_FORWARD_LAYERS = ("ffn_gate", "ffn_up", "ffn_down")
DECODER_LAYERS = ("attn_norm", *ATTENTION_LAYERS, "ffn_norm", *FEED_FORWARD_LAYERS)

DECODER_NAMES = Naming(
    {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"},
    # A multimodal model has had its text model's name on either side of "model".
    prefixes=("language_model.", "model.", "language_model."),
    ignored=r"\.inv_freq$|\.(cos|sin)_cached$",
) | Naming.in_blocks(
    {
        "input_layernorm": "attn_norm",
        **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
        **{f"self_attn.{letter}_norm": f"attn_{letter}_norm" for letter in "qk"},
        "self_attn.o_proj": "attn_output",
        "post_attention_layernorm": "ffn_norm",
        **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
    }
)
# For the families whose GGUF files have their queries and keys ordered for a rope on adjacent pairs.
ADJACENT_PAIRS = Naming(
    row_orders={
        "attn_q": pair_rotary_halves("attention.head_count"),
        "attn_k": pair_rotary_halves("attention.head_count_kv"),
    }
)


def head_size(config: Metadata) -> int:
    return config.integer("head_dim", config.integer("hidden_size") // config.integer("num_attention_heads"))


def decoder_dimensions(config: Metadata) -> dict[str, Any]:
    """GGUF's keys for the sizes in config.json, and for the norms' epsilon."""
    n_head = config.integer("num_attention_heads")
    return {
        "context_length": config.integer("max_position_embeddings", 2048),
        "embedding_length": config.integer("hidden_size"),
        "block_count": config.integer("num_hidden_layers"),
        "feed_forward_length": config.integer("intermediate_size") if "intermediate_size" in config else None,
        "attention.head_count": n_head,
        "attention.head_count_kv": config.integer("num_key_value_heads", n_head),
        "attention.key_length": head_size(config),
        "attention.value_length": head_size(config),
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
    }


def decoder_settings(config: Metadata, share: float | None = None) -> dict[str, Any]:
    """With the rope's too, for a model with SiLU. `share` is as for `huggingface_rope`."""
    refuse_unless(config, {"hidden_act": "silu"})
    return decoder_dimensions(config) | huggingface_rope(config, head_size(config), share)


def decoder_blueprint(
    checkpoint: Checkpoint,
    layers: Layers | Callable[[int], Layers] = DECODER_LAYERS,
    settings: Settings | None = None,
    model: Transformer | None = None,
    final_norm: str = "output_norm",
) -> Blueprint:
    """`model.blueprint`, with `epsilon` and the rope. Unless `settings` has an `activation`, that is SiLU."""
    model, stated, settings = model or Transformer.of(checkpoint), checkpoint.settings, settings or {}
    if "activation" not in settings:
        refuse_unless(stated, {"hidden_activation": "silu"})
    usual = {
        "epsilon": stated.number("attention.layer_norm_rms_epsilon"),
        **rope_settings(checkpoint, model.key_size, longrope=True),
    }
    return model.blueprint(
        layers, {**usual, **settings}, optional=rope_shapes(checkpoint), final_norm=final_norm
    )


def with_separate_qkv(checkpoint: Checkpoint) -> Checkpoint:
    """Cuts any `attn_qkv` into `attn_q`, `attn_k` and `attn_v`, in the blocks that have attention."""
    if not any(".attn_qkv." in name for name in checkpoint.tensors):
        return checkpoint
    model = Transformer.of(checkpoint, experts=True, per_layer=True)
    blocks = {f"blk.{layer}.": model.block(layer) for layer in range(model.n_layer)}

    def separating(block: Transformer) -> Naming:
        sizes = {name: block.layer_shapes()[name][-1] for name in ATTENTION_LAYERS[:3]}

        def split(_: Metadata, n_rows: int) -> dict[str, Order]:
            return split_by_sizes(n_rows, sizes)

        return Naming(splits={"attn_qkv": split})

    tensors: dict[str, Tensor] = {}
    for name, tensor in checkpoint.tensors.items():
        start, is_fused, kind = name.partition("attn_qkv.")
        if not (is_fused and (block := blocks.get(start)) and block.n_head_kv):
            tensors[name] = tensor
        elif kind == "scale":
            tensors |= {f"{start}{layer}.scale": tensor for layer in ATTENTION_LAYERS[:3]}
        else:
            tensors |= separating(block).apply({name: tensor}, checkpoint.settings)
    return attrs.evolve(checkpoint, tensors=tensors)
