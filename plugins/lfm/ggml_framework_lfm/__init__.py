"""LFM2 and LFM2.5, dense or with experts."""

from typing import Any

import attrs

from framework import plugin

FINAL_NORM = "token_embd_norm"


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    stated, model = checkpoint.settings, plugin.Transformer.of(checkpoint, experts=True, per_layer=True)
    experts = plugin.Experts.if_any(checkpoint, plugin.Scoring.SIGMOID, normalise=True)
    convolution = {
        "shortconv.in_proj": (model.width, 3 * model.width),
        "shortconv.conv": (stated.integer("shortconv.l_cache"), model.width),
        "shortconv.out_proj": (model.width, model.width),
    }

    def layers(layer: int) -> plugin.Shapes:
        block = model.block(layer)
        mixer = [*plugin.ATTENTION_LAYERS, *plugin.HEAD_NORMS] if block.n_head_kv else convolution
        feed_forward = experts.or_dense(model, layer) if experts else block.shapes(plugin.FEED_FORWARD_LAYERS)
        return block.shapes(["attn_norm", "ffn_norm"]) | block.shapes(mixer) | feed_forward

    settings: dict[str, Any] = experts.settings if experts else {}
    settings |= plugin.window_settings(checkpoint, period=0)
    return plugin.decoder_blueprint(checkpoint, layers, settings, model, final_norm=FINAL_NORM)


def common_settings(config: plugin.Metadata) -> dict[str, Any]:
    if kinds := plugin.layer_types(config, ("conv", "full_attention")):
        attends = [kind != "conv" for kind in kinds]
    else:
        listed = set(config.integers("full_attn_idxs", least=0)) if "full_attn_idxs" in config else None
        attends = [listed is None or layer in listed for layer in range(plugin.layer_count(config))]
    return plugin.decoder_settings(config) | {
        "attention.head_count_kv": [config.integer("num_key_value_heads") * each for each in attends],
        "attention.layer_norm_rms_epsilon": config.number("norm_eps", 1e-5),
        "shortconv.l_cache": config.integer("conv_L_cache", 3),
    }


def dense_settings(config: plugin.Metadata) -> dict[str, Any]:
    n_ff = config.integer(config.first_of("block_ff_dim", "intermediate_size"), 12288)
    if config.flag("block_auto_adjust_ff_dim", True):
        n_ff = 2 * n_ff // 3
        if "block_ffn_dim_multiplier" in config:
            n_ff = int(min(config.number("block_ffn_dim_multiplier"), 2**31) * n_ff)
            n_ff += -n_ff % config.integer("block_multiple_of", 256)
    return common_settings(config) | {"feed_forward_length": n_ff}


def expert_settings(config: plugin.Metadata) -> dict[str, Any]:
    sigmoid = {"expert_gating_func": int(plugin.Scoring.SIGMOID)}
    return common_settings(config) | plugin.huggingface_experts(config) | sigmoid


NAMING = (
    plugin.DECODER_NAMES
    | plugin.expert_naming("feed_forward", ("w1", "w3", "w2"))
    | plugin.Naming({"embedding_norm": FINAL_NORM})
    | plugin.Naming.in_blocks(
        {
            "operator_norm": "attn_norm",
            "self_attn.q_layernorm": "attn_q_norm",
            "self_attn.k_layernorm": "attn_k_norm",
            "self_attn.out_proj": "attn_output",
            **{f"conv.{name}": f"shortconv.{name}" for name in ("in_proj", "conv", "out_proj")},
            "ffn_norm": "ffn_norm",
            "feed_forward.w1": "ffn_gate",
            "feed_forward.w3": "ffn_up",
            "feed_forward.w2": "ffn_down",
            "feed_forward.expert_bias": "exp_probs_b.bias",
        },
        transforms={"shortconv.conv": plugin.without_ones},
    )
)
DEFAULTS = {"max_position_embeddings": 128000, "num_key_value_heads": 8, "rope_theta": 1e6}
DENSE = plugin.HuggingFace(
    model_types=("lfm2",),
    multimodal=("lfm2_vl",),
    defaults={**DEFAULTS, "block_ffn_dim_multiplier": 1},
    settings=dense_settings,
    naming=NAMING,
    tied=True,
)
SPARSE = attrs.evolve(
    DENSE,
    model_types=("lfm2_moe",),
    defaults={**DEFAULTS, "num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4},
    settings=expert_settings,
)
LFM2 = plugin.standard_architecture("lfm2", f"{__name__}._lfm", describe, DENSE)
LFM2_MOE = plugin.standard_architecture("lfm2moe", f"{__name__}._lfm", describe, SPARSE)

architectures, read_model = plugin.standard_hooks(LFM2, LFM2_MOE)
