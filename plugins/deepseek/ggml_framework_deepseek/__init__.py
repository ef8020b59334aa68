"""DeepSeek V2, V3 and R1, and the models built like them, such as GLM-4.7-Flash."""

from framework import plugin
from ggml_framework_deepseek.huggingface import TRANSLATIONS
from ggml_framework_deepseek.latent import Latent, compressed


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint, experts=True), checkpoint.settings
    plugin.refuse_unless(stated, {"hidden_activation": "silu", "attention.sliding_window": 0})
    latent = Latent.of(stated)
    # The first files state no scoring. Only routers with sigmoids have a bias for choosing.
    is_sigmoid = any(name.endswith("exp_probs_b.bias") for name in checkpoint.tensors)
    scoring = plugin.Scoring.SIGMOID if is_sigmoid else plugin.Scoring.SOFTMAX
    experts = plugin.Experts.if_any(checkpoint, scoring)
    attention = model.shapes(("attn_norm", "ffn_norm")) | model.shapes(latent.layers(model.width))
    dense = model.shapes(plugin.FEED_FORWARD_LAYERS)
    temperature = stated.number("attention.temperature_scale", 0)  # Mistral Large 3 has one
    settings = {
        "epsilon": stated.number("attention.layer_norm_rms_epsilon"),
        "n_latent": latent.size,
        "n_plain": latent.n_plain,
        "n_rope": latent.n_rope,
        "attention_scale": plugin.yarn_score_scale(checkpoint) * (latent.n_plain + latent.n_rope) ** -0.5,
        "temperature": temperature,
        "temperature_period": stated.integer("attention.temperature_length") if temperature else 0,
        **plugin.rope_settings(checkpoint, latent.n_rope, scales_scores=True),
        **(experts.settings if experts else {}),
    }
    return model.blueprint(lambda i: attention | (experts.or_dense(model, i) if experts else dense), settings)


DEEPSEEK2 = plugin.standard_architecture(
    "deepseek2",
    f"{__name__}._deepseek",
    describe,
    *TRANSLATIONS,
    from_gguf=compressed,
    predictor=plugin.next_token_layer(describe),
)

architectures, read_model = plugin.standard_hooks(DEEPSEEK2)
