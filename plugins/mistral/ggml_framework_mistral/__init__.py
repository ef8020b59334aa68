"""Mistral 3: Ministral 3 and Devstral 2. The earlier Mistrals are LLaMAs."""

from typing import Any

from framework import plugin

ROPE = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384}
ROPE |= {"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}
SIZES = {"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    settings = {
        "window": checkpoint.settings.integer("attention.sliding_window", 0, least=0),
        "temperature_scale": checkpoint.settings.number("attention.temperature_scale", 0),
        "original_context": plugin.original_context(checkpoint),
    }
    return plugin.decoder_blueprint(checkpoint, plugin.DECODER_LAYERS, settings)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    rope = plugin.huggingface_rope_parameters(config)
    return {
        "attention.sliding_window": config.integer("sliding_window", 0, least=0) or None,
        "attention.temperature_scale": rope.number("llama_4_scaling_beta", 0),
        "rope.scaling.original_context_length": rope.integer("original_max_position_embeddings", 0) or None,
        **plugin.decoder_settings(config),
    }


CHECKPOINTS = plugin.HuggingFace(
    model_types=("ministral3",),
    multimodal=("mistral3",),
    defaults={**SIZES, "rms_norm_eps": 1e-5, "rope_parameters": ROPE},
    settings=settings_from_config,
    naming=plugin.DECODER_NAMES | plugin.ADJACENT_PAIRS,
)
MISTRAL3 = plugin.standard_architecture("mistral3", f"{__name__}._mistral", describe, CHECKPOINTS)

architectures, read_model = plugin.standard_hooks(MISTRAL3)
