"""LLaMA 1 to 3, Mistral, Mixtral, and the many models with their shape."""

import functools
from typing import Any

from framework import plugin
from framework_llama.old_files import OLD_NAMES, old_readings


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    settings = {"window": checkpoint.settings.integer("attention.sliding_window", 0, least=0)}
    if not (experts := plugin.Experts.if_any(checkpoint, normalise=True)):
        return plugin.decoder_blueprint(checkpoint, plugin.DECODER_LAYERS, settings)
    model = plugin.Transformer.of(checkpoint, experts=True)
    shared = model.shapes(["attn_norm", *plugin.ATTENTION_LAYERS, "ffn_norm"])
    return plugin.decoder_blueprint(
        checkpoint, lambda layer: shared | experts.shapes(layer), settings | experts.settings, model
    )


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    kinds = set(config.texts("layer_types")) if "layer_types" in config else {"sliding_attention"}
    if kinds not in ({"full_attention"}, {"sliding_attention"}):
        raise plugin.UnsupportedError("layer_types other than all full or all sliding are not implemented")
    slides = config.text("model_type") != "llama" and "sliding_attention" in kinds
    window = config.get("sliding_window") if slides else None
    return plugin.decoder_settings(config) | {"attention.sliding_window": window}


def mixtral_settings(config: plugin.Metadata) -> dict[str, Any]:
    counts = {"expert_count": "num_local_experts", "expert_used_count": "num_experts_per_tok"}
    return settings_from_config(config) | {key: config.integer(theirs) for key, theirs in counts.items()}


NAMING = plugin.DECODER_NAMES | plugin.ADJACENT_PAIRS
DENSE = plugin.HuggingFace(
    model_types=("llama", "mistral"),
    multimodal=("mistral3",),
    defaults={"sliding_window": 4096},
    settings=settings_from_config,
    naming=NAMING,
)
MIXTRAL = plugin.HuggingFace(
    model_types=("mixtral",),
    defaults={
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
    },
    settings=mixtral_settings,
    # transformers 5 has the second names in memory, and so in adapters.
    naming=NAMING
    | plugin.expert_naming("block_sparse_moe", ("w1", "w3", "w2"))
    | plugin.expert_naming("mlp"),
)
LLAMA = plugin.standard_architecture(
    "llama", f"{__name__}._llama", describe, DENSE, MIXTRAL, old_namings=(OLD_NAMES,)
)

architectures, read_model = plugin.standard_hooks(LLAMA, also=functools.partial(old_readings, LLAMA))
