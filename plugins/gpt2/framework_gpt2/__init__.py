"""GPT-2, and Cerebras-GPT, which has its shape."""

from typing import Any

from framework.plugin import (
    Activation,
    Architecture,
    Blueprint,
    Checkpoint,
    Era,
    HuggingFace,
    Metadata,
    Naming,
    Transformer,
    Unversioned,
    refuse_unless,
    standard_hooks,
    unversioned_readings,
)

LAYERS = ("attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down")


def describe(checkpoint: Checkpoint) -> Blueprint:
    settings = {
        "epsilon": checkpoint.settings.number("attention.layer_norm_epsilon"),
        "activation": Activation.of(checkpoint.settings, "gelu_new"),
    }
    return Transformer.of(checkpoint, grouped=False).blueprint(
        LAYERS, settings, biases=True, learned_positions=True
    )


def settings_from_config(config: Metadata) -> dict[str, Any]:
    refuse_unless(
        config,
        {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    )
    width = config.integer("n_embd")
    return {
        "context_length": config.integer("n_positions", 1024),
        "embedding_length": width,
        "block_count": config.integer("n_layer"),
        "feed_forward_length": config.integer("n_inner", 4 * width),
        "attention.head_count": config.integer("n_head"),
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "hidden_activation": config.text("activation_function", "gelu_new"),
    }


HUGGING_FACE_NAMES = Naming(
    {
        "wte": "token_embd",
        "wpe": "position_embd",
        "h.{}.ln_1": "blk.{}.attn_norm",
        "h.{}.attn.c_attn": "blk.{}.attn_qkv",
        "h.{}.attn.c_proj": "blk.{}.attn_output",
        "h.{}.ln_2": "blk.{}.ffn_norm",
        "h.{}.mlp.c_fc": "blk.{}.ffn_up",
        "h.{}.mlp.c_proj": "blk.{}.ffn_down",
        "ln_f": "output_norm",
        "lm_head": "output",
    },
    prefixes=("transformer.",),
    ignored=r"\.attn\.(masked_)?bias$",
    transposed=("attn_qkv", "attn_output", "ffn_up", "ffn_down"),  # transformers' Conv1D
)

OLD_FILES = Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer ftype n_entries",
    naming=HUGGING_FACE_NAMES.as_tensorflow(),
    activation="gelu_new",
    required=(),
    unmarked_eras=(Era.ADJACENT, Era.PLANAR),
    once_transposed=("attn_qkv", "attn_output", "ffn_up"),
)

GPT2 = Architecture(
    name="gpt2",
    extension=f"{__name__}._gpt2",
    describe=describe,
    gguf_names=("gpt2",),
    huggingface=(
        HuggingFace(
            model_types=("gpt2",), settings=settings_from_config, naming=HUGGING_FACE_NAMES, tied=True
        ),
    ),
    old_namings=(OLD_FILES.naming,),
    default_pre="gpt-2",
)

architectures, read_model = standard_hooks(
    GPT2, also=lambda container: unversioned_readings(GPT2, container, OLD_FILES)
)
