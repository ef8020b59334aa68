"""The checkpoints of DeepSeek V2 and V3, and of GLM-4.7-Flash."""

from typing import Any

from framework import plugin
from ggml_framework_deepseek.latent import ABSORBING, Latent

# A key of our own: the checkpoint's rope paired halves, so an adapter's rows need reordering too.
FROM_HALVES = "rope.reordered_from_halves"


def adjacent_pairs(stated: plugin.Metadata, n_rows: int, n_head: int) -> plugin.Order:
    """The rope turns each head's last channels."""
    rows, n_rope = plugin.row_grid(n_rows, n_head), Latent.of(stated).n_rope
    if stated.flag(FROM_HALVES, False) and n_rope <= rows.shape[1]:
        rows[:, -n_rope:] = rows[:, -n_rope:][:, plugin.row_grid(n_rope, 2).T.ravel()]
    return rows.ravel()


def query_order(stated: plugin.Metadata, n_rows: int) -> plugin.Order:
    return adjacent_pairs(stated, n_rows, stated.integer("attention.head_count"))


ATTENTION = plugin.Naming.in_blocks(
    {
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_a_layernorm": "attn_q_a_norm",
        "self_attn.q_b_proj": "attn_q_b",
        "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
        "self_attn.kv_a_layernorm": "attn_kv_a_norm",
        "self_attn.kv_b_proj": "attn_kv_b",
    },
    row_orders={
        "attn_q": query_order,
        "attn_q_b": query_order,
        "attn_kv_a_mqa": lambda stated, n_rows: adjacent_pairs(stated, n_rows, 1),
    },
)
NAMING = plugin.DECODER_NAMES | plugin.expert_naming() | plugin.PREDICTOR_NAMES | ATTENTION | ABSORBING


def common_keys(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"hidden_act": "silu", "moe_layer_freq": 1})
    size, n_rope = config.integer("kv_lora_rank"), config.integer("qk_rope_head_dim")
    return {
        **plugin.decoder_dimensions(config),
        **plugin.huggingface_rope(config, n_rope, scales_scores=True),
        **plugin.huggingface_experts(config),
        "attention.head_count_kv": 1,
        "attention.key_length": size + n_rope,
        "attention.value_length": size,
        "attention.key_length_mla": config.integer("qk_nope_head_dim") + n_rope,
        "attention.value_length_mla": config.integer("v_head_dim"),
        "attention.kv_lora_rank": size,
        "attention.q_lora_rank": config.integer("q_lora_rank", 0, least=0),
    }


def v2_keys(config: plugin.Metadata) -> dict[str, Any]:
    # transformers, llama.cpp and DeepSeek's own code each treat norm_topk_prob differently.
    plugin.refuse_unless(config, {"scoring_func": "softmax", "norm_topk_prob": False})
    if config.text("topk_method", "greedy") == "greedy":
        return common_keys(config) | {"expert_group_count": None, "expert_group_used_count": None}
    plugin.refuse_unless(config, {"topk_method": "group_limited_greedy"})
    return common_keys(config)


def v3_keys(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"scoring_func": "sigmoid", "topk_method": "noaux_tc"})
    return common_keys(config) | {FROM_HALVES: not config.flag("rope_interleave", False) or None}


def glm_keys(config: plugin.Metadata) -> dict[str, Any]:
    if "mlp_layer_types" not in config:
        return v3_keys(config)
    kinds = config.texts("mlp_layer_types", count=plugin.layer_count(config))
    n_dense = kinds.count("dense")
    plugin.refuse_unless(
        config, {"mlp_layer_types": ["dense"] * n_dense + ["sparse"] * (len(kinds) - n_dense)}
    )
    return v3_keys(config) | {"leading_dense_block_count": n_dense}


V2_DEFAULTS = {
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_shared_experts": 2,
    "scoring_func": "softmax",
}
V3_DEFAULTS = V2_DEFAULTS | {
    "max_position_embeddings": 4096,
    "rope_interleave": True,
    "n_shared_experts": 1,
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "n_group": 8,
    "topk_group": 4,
    "num_experts_per_tok": 8,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
}
GLM_DEFAULTS = V3_DEFAULTS | {
    "max_position_embeddings": 202752,
    "rms_norm_eps": 1e-5,
    "q_lora_rank": 768,
    "qk_nope_head_dim": 192,
    "v_head_dim": 256,
    "routed_scaling_factor": 1.8,
    "n_group": 1,
    "topk_group": 1,
    "num_experts_per_tok": 4,
    "first_k_dense_replace": 1,
}
TRANSLATIONS = (
    plugin.HuggingFace(model_types=("deepseek_v2",), defaults=V2_DEFAULTS, settings=v2_keys, naming=NAMING),
    plugin.HuggingFace(model_types=("deepseek_v3",), defaults=V3_DEFAULTS, settings=v3_keys, naming=NAMING),
    plugin.HuggingFace(
        model_types=("glm4_moe_lite",), defaults=GLM_DEFAULTS, settings=glm_keys, naming=NAMING
    ),
)
