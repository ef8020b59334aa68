"""GPT-J 6B, and its tunes: Pygmalion, GPT-JT, GPT4All-J and Dolly 1."""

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
    rope_settings,
    standard_hooks,
    unversioned_readings,
)

LAYERS = ("attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")


def describe(checkpoint: Checkpoint) -> Blueprint:
    model, stated = Transformer.of(checkpoint, grouped=False), checkpoint.settings
    settings = {
        "epsilon": stated.number("attention.layer_norm_epsilon"),
        "activation": Activation.of(stated, "gelu_new"),
        **rope_settings(checkpoint, model.key_size),
    }
    return model.blueprint(LAYERS, settings, biases=("attn_norm", "ffn_up", "ffn_down", "output_norm"))


def settings_from_config(config: Metadata) -> dict[str, Any]:
    width, n_head = config.integer("n_embd"), config.integer("n_head")
    return {
        "context_length": config.integer("n_positions", 2048),
        "embedding_length": width,
        "block_count": config.integer("n_layer"),
        "feed_forward_length": config.integer("n_inner", 4 * width),
        "attention.head_count": n_head,
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "hidden_activation": config.text("activation_function", "gelu_new"),
        # null means the whole head, and an absent key the default.
        "rope.dimension_count": config.values.get("rotary_dim", 64),
    }


# The old files kept the checkpoint's names.
NAMES = Naming(
    {
        "wte": "token_embd",
        "h.{}.ln_1": "blk.{}.attn_norm",
        "h.{}.attn.q_proj": "blk.{}.attn_q",
        "h.{}.attn.k_proj": "blk.{}.attn_k",
        "h.{}.attn.v_proj": "blk.{}.attn_v",
        "h.{}.attn.out_proj": "blk.{}.attn_output",
        "h.{}.mlp.fc_in": "blk.{}.ffn_up",
        "h.{}.mlp.fc_out": "blk.{}.ffn_down",
        "ln_f": "output_norm",
        "lm_head": "output",
    },
    prefixes=("transformer.",),
    ignored=r"\.attn\.((masked_)?bias|embed_positions)$",
)

OLD_FILES = Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer n_rot ftype n_entries",
    naming=NAMES,
    activation="gelu_new",
    required=("output.weight", "output.bias"),
    unmarked_eras=(Era.ADJACENT, Era.PLANAR),
    once_transposed=("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up"),
    stop_tokens=(b"### End",),
)

GPTJ = Architecture(
    name="gptj",
    extension=f"{__name__}._gptj",
    describe=describe,
    gguf_names=("gptj",),
    huggingface=(HuggingFace(model_types=("gptj",), settings=settings_from_config, naming=NAMES),),
    old_namings=(OLD_FILES.naming,),
    default_pre="gpt-2",
)

architectures, read_model = standard_hooks(
    GPTJ, also=lambda container: unversioned_readings(GPTJ, container, OLD_FILES)
)
