"""Nemotron-H, which includes Nemotron Nano 2 and Nemotron 3."""

from typing import Any

from framework import plugin
from ggml_framework_nemotron import huggingface


def experts_by_layer(checkpoint: plugin.Checkpoint, n_layer: int) -> dict[int, plugin.Experts]:
    """A pruned model's layers differ in how many experts they have and use, and in the experts' width."""
    stated = checkpoint.settings
    keys = "expert_used_count", "expert_feed_forward_length"
    lists = {key: stated.integers(key, 0, count=n_layer, least=0) for key in keys}
    found = {}
    for layer in range(n_layer):
        if router := checkpoint.tensors.get(f"blk.{layer}.ffn_gate_inp.weight"):
            own = {key: values[layer] for key, values in lists.items()}
            own["expert_count"] = min(stated.integer("expert_count"), router.n_rows)
            found[layer] = plugin.Experts.of(checkpoint.stating(own), plugin.Scoring.SIGMOID)
    return found


def expert_shapes(experts: plugin.Experts, layer: int, width: int, latent: int) -> plugin.Shapes:
    shapes = experts.shapes(layer, gated=False)
    if not latent:
        return shapes
    _, n_ff, count = shapes.required["ffn_up_exps.weight"]
    narrower = {"ffn_up_exps": (latent, n_ff, count), "ffn_down_exps": (n_ff, latent, count)}
    projections = {"ffn_latent_down": (width, latent), "ffn_latent_up": (latent, width)}
    return shapes | plugin.Shapes.of_layers({**narrower, **projections})


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    stated, model = checkpoint.settings, plugin.Transformer.of(checkpoint, experts=True, per_layer=True)
    mamba, experts = plugin.Mamba2.of(checkpoint), experts_by_layer(checkpoint, model.n_layer)
    latent = stated.integer("moe_latent_size", 0, least=0)
    plugin.refuse_unless(stated, {"attention.scale": 0})

    def layers(layer: int) -> plugin.Shapes:
        block = model.block(layer)
        if not block.n_ff:
            mixer = block.shapes(plugin.ATTENTION_LAYERS) if block.n_head_kv else mamba.shapes
        elif layer in experts:
            mixer = expert_shapes(experts[layer], layer, model.width, latent)
        else:
            mixer = block.shapes(["ffn_up", "ffn_down"])
        return block.shapes(["attn_norm"]) | mixer

    epsilon = stated.first_of("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon")
    settings: dict[str, Any] = {
        "epsilon": stated.number(epsilon),
        "activation": plugin.Activation.of(stated, "relu2"),
        **mamba.settings,
    }
    if experts:
        used = [experts[layer].used if layer in experts else 0 for layer in range(model.n_layer)]
        settings |= {**experts[min(experts)].settings, "experts_used_by_layer": used}
    return model.blueprint(layers, settings)


EXTENSION = f"{__name__}._nemotron"
NEMOTRON_H = plugin.standard_architecture("nemotron_h", EXTENSION, describe, huggingface.DENSE)
NEMOTRON_H_MOE = plugin.standard_architecture("nemotron_h_moe", EXTENSION, describe, huggingface.SPARSE)

architectures, read_model = plugin.standard_hooks(NEMOTRON_H, NEMOTRON_H_MOE)
