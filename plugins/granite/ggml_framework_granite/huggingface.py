"""Granite's checkpoints, in GGUF's terms."""

from collections.abc import Callable, Mapping
from typing import Any

from framework import plugin

ROPED = "rope.scaling.finetuned"  # Granite's files use it as a switch
# GGUF's key for each scale, and a config's.
SCALES = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
MAMBA, ATTENTION = ("mamba", "linear_attention"), ("attention", "full_attention")
EXPERT_DEFAULTS = {"num_local_experts": 8, "num_experts_per_tok": 2}


def dense_settings(config: plugin.Metadata) -> dict[str, Any]:
    scales = {ours: config.number(theirs, 1, least=1e-30) for ours, theirs in SCALES.items()}
    return plugin.decoder_settings(config) | scales


def expert_settings(config: plugin.Metadata) -> dict[str, Any]:
    return dense_settings(config) | plugin.huggingface_experts(config)


def attending_layers(config: plugin.Metadata) -> list[bool]:
    kinds = plugin.layer_types(config, (*MAMBA, *ATTENTION)) or MAMBA[:1] * plugin.layer_count(config)
    return [kind in ATTENTION for kind in kinds]


def has_experts(config: plugin.Metadata) -> bool:
    return config.integer("num_local_experts", 0, least=0) > 0


def is_roped(config: plugin.Metadata) -> bool:
    return config.text("position_embedding_type", "") == "rope"


def granite4_settings(config: plugin.Metadata) -> dict[str, Any]:
    if has_experts(config):
        settings = expert_settings(config)
    else:  # the shared expert is all that there is
        shared = config.integer("shared_intermediate_size")
        settings = dense_settings(config) | {"feed_forward_length": shared}
    settings[ROPED] = is_roped(config)
    if granite4_architecture(config) != "granitehybrid":
        return settings
    n_head_kv = settings["attention.head_count_kv"]
    settings["attention.head_count_kv"] = [n_head_kv * each for each in attending_layers(config)]
    return settings | plugin.huggingface_mamba(
        config,
        n_head=config.integer("mamba_n_heads", 128),
        inner_size=config.integer("mamba_expand", 2) * config.integer("hidden_size"),
        n_groups=config.integer("mamba_n_groups", 1),
        state_size=config.integer("mamba_d_state", 256),
        n_taps=config.integer("mamba_d_conv", 4),
    )


def granite4_architecture(config: plugin.Metadata) -> str:
    """Granite 4 has one model type, whatever its layers. llama.cpp's `granitemoe` always has a rope."""
    if not all(attending_layers(config)) or (has_experts(config) and not is_roped(config)):
        return "granitehybrid"
    return "granitemoe" if has_experts(config) else "granite"


def shared_expert(*layers: str) -> Callable[[plugin.Metadata, int], Mapping[str, plugin.Order]]:
    """A split into these layers of the shared expert, or of the feed-forward if there are no experts."""

    def split(settings: plugin.Metadata, n_rows: int) -> Mapping[str, plugin.Order]:
        suffix = "_shexp" if settings.integer("expert_count", 0, least=0) else ""
        return plugin.split_evenly(*(layer + suffix for layer in layers))(settings, n_rows)

    return split


NAMING = (
    plugin.DECODER_NAMES
    | plugin.ADJACENT_PAIRS
    | plugin.mamba_naming("mamba")
    | plugin.expert_naming("block_sparse_moe")
    | plugin.Naming.in_blocks(
        {
            "block_sparse_moe.router": "ffn_gate_inp",
            "block_sparse_moe.router.layer": "ffn_gate_inp",
            "block_sparse_moe.input_linear": "ffn_gate_up_exps",
            "block_sparse_moe.output_linear": "ffn_down_exps",
            "shared_mlp.input_linear": "shared_input",
            "shared_mlp.output_linear": "shared_output",
        },
        splits={
            "shared_input": shared_expert("ffn_gate", "ffn_up"),
            "shared_output": shared_expert("ffn_down"),
        },
    )
)


def granite4(architecture: str) -> plugin.HuggingFace:
    return plugin.HuggingFace(
        model_types=("granitemoehybrid",),
        applies=lambda config: granite4_architecture(config) == architecture,
        defaults={**EXPERT_DEFAULTS, "shared_intermediate_size": 1024},
        settings=granite4_settings,
        naming=NAMING,
    )


TRANSLATIONS = {
    "granite": (
        plugin.HuggingFace(model_types=("granite",), settings=dense_settings, naming=NAMING),
        granite4("granite"),
    ),
    "granitemoe": (
        plugin.HuggingFace(
            model_types=("granitemoe", "granitemoeshared"),
            defaults=EXPERT_DEFAULTS,
            settings=expert_settings,
            naming=NAMING,
        ),
        granite4("granitemoe"),
    ),
    "granitehybrid": (granite4("granitehybrid"),),
}
