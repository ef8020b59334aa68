"""Nemotron-H's checkpoints, in GGUF's terms."""

from typing import Any

import attrs

from framework import plugin

# The letters of `hybrid_override_pattern`, by the names that later configs list.
LETTERS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}
MOST_LAYERS = 1 << 12


def pattern_of(config: plugin.Metadata) -> str:
    if (key := config.first_of("layers_block_type", "layer_types")) in config:
        pattern = "".join(LETTERS.get(kind, "?") for kind in config.texts(key))
    else:
        pattern = config.text(key := "hybrid_override_pattern")
    if len(pattern) > MOST_LAYERS or not set(pattern) <= set(LETTERS.values()):
        raise plugin.UnsupportedError(
            f"{key} must have at most {MOST_LAYERS} layers, of Mamba, attention, feed-forward or experts"
        )
    return pattern


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"mamba_hidden_act": "silu", "sliding_window": None})

    def size(default: int, *keys: str) -> int:
        return config.integer(config.first_of(*keys), default)

    pattern, n_mamba_heads = pattern_of(config), size(128, "mamba_num_heads")
    widths = {"-": size(21504, "intermediate_size"), "E": size(7688, "moe_intermediate_size")}
    head_size, epsilon = (
        size(128, "head_dim", "attention_head_dim"),
        config.number("layer_norm_epsilon", 1e-5),
    )
    settings = {
        "context_length": size(4096, "max_position_embeddings"),
        "embedding_length": config.integer("hidden_size"),
        "block_count": len(pattern),
        "feed_forward_length": [widths.get(kind, 0) for kind in pattern],
        "hidden_activation": config.text("mlp_hidden_act", "relu2"),
        "attention.head_count": size(32, "num_attention_heads"),
        "attention.head_count_kv": [size(8, "num_key_value_heads") * (kind == "*") for kind in pattern],
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        # llama.cpp has required each of these.
        "attention.layer_norm_rms_epsilon": epsilon,
        "attention.layer_norm_epsilon": epsilon,
    } | plugin.huggingface_mamba(
        config,
        n_head=n_mamba_heads,
        inner_size=n_mamba_heads * size(64, "mamba_head_dim"),
        n_groups=size(8, "mamba_n_groups", "n_groups"),
        state_size=size(128, "ssm_state_size"),
        n_taps=size(4, "mamba_d_conv", "conv_kernel"),
    )
    if "E" in pattern:
        settings |= plugin.huggingface_experts(config)
        settings["moe_latent_size"] = config.integer("moe_latent_size", 0, least=0) or None
    return settings


NAMING = (
    plugin.Naming(
        {"embeddings": "token_embd", "norm_f": "output_norm", "lm_head": "output"},
        prefixes=("backbone.", "model."),
    )
    | plugin.ADJACENT_PAIRS  # there is no rope, but llama.cpp's converter orders the rows for one
    | plugin.mamba_naming("mixer")
    | plugin.expert_naming("mixer")
    | plugin.Naming.in_blocks(
        {
            "norm": "attn_norm",
            **{f"mixer.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
            "mixer.o_proj": "attn_output",
            "mixer.up_proj": "ffn_up",
            "mixer.down_proj": "ffn_down",
            "mixer.gate.e_score_correction": "exp_probs_b",
            "mixer.fc1_latent_proj": "ffn_latent_down",
            "mixer.fc2_latent_proj": "ffn_latent_up",
        }
    )
)
DENSE = plugin.HuggingFace(
    model_types=("nemotron_h",),
    applies=lambda config: "E" not in pattern_of(config),
    defaults={"n_routed_experts": 8, "num_experts_per_tok": 2, "norm_topk_prob": True},
    settings=settings_from_config,
    naming=NAMING,
)
SPARSE = attrs.evolve(DENSE, applies=lambda config: not DENSE.applies(config))
