"""Qwen 2 (with 1.5 and 2.5) and Qwen 3, in which every layer has attention."""

from collections.abc import Callable
from typing import Any

from framework import plugin

HEAD_NORMS = ("attn_q_norm", "attn_k_norm")
NAMING = plugin.DECODER_NAMES | plugin.expert_naming("mlp")


def dense(norms: tuple[str, ...]) -> Callable[[plugin.Checkpoint], plugin.Blueprint]:
    layers = (*plugin.DECODER_LAYERS, *norms)
    return lambda model: plugin.decoder_blueprint(model, layers, plugin.window_settings(model))


def sparse(norms: tuple[str, ...], normalise: bool) -> Callable[[plugin.Checkpoint], plugin.Blueprint]:
    def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
        model = plugin.Transformer.of(checkpoint, experts=True)
        experts = plugin.Experts.of(checkpoint, normalise=normalise)
        shared = model.shapes(["attn_norm", *plugin.ATTENTION_LAYERS, *norms, "ffn_norm"])
        settings: dict[str, Any] = {**experts.settings, **plugin.window_settings(checkpoint)}
        return plugin.decoder_blueprint(
            checkpoint, lambda layer: shared | feed_forward(model, experts, layer), settings, model
        )

    return describe


def feed_forward(model: plugin.Transformer, experts: plugin.Experts, layer: int) -> plugin.Shapes:
    """A shared expert always has its gate."""
    shapes = experts.or_dense(model, layer)
    is_shared = "ffn_up_shexp.weight" in shapes.required
    return shapes | plugin.Shapes({"ffn_gate_inp_shexp.weight": (model.width,)} if is_shared else {})


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"dual_chunk_attention_config": None})
    # Most configs state a window that no layer uses, so its size alone does not turn it on.
    slides = config.flag("use_sliding_window", False)
    bound = config.integer("max_window_layers", 28, least=0) if slides else 0

    def has_window(layer: int) -> bool:
        by_type = {"qwen2_moe": layer < bound and layer % 2 == 0, "qwen3_moe": True}
        return slides and by_type.get(config.text("model_type"), layer >= bound)

    experts = plugin.huggingface_experts(config) if config.text("model_type").endswith("_moe") else {}
    return plugin.decoder_settings(config) | plugin.huggingface_windows(config, has_window) | experts


def family(
    model_type: str, describe: Callable[[plugin.Checkpoint], plugin.Blueprint], **defaults: int
) -> plugin.Architecture:
    name = model_type.replace("_", "")
    translation = plugin.HuggingFace(
        model_types=(model_type,),
        defaults={"max_position_embeddings": 32768, "sliding_window": 4096, **defaults},
        settings=settings_from_config,
        naming=NAMING,
    )
    return plugin.Architecture(
        name=name,
        extension=f"{__package__}._qwen",
        describe=describe,
        gguf_names=(name,),
        from_gguf=plugin.with_separate_qkv,
        huggingface=(translation,),
        default_pre="qwen2",
    )


DECODERS = (
    family("qwen2", dense(())),
    family("qwen3", dense(HEAD_NORMS), head_dim=128),
    family("qwen2_moe", sparse((), normalise=False), num_experts=60, num_experts_per_tok=4),
    family(
        "qwen3_moe",
        sparse(HEAD_NORMS, normalise=True),
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=False,
    ),
)
