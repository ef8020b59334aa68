"""LLaMA 1 to 3, Mistral, and the many models with their shape."""

import functools
from typing import Any

from framework import plugin
from framework_llama.old_files import OLD_NAMES, old_readings


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    window = checkpoint.settings.integer("attention.sliding_window", 0, least=0)
    return plugin.decoder_blueprint(checkpoint, plugin.DECODER_LAYERS, {"window": window})


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    kinds = set(config.texts("layer_types")) if "layer_types" in config else {"sliding_attention"}
    if kinds not in ({"full_attention"}, {"sliding_attention"}):
        raise plugin.UnsupportedError("layer_types other than all full or all sliding are not implemented")
    slides = config.text("model_type") == "mistral" and "sliding_attention" in kinds
    window = config.get("sliding_window") if slides else None
    return plugin.decoder_settings(config) | {"attention.sliding_window": window}


LLAMA = plugin.Architecture(
    name="llama",
    extension=f"{__name__}._llama",
    describe=describe,
    gguf_names=("llama",),
    from_gguf=plugin.with_separate_qkv,
    huggingface=(
        plugin.HuggingFace(
            model_types=("llama", "mistral"),
            multimodal=("mistral3",),
            defaults={"sliding_window": 4096},
            settings=settings_from_config,
            naming=plugin.DECODER_NAMES | plugin.ADJACENT_PAIRS,
        ),
    ),
    old_namings=(OLD_NAMES,),
)

architectures, read_model = plugin.standard_hooks(LLAMA, also=functools.partial(old_readings, LLAMA))
