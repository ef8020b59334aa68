"""Granite: dense, with experts, and with Mamba 2 layers."""

from framework import plugin
from ggml_framework_granite import huggingface


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    stated, model = checkpoint.settings, plugin.Transformer.of(checkpoint, experts=True, per_layer=True)
    experts = plugin.Experts.if_any(checkpoint, normalise=True)
    has_mamba = not all(model.block(layer).n_head_kv for layer in range(model.n_layer))
    mamba = plugin.Mamba2.of(checkpoint) if has_mamba else None

    def layers(layer: int) -> plugin.Shapes:
        block = model.block(layer)
        mixer = mamba.shapes if mamba and not block.n_head_kv else block.shapes(plugin.ATTENTION_LAYERS)
        feed_forward = experts.shapes(layer) if experts else block.shapes(plugin.FEED_FORWARD_LAYERS)
        return block.shapes(["attn_norm", "ffn_norm"]) | mixer | feed_forward

    # 0 stands for no scaling, and for the usual one of attention.
    settings = {
        key: stated.number(key, 0) or 1 for key in ("embedding_scale", "residual_scale", "logit_scale")
    }
    settings["attention_scale"] = stated.number("attention.scale", 0)
    settings["roped"] = stated.flag(huggingface.ROPED, True)
    settings |= (experts.settings if experts else {}) | (mamba.settings if mamba else {})
    return plugin.decoder_blueprint(checkpoint, layers, settings, model)


GRANITE, GRANITE_MOE, GRANITE_HYBRID = (
    plugin.standard_architecture(name, f"{__name__}._granite", describe, *translations)
    for name, translations in huggingface.TRANSLATIONS.items()
)

architectures, read_model = plugin.standard_hooks(GRANITE, GRANITE_MOE, GRANITE_HYBRID)
