"""GPT-2, and Cerebras-GPT, which has its shape."""

from typing import Any

from framework import plugin


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    settings = plugin.classic_settings(checkpoint, "gelu_new")
    model = plugin.Transformer.of(checkpoint, grouped=False)
    return model.blueprint(plugin.CLASSIC_LAYERS, settings, biases=True, learned_positions=True)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    plugin.refuse_unless(
        config,
        {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    )
    return plugin.huggingface_classic(config, "gelu_new")


CONV1D = plugin.Naming(transposed=("attn_qkv", "attn_output", "ffn_up", "ffn_down"))
CHECKPOINTS = plugin.HuggingFace(
    model_types=("gpt2",), settings=settings_from_config, naming=plugin.CLASSIC_NAMES | CONV1D, tied=True
)
OLD_FILES = plugin.Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer ftype n_entries",
    naming=plugin.CLASSIC_NAMES.as_tensorflow(),
    activation="gelu_new",
    required=(),
    unmarked_eras=(plugin.Era.ADJACENT, plugin.Era.PLANAR),
    once_transposed=("attn_qkv", "attn_output", "ffn_up"),
)
GPT2 = plugin.standard_architecture(
    "gpt2",
    f"{__name__}._gpt2",
    describe,
    CHECKPOINTS,
    fused_qkv=True,
    unversioned=(OLD_FILES,),
    default_pre="gpt-2",
)

architectures, read_model = plugin.standard_hooks(GPT2)
