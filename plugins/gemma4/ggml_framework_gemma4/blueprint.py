"""The tensors and settings of Gemma 4's layers."""

from framework import plugin

NORMS = ("attn_norm", "attn_q_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
LAYERS = (*NORMS, "attn_q", "attn_output", *plugin.FEED_FORWARD_LAYERS)
EXPERT_NORMS = ("post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2")


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint, experts=True, per_layer=True), checkpoint.settings
    width, window = model.width, stated.integer("attention.sliding_window")
    slides = stated.flags("attention.sliding_window_pattern", count=model.n_layer)
    n_with_cache = model.n_layer - stated.integer(
        "attention.shared_kv_layers", 0, least=0, most=model.n_layer
    )
    if set(slides[:n_with_cache]) != set(slides) and not checkpoint.is_predictor:
        raise plugin.VersionMismatchError("a layer shares a cache, but no earlier layer of its kind has one")
    per_layer = stated.integer("embedding_length_per_layer_input", 0, least=0)
    experts = plugin.Experts.if_any(checkpoint, normalise=True)

    def layers(i: int) -> plugin.Shapes:
        block = model.block(i)
        keys, values = block.shapes(("attn_k", "attn_k_norm")), block.shapes(("attn_v",))
        # The first releases also gave keys and values to the layers that share a cache, and never used them.
        shapes = (
            block.shapes(LAYERS) | (keys if i < n_with_cache else keys.if_present()) | values.if_present()
        )
        shapes |= plugin.Shapes(optional={"layer_output_scale.weight": (1,)})
        if per_layer:
            shapes |= block.shapes(
                {"inp_gate": (width, per_layer), "proj": (per_layer, width), "post_norm": (width,)}
            )
        if experts:
            shapes |= experts.shapes(i) | block.shapes(dict.fromkeys(EXPERT_NORMS, (width,)))
            shapes |= plugin.Shapes(
                {"ffn_gate_inp.scale": (width,)}, {"ffn_down_exps.scale": (experts.count,)}
            )
        return shapes

    required = {"rope_freqs.weight": checkpoint.shape("rope_freqs.weight")}
    if per_layer:
        required |= {
            "per_layer_token_embd.weight": (per_layer * model.n_layer, model.n_vocab),
            "per_layer_model_proj.weight": (width, per_layer * model.n_layer),
            "per_layer_proj_norm.weight": (per_layer,),
        }
    settings = {
        "epsilon": stated.number("attention.layer_norm_rms_epsilon"),
        "activation": plugin.Activation.of(stated, "gelu_pytorch_tanh"),
        "final_cap": stated.number("final_logit_softcapping", 0),
        "n_layer_with_cache": n_with_cache,
        "per_layer_width": per_layer,
        "windows": [window * each for each in slides],
        **plugin.rope_settings(checkpoint, stated.integer("attention.key_length")),
        **plugin.window_rope_settings(checkpoint, stated.integer("attention.key_length_swa"), 10000),
        **(experts.settings if experts else {}),
    }
    return model.blueprint(layers, settings, required=required)
