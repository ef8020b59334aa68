"""ModernBERT."""

from typing import Any

from framework import plugin

PATTERN, WINDOW_BASE = "attention.sliding_window_pattern", 10000
NAMING = plugin.Naming(
    {
        "embeddings.tok_embeddings": "token_embd",
        "embeddings.norm": "token_embd_norm",
        "final_norm": "output_norm",
        "head.dense": "cls",
        "head.norm": "cls.norm",
        "classifier": "cls.output",
    },
    prefixes=("model.",),
    ignored=r"^decoder\.|\.inv_freq$",
) | plugin.Naming.in_blocks(
    {
        "attn_norm": "attn_norm",
        "attn.Wqkv": "attn_qkv",
        "attn.Wo": "attn_output",
        "mlp_norm": "ffn_norm",
        "mlp.Wi": "ffn_up",
        "mlp.Wo": "ffn_down",
    }
)


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint, grouped=False), checkpoint.settings
    if not isinstance(stated.get(PATTERN), list):
        # Unlike other families', a period starts with its full layer.
        period = stated.integer(PATTERN, 3)
        checkpoint = checkpoint.stating({PATTERN: [layer % period > 0 for layer in range(model.n_layer)]})
    first = model.shapes(["attn_qkv", "attn_output", "ffn_norm", "ffn_down"])
    first |= model.shapes({"ffn_up": (model.width, 2 * model.n_ff)})
    settings: dict[str, Any] = {
        "epsilon": stated.number("attention.layer_norm_epsilon", 1e-5),
        "activation": plugin.Activation.of(stated, "gelu"),
        **plugin.window_settings(checkpoint),
        **plugin.rope_settings(checkpoint, model.key_size),
        **plugin.window_rope_settings(checkpoint, model.key_size, WINDOW_BASE),
    }
    norm = model.shapes({"token_embd_norm": (model.width,)})
    return model.blueprint(
        lambda layer: first | model.shapes(["attn_norm"] if layer else []),
        settings,
        required=norm.required,
        optional=norm.optional,
    )


def from_gguf(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    if "cls.output.weight" in checkpoint.tensors:
        for key, value in ("classifier.activation", "gelu"), ("classifier.pooling_type", plugin.Pooling.MEAN):
            if key not in checkpoint.settings:
                checkpoint = checkpoint.assuming(
                    key, value, "the file does not say, and most rerankers have it"
                )
    return checkpoint


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    n_head, width = config.integer("num_attention_heads", 12), config.integer("hidden_size", 768)
    period = config.integer("global_attn_every_n_layers", 3)
    usual_names = {
        "sliding_window": config.integer("local_attention", 128, least=2),
        "rope_theta": config.number("global_rope_theta", 160000),
        "rope_local_base_freq": config.number("local_rope_theta", config.number("global_rope_theta", 160000)),
    }
    config = plugin.Metadata({**config.values, **usual_names})
    if config.get("rope_scaling") and "rope_parameters" not in config:
        raise plugin.UnsupportedError("rope_scaling is not implemented for windowed layers")
    return {
        "context_length": config.integer("max_position_embeddings", 8192),
        "embedding_length": width,
        "block_count": plugin.layer_count(config),
        "feed_forward_length": config.integer("intermediate_size", 1152),
        "attention.head_count": n_head,
        "attention.layer_norm_epsilon": config.number("norm_eps", 1e-5),
        "hidden_activation": config.text("hidden_activation", "gelu"),
        **plugin.huggingface_windows(config, lambda layer: layer % period > 0),
        **plugin.huggingface_rope(config, width // n_head, full_layers=True),
        **plugin.huggingface_window_rope(config, width // n_head, WINDOW_BASE),
        **plugin.huggingface_classifier(
            config, config.text("classifier_activation", "gelu"), config.text("classifier_pooling", "cls")
        ),
    }


CHECKPOINTS = plugin.HuggingFace(
    model_types=("modernbert",),
    defaults={"num_hidden_layers": 22, "local_rope_theta": WINDOW_BASE},
    settings=settings_from_config,
    naming=NAMING,
)
MODERN_BERT = plugin.standard_architecture(
    "modern-bert",
    f"{__name__}._modern_bert",
    describe,
    CHECKPOINTS,
    fused_qkv=True,
    from_gguf=from_gguf,
    default_pre="modern-bert",
    is_encoder=True,
)

architectures, read_model = plugin.standard_hooks(MODERN_BERT)
