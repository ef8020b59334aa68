"""GLM-4.5, 4.6 and 4.7, with the text models of GLM-4.5V and 4.6V."""

from typing import Any

from framework import plugin

LAYERS = ("attn_norm", *plugin.ATTENTION_LAYERS, "post_attention_norm")
NAMES = plugin.Naming.in_blocks({"post_attention_layernorm": "post_attention_norm"})
DEFAULTS = {
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "first_k_dense_replace": 1,
    "norm_topk_prob": True,
    "scoring_func": "sigmoid",
    "num_nextn_predict_layers": 1,
}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint, experts=True)
    experts = plugin.Experts.of(checkpoint, plugin.Scoring.SIGMOID)
    attention = model.shapes(
        LAYERS + plugin.HEAD_NORMS if "blk.0.attn_q_norm.weight" in checkpoint.tensors else LAYERS
    )
    return plugin.decoder_blueprint(
        checkpoint, lambda i: attention | experts.or_dense(model, i), experts.settings, model
    )


def settings(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"scoring_func": "sigmoid"})
    return plugin.decoder_settings(config, share=0.5) | plugin.huggingface_experts(config)


CHECKPOINTS = plugin.HuggingFace(
    model_types=("glm4_moe", "glm4v_moe_text"),
    multimodal=("glm4v_moe",),
    defaults=DEFAULTS,
    settings=settings,
    naming=plugin.DECODER_NAMES | plugin.expert_naming() | plugin.PREDICTOR_NAMES | NAMES,
)
GLM4_MOE = plugin.standard_architecture(
    "glm4moe", f"{__name__}._glm_moe", describe, CHECKPOINTS, predictor=plugin.next_token_layer(describe)
)

architectures, read_model = plugin.standard_hooks(GLM4_MOE)
