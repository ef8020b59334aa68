"""OLMo 2, and OLMo 3, which adds windows and has the same name in GGUF."""

import math
from typing import Any

from framework import plugin

LAYERS = (*plugin.ATTENTION_LAYERS, "post_attention_norm", *plugin.FEED_FORWARD_LAYERS, "post_ffw_norm")
NAMING = plugin.DECODER_NAMES | plugin.Naming.in_blocks(
    {"post_attention_layernorm": "post_attention_norm", "post_feedforward_layernorm": "post_ffw_norm"}
)


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint)
    norms = {f"{name}_norm": model.layer_shapes()[name][1:] for name in ("attn_q", "attn_k")}
    settings = plugin.window_settings(checkpoint, 4) | plugin.window_rope_settings(checkpoint, model.key_size)
    return plugin.decoder_blueprint(checkpoint, model.shapes(LAYERS) | model.shapes(norms), settings, model)


def from_gguf(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """OLMo 3's first converter wrote YaRN's whole magnitude where a factor on it belongs."""
    scaling = checkpoint.settings.under("rope.scaling")
    usual = 1 + 0.1 * math.log(max(scaling.number("factor", 1), 1))
    if scaling.get("type") == "yarn" and math.isclose(scaling.number("attn_factor", 1), usual, rel_tol=1e-5):
        return checkpoint.stating({"rope.scaling.attn_factor": 1.0})
    return checkpoint


def olmo3_settings(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"hidden_act": "silu"})
    return {
        **plugin.decoder_dimensions(config),
        **plugin.huggingface_windows(config, 4),
        **plugin.huggingface_rope(config, plugin.head_size(config), full_layers=True),
        **plugin.huggingface_window_rope(config, plugin.head_size(config)),
    }


CHECKPOINTS_2 = plugin.HuggingFace(
    model_types=("olmo2",), defaults={"rms_norm_eps": 1e-5}, settings=plugin.decoder_settings, naming=NAMING
)
CHECKPOINTS_3 = plugin.HuggingFace(
    model_types=("olmo3",),
    defaults={"rms_norm_eps": 1e-5, "sliding_window": 4096, "rope_theta": 5e5},
    settings=olmo3_settings,
    naming=NAMING,
)
OLMO2 = plugin.standard_architecture(
    "olmo2", f"{__name__}._olmo", describe, CHECKPOINTS_2, CHECKPOINTS_3, from_gguf=from_gguf
)

architectures, read_model = plugin.standard_hooks(OLMO2)
