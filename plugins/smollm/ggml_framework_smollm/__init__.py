"""SmolLM3. The earlier SmolLMs are LLaMAs."""

from typing import Any

from framework import plugin

ROPED = "attention.rope_pattern"  # a flag for each layer


def roped_layers(stated: plugin.Metadata, key: str, n_layer: int, period: int = 4) -> list[bool]:
    if key in stated:
        return stated.flags(key, count=n_layer)
    return [(layer + 1) % period > 0 for layer in range(n_layer)]


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint)
    roped = roped_layers(checkpoint.settings, ROPED, model.n_layer)
    settings: dict[str, Any] = {"roped": roped, **plugin.window_settings(checkpoint)}
    return plugin.decoder_blueprint(checkpoint, plugin.DECODER_LAYERS, settings, model)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    period = config.integer("no_rope_layer_interval", 4)
    roped = roped_layers(config, "no_rope_layers", plugin.layer_count(config), period)  # 1 means a rope
    slides = config.flag("use_sliding_window", False)
    windows = plugin.huggingface_windows(config, lambda layer: slides and not roped[layer])
    return plugin.decoder_settings(config) | windows | {ROPED: roped}


CHECKPOINTS = plugin.HuggingFace(
    model_types=("smollm3",),
    defaults={"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6},
    settings=settings_from_config,
    naming=plugin.DECODER_NAMES | plugin.ADJACENT_PAIRS,
    tied=True,
)
SMOLLM3 = plugin.standard_architecture("smollm3", f"{__name__}._smollm", describe, CHECKPOINTS)

architectures, read_model = plugin.standard_hooks(SMOLLM3)
