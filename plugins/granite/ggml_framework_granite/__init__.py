"""Granite, without experts or Mamba layers."""

from typing import Any

from framework import plugin

# GGUF's key for each scale, and a config's.
SCALES = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    stated = checkpoint.settings
    # 0 stands for no scaling, and for the usual one of attention.
    settings = {
        key: stated.number(key, 0) or 1 for key in ("embedding_scale", "residual_scale", "logit_scale")
    }
    settings["attention_scale"] = stated.number("attention.scale", 0)
    settings["roped"] = stated.flag("rope.scaling.finetuned", True)  # Granite's files use it as a switch
    return plugin.decoder_blueprint(checkpoint, plugin.DECODER_LAYERS, settings)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    scales = {ours: config.number(theirs, 1, least=1e-30) for ours, theirs in SCALES.items()}
    return plugin.decoder_settings(config) | scales


GRANITE = plugin.Architecture(
    name="granite",
    extension=f"{__name__}._granite",
    describe=describe,
    gguf_names=("granite",),
    from_gguf=plugin.with_separate_qkv,
    huggingface=(
        plugin.HuggingFace(
            model_types=("granite",),
            settings=settings_from_config,
            naming=plugin.DECODER_NAMES | plugin.ADJACENT_PAIRS,
        ),
    ),
)

architectures, read_model = plugin.standard_hooks(GRANITE)
