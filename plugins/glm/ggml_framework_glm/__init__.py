"""GLM-4 as released in April 2025, with GLM-Z1."""

from framework import plugin

NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
LAYERS = (*NORMS, *plugin.ATTENTION_LAYERS, "ffn_down")
NAMES = {
    "post_self_attn_layernorm": "post_attention_norm",
    "mlp.gate_up_proj": "ffn_up",
    "post_mlp_layernorm": "post_ffw_norm",
}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint), checkpoint.settings
    layers = model.shapes(LAYERS) | model.shapes({"ffn_up": (model.width, 2 * model.n_ff)})
    # The text model of a vision model has several axes of positions, and its converter reorders its heads.
    has_axes = all(stated.integers("rope.dimension_sections", 0, count=4, least=0)[:2])
    return plugin.decoder_blueprint(
        checkpoint, layers, {"n_ff": model.n_ff, "rope_on_halves": has_axes}, model
    )


CHECKPOINTS = plugin.HuggingFace(
    model_types=("glm4",),
    defaults={
        "max_position_embeddings": 131072,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "rms_norm_eps": 1.5625e-7,
    },
    settings=lambda config: plugin.decoder_settings(config, share=0.5),
    naming=plugin.DECODER_NAMES | plugin.Naming.in_blocks(NAMES),
)
GLM4 = plugin.standard_architecture("glm4", f"{__name__}._glm", describe, CHECKPOINTS)

architectures, read_model = plugin.standard_hooks(GLM4)
