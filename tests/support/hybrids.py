"""Small configs of the families that mix attention with recurrent layers."""

from framework.testing import small_config

_LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
LFM2 = small_config("lfm2", **_LFM2, block_multiple_of=32, block_ffn_dim_multiplier=1.3)
LFM2_MOE = small_config(
    "lfm2_moe", **_LFM2, num_dense_layers=1, num_experts=6, num_experts_per_tok=2, moe_intermediate_size=96
)

_GRANITE = {
    "embedding_multiplier": 3,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 2,
    "intermediate_size": 64,
    "num_local_experts": 6,
}
GRANITE_MOE = small_config("granitemoe", **_GRANITE)
GRANITE_HYBRID = small_config(
    "granitemoehybrid",
    **_GRANITE,
    vocab_size=304,  # llama.cpp's converter rounds it up to a multiple of 8
    num_hidden_layers=3,
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    shared_intermediate_size=96,
    mamba_n_heads=4,
    mamba_n_groups=2,
    mamba_d_state=24,
    mamba_chunk_size=16,
)

NEMOTRON = small_config(
    "nemotron_h",
    vocab_size=304,
    num_hidden_layers=4,
    hybrid_override_pattern="M-*M",
    head_dim=64,
    mamba_num_heads=4,
    mamba_head_dim=80,
    n_groups=2,
    ssm_state_size=32,
    chunk_size=16,
)
NEMOTRON_MOE = NEMOTRON | {
    "hybrid_override_pattern": "ME*M",
    "moe_intermediate_size": 96,
    "moe_shared_expert_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
}
