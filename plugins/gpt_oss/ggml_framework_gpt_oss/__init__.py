"""OpenAI's gpt-oss."""

from typing import Any

from framework import plugin

LAYERS = ("attn_norm", *plugin.ATTENTION_LAYERS, "post_attention_norm")
NAMING = plugin.DECODER_NAMES | plugin.Naming.in_blocks(
    {
        "self_attn.sinks": "attn_sinks.weight",
        "post_attention_layernorm": "post_attention_norm",
        "mlp.router": "ffn_gate_inp",
        **{f"mlp.experts.{name}_proj": f"ffn_{name}_exps.weight" for name in ("gate_up", "down")},
        **{f"mlp.experts.{name}_proj_bias": f"ffn_{name}_exps.bias" for name in ("gate_up", "down")},
    },
    transposed=("ffn_gate_up_exps", "ffn_down_exps"),
    splits={"ffn_gate_up_exps": plugin.split_evenly("ffn_gate_exps", "ffn_up_exps", interleaved=True)},
)
SWIGLU = {"swiglu_limit": 7.0, "swiglu_alpha": 1.702}  # in configs; llama.cpp's files state neither
TRUNCATE = "rope.scaling.yarn_truncate"
PUBLISHED_ROPE = {
    "rope.freq_base": 150000,
    "rope.scaling.factor": 32,
    "rope.scaling.original_context_length": 4096,
}
DEFAULTS = {
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "rms_norm_eps": 1e-5,
    "num_experts_per_tok": 4,
    "rope_theta": 150000,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 32,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    **SWIGLU,
}


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint, experts=True), checkpoint.settings
    plugin.refuse_unless(stated, {"rope.freq_base_swa": stated.number("rope.freq_base", 10000)})
    experts = plugin.Experts.of(checkpoint, plugin.Scoring.SOFTMAX_OF_CHOSEN)
    attention = model.shapes(LAYERS) | plugin.Shapes({"attn_sinks.weight": (model.n_head,)})
    settings: dict[str, Any] = {
        **experts.settings,
        **{key: stated.number(key, usual, least=1e-30) for key, usual in SWIGLU.items()},
        **plugin.window_settings(checkpoint, period=2, size=128),
    }
    return plugin.decoder_blueprint(checkpoint, lambda i: attention | experts.shapes(i), settings, model)


def from_gguf(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    stated = checkpoint.settings
    if TRUNCATE not in stated and all(stated.get(key) == value for key, value in PUBLISHED_ROPE.items()):
        return checkpoint.assuming(TRUNCATE, False, "the published models' rope, which early files cut short")
    return checkpoint


def settings(config: plugin.Metadata) -> dict[str, Any]:
    keys = plugin.decoder_settings(config) | plugin.huggingface_windows(config, 2)
    return {
        **keys,
        **plugin.huggingface_experts(config),
        **{key: config.number(key) for key in SWIGLU},
        "expert_feed_forward_length": config.integer("intermediate_size"),
        TRUNCATE: keys[TRUNCATE] is None if TRUNCATE in keys else None,
    }


CHECKPOINTS = plugin.HuggingFace(
    model_types=("gpt_oss",), defaults=DEFAULTS, settings=settings, naming=NAMING
)
GPT_OSS = plugin.standard_architecture(
    "gpt-oss", f"{__name__}._gpt_oss", describe, CHECKPOINTS, from_gguf=from_gguf
)

architectures, read_model = plugin.standard_hooks(GPT_OSS)
