"""Qwen3-Next, and Qwen 3.5 with its successors: most layers have a gated delta net in place of attention."""

import functools
from typing import Any

import attrs

from framework import plugin
from framework_qwen import decoders, delta_net

RECURRENT, INTERVAL = "attention.recurrent_layers", "full_attention_interval"
NORMS = ("attn_norm", "post_attention_norm")
PREDICTOR_NORMS = {
    "pre_fc_norm_embedding": "nextn.enorm",
    "pre_fc_norm_hidden": "nextn.hnorm",
    "norm": "nextn.shared_head_norm",
}
NAMING = (
    decoders.NAMING
    | delta_net.NAMES
    | plugin.Naming.in_blocks(
        {"post_attention_layernorm": "post_attention_norm", "fc": "nextn.eh_proj", **PREDICTOR_NORMS},
        weight_offsets=dict.fromkeys(
            (*NORMS, *plugin.HEAD_NORMS, "output_norm", *PREDICTOR_NORMS.values()), 1
        ),
    )
)
DEFAULTS = {"max_position_embeddings": 32768, "head_dim": 256}


def recurrent_layers(checkpoint: plugin.Checkpoint) -> list[bool]:
    stated = checkpoint.settings
    n_layer = stated.integer("block_count", most=len(checkpoint.tensors))
    if RECURRENT in stated:
        return stated.flags(RECURRENT, count=n_layer)
    return [(layer + 1) % stated.integer(INTERVAL, 4) > 0 for layer in range(n_layer)]


def attention_layers(model: plugin.Transformer) -> dict[str, plugin.Shape]:
    """Each query head is followed by the gate of its result."""
    usual = model.layer_shapes()
    layers = {name: usual[name] for name in (*plugin.ATTENTION_LAYERS, *plugin.HEAD_NORMS)}
    return layers | {"attn_q": (model.width, model.n_head * (model.key_size + model.value_size))}


def describe(checkpoint: plugin.Checkpoint, is_next: bool, has_experts: bool) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint, experts=has_experts)
    experts = plugin.Experts.of(checkpoint, normalise=True) if has_experts else None
    net, recurrent = delta_net.DeltaNet.of(checkpoint.settings), recurrent_layers(checkpoint)
    gates = {"ssm_ba": 2} if is_next else {"ssm_alpha": 1, "ssm_beta": 1}

    def block(layer: int) -> plugin.Shapes:
        mixer = net.shapes(model.width, gates) if recurrent[layer] else model.shapes(attention_layers(model))
        if experts:
            return model.shapes(NORMS) | mixer | decoders.feed_forward(model, experts, layer)
        return model.shapes((*NORMS, *plugin.FEED_FORWARD_LAYERS)) | mixer

    settings = {"key_size": model.key_size, "value_size": model.value_size, "delta_tiled": not is_next}
    return plugin.decoder_blueprint(
        checkpoint, block, {**settings, **net.settings, **(experts.settings if experts else {})}, model
    )


def with_separate_projections(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """A delta net's `attn_qkv` stays whole, and attention's is cut in three."""
    if checkpoint.is_predictor:
        checkpoint = checkpoint.stating({RECURRENT: False})
    layers = attention_layers(plugin.Transformer.of(checkpoint, experts=True))
    sizes = {name: layers[name][-1] for name in plugin.ATTENTION_LAYERS[:3]}
    separating = plugin.Naming(splits={"attn_qkv": lambda _, count: plugin.split_by_sizes(count, sizes)})
    attending = {str(layer) for layer, flag in enumerate(recurrent_layers(checkpoint)) if not flag}
    blocks: dict[str, dict[str, plugin.Tensor]] = {}
    for name, tensor in checkpoint.tensors.items():
        blocks.setdefault(name.removeprefix("blk.").partition(".")[0], {})[name] = tensor
    tensors: dict[str, plugin.Tensor] = {}
    for layer, block in blocks.items():
        tensors |= (separating if layer in attending else delta_net.FUSED).apply(block, checkpoint.settings)
    return attrs.evolve(checkpoint, tensors=tensors)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"attn_output_gate": True, "dual_chunk_attention_config": None})
    if config.get("output_gate_type") != "swish":
        plugin.refuse_unless(config, {"output_gate_type": "silu"})
    kinds = plugin.layer_types(config, ("linear_attention", "full_attention"))
    return {
        **plugin.decoder_settings(config, share=0.25),
        **delta_net.huggingface_delta_net(config),
        RECURRENT: kinds and [kind == "linear_attention" for kind in kinds],
        INTERVAL: config.integer(INTERVAL, 4),
    }


def next_settings(config: plugin.Metadata) -> dict[str, Any]:
    return settings_from_config(config) | plugin.huggingface_experts(config)


def dense_settings(config: plugin.Metadata) -> dict[str, Any]:
    # The sections matter only for images, but llama.cpp requires them.
    rope = plugin.huggingface_rope_parameters(config)
    sections = rope.integers("mrope_section", least=0) if "mrope_section" in rope else [11, 11, 10]
    return settings_from_config(config) | {"rope.dimension_sections": [*sections, 0, 0, 0, 0][:4]}


def sparse_settings(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(config, {"norm_topk_prob": True})
    return dense_settings(config) | plugin.huggingface_experts(config)


def family(
    name: str, translation: plugin.HuggingFace, is_next: bool, has_experts: bool
) -> plugin.Architecture:
    described = functools.partial(describe, is_next=is_next, has_experts=has_experts)
    return plugin.standard_architecture(
        name,
        f"{__package__}._hybrid",
        described,
        translation,
        fused_qkv=True,
        from_gguf=with_separate_projections,
        predictor=plugin.next_token_layer(described),
        default_pre="qwen2" if is_next else "qwen35",
    )


NEXT = plugin.HuggingFace(
    model_types=("qwen3_next",),
    defaults={**DEFAULTS, "num_experts": 512, "num_experts_per_tok": 10},
    settings=next_settings,
    naming=NAMING,
)
DENSE = plugin.HuggingFace(
    model_types=("qwen3_5_text",),
    multimodal=("qwen3_5",),
    defaults=DEFAULTS,
    settings=dense_settings,
    naming=NAMING | delta_net.TILED,
)
SPARSE = attrs.evolve(
    DENSE,
    model_types=("qwen3_5_moe_text",),
    multimodal=("qwen3_5_moe",),
    defaults={**DEFAULTS, "num_experts": 256, "num_experts_per_tok": 8},
    settings=sparse_settings,
)
HYBRIDS = (
    family("qwen3next", NEXT, is_next=True, has_experts=True),
    family("qwen35", DENSE, is_next=False, has_experts=False),
    family("qwen35moe", SPARSE, is_next=False, has_experts=True),
)
