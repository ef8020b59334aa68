"""GPT-J 6B, and its tunes: Pygmalion, GPT-JT, GPT4All-J and Dolly 1."""

from typing import Any

from framework import plugin

LAYERS = ("attn_norm", *plugin.ATTENTION_LAYERS, "ffn_up", "ffn_down")


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint, grouped=False)
    settings = plugin.classic_settings(checkpoint, "gelu_new") | plugin.rope_settings(
        checkpoint, model.key_size
    )
    return model.blueprint(LAYERS, settings, biases=("attn_norm", "ffn_up", "ffn_down", "output_norm"))


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    n_rot = config.values.get("rotary_dim", 64)  # null means the whole head
    return plugin.huggingface_classic(config, "gelu_new", 2048) | {"rope.dimension_count": n_rot}


# The old files kept the checkpoint's names.
NAMES = plugin.Naming(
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
CHECKPOINTS = plugin.HuggingFace(model_types=("gptj",), settings=settings_from_config, naming=NAMES)
OLD_FILES = plugin.Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer n_rot ftype n_entries",
    naming=NAMES,
    activation="gelu_new",
    required=("output.weight", "output.bias"),
    unmarked_eras=(plugin.Era.ADJACENT, plugin.Era.PLANAR),
    once_transposed=("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up"),
    stop_tokens=(b"### End",),
)
GPTJ = plugin.standard_architecture(
    "gptj", f"{__name__}._gptj", describe, CHECKPOINTS, unversioned=(OLD_FILES,), default_pre="gpt-2"
)

architectures, read_model = plugin.standard_hooks(GPTJ)
