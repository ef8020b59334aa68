"""Qwen 2 (with 1.5 and 2.5) and Qwen 3, in which every layer has attention."""

from collections.abc import Callable
from typing import Any

from framework import plugin

NAMING = plugin.DECODER_NAMES | plugin.expert_naming("mlp") | plugin.Naming({"score": "cls.output"})
# A vision model has several axes of positions, but on text they agree, and it is one of these.
VISION_GGUFS = {"qwen2": ("qwen2vl",), "qwen3": ("qwen3vl",), "qwen3moe": ("qwen3vlmoe",)}
VISION_CHECKPOINTS = {"qwen3": ("qwen3_vl",)}
RERANKER = plugin.Judge(
    names=r"qwen3[-_ ]?reranker",
    template=(
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
        'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
        "<|im_start|>user\n<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    ),
    instruction="Given a web search query, retrieve relevant passages that answer the query",
)


def dense(norms: tuple[str, ...]) -> Callable[[plugin.Checkpoint], plugin.Blueprint]:
    layers = (*plugin.DECODER_LAYERS, *norms)
    return lambda model: plugin.decoder_blueprint(model, layers, plugin.window_settings(model))


def describe_qwen2_moe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    return with_experts(checkpoint, plugin.Experts.of(checkpoint), ())


def describe_qwen3_moe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    # It has no shared expert, but configs that began as Qwen 2's state a width for one.
    routed = checkpoint.stating({"expert_shared_feed_forward_length": 0})
    return with_experts(checkpoint, plugin.Experts.of(routed, normalise=True), plugin.HEAD_NORMS)


def with_experts(
    checkpoint: plugin.Checkpoint, experts: plugin.Experts, norms: tuple[str, ...]
) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint, experts=True)
    shared = model.shapes(["attn_norm", *plugin.ATTENTION_LAYERS, *norms, "ffn_norm"])
    settings: dict[str, Any] = {**experts.settings, **plugin.window_settings(checkpoint)}
    return plugin.decoder_blueprint(
        checkpoint, lambda layer: shared | feed_forward(model, experts, layer), settings, model
    )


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
    classifier = plugin.huggingface_classifier(config, pooling="last")
    return (
        plugin.decoder_settings(config)
        | plugin.huggingface_windows(config, has_window)
        | experts
        | classifier
    )


def family(
    model_type: str, describe: Callable[[plugin.Checkpoint], plugin.Blueprint], **defaults: int
) -> plugin.Architecture:
    name = model_type.replace("_", "")
    multimodal = VISION_CHECKPOINTS.get(name, ())
    translation = plugin.HuggingFace(
        model_types=(model_type, *(f"{each}_text" for each in multimodal)),
        multimodal=multimodal,
        defaults={"max_position_embeddings": 32768, "sliding_window": 4096, **defaults},
        settings=settings_from_config,
        naming=NAMING,
    )
    return plugin.standard_architecture(
        name,
        f"{__package__}._qwen",
        describe,
        translation,
        gguf_names=(name, *VISION_GGUFS.get(name, ())),
        default_pre="qwen2",
        judge=RERANKER if name == "qwen3" else None,
    )


DECODERS = (
    family("qwen2", dense(())),
    family("qwen3", dense(plugin.HEAD_NORMS), head_dim=128),
    family("qwen2_moe", describe_qwen2_moe, num_experts=60, num_experts_per_tok=4),
    family("qwen3_moe", describe_qwen3_moe, num_experts=128, num_experts_per_tok=8, norm_topk_prob=False),
)
