"""Qwen 2 (with 1.5 and 2.5) and Qwen 3."""

from typing import Any

from framework import plugin


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"dual_chunk_attention_config": None})
    # Most configs state a window that no layer uses, so its size alone does not turn it on.
    slides = config.flag("use_sliding_window", False)
    first = config.integer("max_window_layers", 28, least=0) if slides else 0
    windows = plugin.huggingface_windows(config, lambda layer: slides and layer >= first)
    return plugin.decoder_settings(config) | windows


def family(name: str, layers: tuple[str, ...], **defaults: int) -> plugin.Architecture:
    translation = plugin.HuggingFace(
        model_types=(name,),
        defaults={"max_position_embeddings": 32768, "sliding_window": 4096, **defaults},
        settings=settings_from_config,
        naming=plugin.DECODER_NAMES,
    )
    return plugin.Architecture(
        name=name,
        extension=f"{__name__}._qwen",
        describe=lambda model: plugin.decoder_blueprint(model, layers, plugin.window_settings(model)),
        gguf_names=(name,),
        from_gguf=plugin.with_separate_qkv,
        huggingface=(translation,),
        default_pre="qwen2",
    )


architectures, read_model = plugin.standard_hooks(
    family("qwen2", plugin.DECODER_LAYERS),
    family("qwen3", (*plugin.DECODER_LAYERS, "attn_q_norm", "attn_k_norm"), head_dim=128),
)
