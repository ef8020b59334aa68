"""Gemma 2 and 3, and EmbeddingGemma."""

from typing import Any

import attrs

from framework import plugin

NORMS = ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
LAYERS = (*NORMS, *plugin.ATTENTION_LAYERS, *plugin.FEED_FORWARD_LAYERS)
NAMING = plugin.DECODER_NAMES | plugin.Naming.in_blocks(
    {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    },
    weight_offsets=dict.fromkeys((*NORMS, *plugin.HEAD_NORMS, "output_norm"), 1),
)
# The published configs of the multimodal models state only what differs from these.
DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 4096,
}
ATTENTION_CAP, FINAL_CAP = "attn_logit_softcapping", "final_logit_softcapping"  # in GGUF and in configs
WINDOW_BASE = 10000  # Gemma 3's


def common_settings(stated: plugin.Metadata, model: plugin.Transformer, layers_of_27b: int) -> dict[str, Any]:
    # llama.cpp's files do not state the scale, in which the 27B models differ from the rest.
    size = model.width / model.n_head if model.n_layer == layers_of_27b else model.key_size
    return {
        "activation": plugin.Activation.of(stated, "gelu_pytorch_tanh"),
        "attention_scale": stated.number("attention.scale", size**-0.5),
    }


def describe_gemma2(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint), checkpoint.settings
    plugin.refuse_unless(stated, {"rope.freq_base_swa": stated.number("rope.freq_base", 10000)})
    settings = {
        # The first files had none of these keys.
        "attention_cap": stated.number(ATTENTION_CAP, 50),
        "final_cap": stated.number(FINAL_CAP, 30),
        **plugin.window_settings(checkpoint, period=2, size=4096),
        **common_settings(stated, model, layers_of_27b=46),
    }
    return plugin.decoder_blueprint(checkpoint, LAYERS, settings, model)


def describe_gemma3(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint), checkpoint.settings
    settings = {
        "attention_cap": 0,
        "final_cap": stated.number(FINAL_CAP, 0),
        **plugin.window_settings(checkpoint, period=6),
        **plugin.window_rope_settings(checkpoint, model.key_size, WINDOW_BASE),
        **common_settings(stated, model, layers_of_27b=62),
        **({"is_encoder": 1} if checkpoint.is_encoder else {}),
    }
    return plugin.decoder_blueprint(checkpoint, (*LAYERS, *plugin.HEAD_NORMS), settings, model)


def embedding_from_gguf(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    if "dense_2.weight" not in checkpoint.tensors and "embedding.normalize" not in checkpoint.settings:
        grounds = (
            "the file has no dense layers, which llama.cpp's converter writes only with "
            "--sentence-transformers-dense-modules; without them its vectors are not the published model's"
        )
        checkpoint = checkpoint.assuming("embedding.layers", [], grounds)
    return checkpoint


def is_bidirectional(config: plugin.Metadata) -> bool:
    return config.get("use_bidirectional_attention") is True


def common_keys(config: plugin.Metadata) -> dict[str, Any]:
    return plugin.decoder_dimensions(config) | {
        "hidden_activation": config.text("hidden_activation", "gelu_pytorch_tanh"),
        "attention.scale": config.number("query_pre_attn_scalar", 256, least=1e-30) ** -0.5,
        FINAL_CAP: config.number(FINAL_CAP, 0),
    }


def gemma2_keys(config: plugin.Metadata) -> dict[str, Any]:
    return {
        ATTENTION_CAP: config.number(ATTENTION_CAP, 0),
        **common_keys(config),
        **plugin.huggingface_windows(config, 2),
        **plugin.huggingface_rope(config, plugin.head_size(config)),
    }


def gemma3_keys(config: plugin.Metadata) -> dict[str, Any]:
    return {
        **common_keys(config),
        **plugin.huggingface_windows(config, config.integer("sliding_window_pattern", 6)),
        **plugin.huggingface_rope(config, plugin.head_size(config), full_layers=True),
        **plugin.huggingface_window_rope(config, plugin.head_size(config), WINDOW_BASE),
    }


CHECKPOINTS_2 = plugin.HuggingFace(
    model_types=("gemma2",),
    defaults={**DEFAULTS, "max_position_embeddings": 8192, ATTENTION_CAP: 50, FINAL_CAP: 30},
    settings=gemma2_keys,
    naming=NAMING,
    tied=True,
)
CHECKPOINTS_3 = plugin.HuggingFace(
    model_types=("gemma3_text",),
    multimodal=("gemma3",),
    defaults={**DEFAULTS, "max_position_embeddings": 131072, "rope_theta": 1e6},
    settings=gemma3_keys,
    naming=NAMING,
    tied=True,
    applies=lambda config: not is_bidirectional(config),
)
EXTENSION = f"{__name__}._gemma"
GEMMA2 = plugin.standard_architecture("gemma2", EXTENSION, describe_gemma2, CHECKPOINTS_2)
GEMMA3 = plugin.standard_architecture("gemma3", EXTENSION, describe_gemma3, CHECKPOINTS_3)
EMBEDDING_GEMMA = plugin.standard_architecture(
    "gemma-embedding",
    EXTENSION,
    describe_gemma3,
    attrs.evolve(CHECKPOINTS_3, applies=is_bidirectional),
    from_gguf=embedding_from_gguf,
    is_encoder=True,
)

architectures, read_model = plugin.standard_hooks(GEMMA2, GEMMA3, EMBEDDING_GEMMA)
