"""Phi-3, Phi-3.5 and Phi-4."""

from typing import Any

from framework import plugin
from ggml_framework_phi.vocabulary import adjust_vocabulary as adjust_vocabulary


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint)
    is_fused = "blk.0.attn_qkv.weight" in checkpoint.tensors
    attention = ["attn_qkv", "attn_output"] if is_fused else plugin.ATTENTION_LAYERS
    layers = model.shapes(["attn_norm", *attention, "ffn_norm", "ffn_down"])
    layers |= model.shapes({"ffn_up": (model.width, 2 * model.n_ff)})
    window = checkpoint.settings.integer("attention.sliding_window", 0, least=0)
    return plugin.decoder_blueprint(checkpoint, layers, {"n_ff": model.n_ff, "window": window}, model)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    window = config.integer("sliding_window", 0, least=0)
    return plugin.decoder_settings(config, share=1) | {"attention.sliding_window": window}


CHECKPOINTS = plugin.HuggingFace(
    model_types=("phi3",),
    defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
    settings=settings_from_config,
    naming=plugin.DECODER_NAMES
    | plugin.Naming.in_blocks({"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"}),
)
PHI3 = plugin.standard_architecture("phi3", f"{__name__}._phi", describe, CHECKPOINTS, fused_qkv=True)

architectures, read_model = plugin.standard_hooks(PHI3)
