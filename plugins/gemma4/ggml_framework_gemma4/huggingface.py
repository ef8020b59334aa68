"""Gemma 4's checkpoints."""

from typing import Any

import attrs
import numpy as np

from framework import plugin

FULL, SLIDING = "full_attention", "sliding_attention"
HEAD_KEYS = ("head_dim", "num_key_value_heads")
SHARES = "ffn_gate_inp.per_expert_scale"

BLOCK_NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "layer_scalar": "layer_output_scale.weight",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "router.proj": "ffn_gate_inp",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": SHARES,
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
}
NAMES = {
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
}
DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 30,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "global_head_dim": 512,
    "rope_parameters": {
        SLIDING: {"rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    },
}


def heads_by_layer(config: plugin.Metadata, slides: list[bool]) -> list[tuple[int, int]]:
    """Each layer's head size, and its number of key/value heads."""
    size, count = map(config.integer, HEAD_KEYS)
    if "per_layer_config" not in config:
        is_own = config.flag("attention_k_eq_v", False)
        full_count = config.integer("num_global_key_value_heads", count) if is_own else count
        return [(size, count) if each else (config.integer("global_head_dim"), full_count) for each in slides]
    listed, heads = config.nested("per_layer_config"), [(size, count)] * len(slides)
    for layer in config.get("per_layer_config"):
        own = listed.nested(layer)
        if not layer.isdecimal() or len(layer) > 9 or int(layer) >= len(slides):
            raise plugin.FormatError(f"per_layer_config names a layer that does not exist: {layer[:20]!r}")
        plugin.refuse_unless(
            own, {key: config.get(key) for key in listed.get(layer) or () if key not in HEAD_KEYS}
        )
        heads[int(layer)] = own.integer("head_dim", size), own.integer("num_key_value_heads", count)
    return heads


def settings(config: plugin.Metadata) -> dict[str, Any]:
    n_layer, n_ff = plugin.layer_count(config), config.integer("intermediate_size")
    kinds = plugin.layer_types(config, (FULL, SLIDING)) or [
        SLIDING if (i + 1) % 6 else FULL for i in range(n_layer)
    ]
    slides = [kind == SLIDING for kind in kinds[:-1]] + [False]  # as in transformers, whatever is stated
    heads = heads_by_layer(config, slides)
    sizes = {each: size for each, (size, _) in zip(slides, heads, strict=True)}
    if any(size != sizes[each] for each, (size, _) in zip(slides, heads, strict=True)):
        raise plugin.UnsupportedError("layers of one type that differ in head_dim are not implemented")
    full_size, window_size = sizes[False], sizes.get(True, sizes[False])
    n_shared = config.integer("num_kv_shared_layers", 0, least=0, most=n_layer)
    n_wide = n_shared if config.flag("use_double_wide_mlp", False) else 0
    rope = plugin.huggingface_rope(config, full_size, full_layers=True)
    return {
        **plugin.decoder_dimensions(config),
        "feed_forward_length": [n_ff] * (n_layer - n_wide) + [2 * n_ff] * n_wide,
        "embedding_length_per_layer_input": config.integer("hidden_size_per_layer_input", 0, least=0),
        "hidden_activation": config.text("hidden_activation", "gelu_pytorch_tanh"),
        "final_logit_softcapping": config.number("final_logit_softcapping", 0),
        "attention.head_count_kv": [count for _, count in heads],
        "attention.key_length": full_size,
        "attention.value_length": full_size,
        "attention.key_length_swa": window_size,
        "attention.value_length_swa": window_size,
        "attention.shared_kv_layers": n_shared,
        "attention.sliding_window": config.integer("sliding_window"),
        "attention.sliding_window_pattern": slides,
        "rope_freqs.weight": plugin.Tensor.of_floats(np.ones(max(rope["rope.dimension_count"] // 2, 1))),
        **rope,
        **plugin.huggingface_window_rope(config, window_size, 10000),
        **(plugin.huggingface_experts(config) if config.flag("enable_moe_block", False) else {}),
    }


def with_scaled_experts(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """GGUF holds the router's factor for each expert as a scale of its output, together with NVFP4's."""
    tensors = dict(checkpoint.tensors)
    for name in [name for name in tensors if name.endswith(SHARES)]:
        target, factors = name.replace(SHARES, "ffn_down_exps.scale"), tensors.pop(name)
        if own := tensors.get(target):
            factors = plugin.Tensor.of_floats(own.reshaped(factors.shape).floats() * factors.floats())
        tensors[target] = factors
    return attrs.evolve(checkpoint, tensors=tensors)


GEMMA4_TEXT = plugin.HuggingFace(
    model_types=("gemma4_text",),
    multimodal=("gemma4",),
    defaults={
        **DEFAULTS,
        "max_position_embeddings": 131072,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    },
    settings=settings,
    naming=plugin.DECODER_NAMES
    | plugin.expert_naming("")
    | plugin.Naming(NAMES)
    | plugin.Naming.in_blocks(BLOCK_NAMES),
    tied=True,
    finish=with_scaled_experts,
)
UNIFIED_TEXT = attrs.evolve(
    GEMMA4_TEXT,
    model_types=("gemma4_unified_text",),
    multimodal=("gemma4_unified",),
    defaults={**DEFAULTS, "max_position_embeddings": 262144, "sliding_window": 1024},
)
