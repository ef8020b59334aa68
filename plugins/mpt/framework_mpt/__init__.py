"""MosaicML's MPT, with its variants: clipping, biases, normalised queries and keys, learned positions."""

from collections.abc import Sequence
from typing import Any

from framework import plugin


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint), checkpoint.settings
    learned_positions = "position_embd.weight" in checkpoint.tensors
    shapes = model.layer_shapes()
    layers = {name: shapes[name] for name in plugin.CLASSIC_LAYERS}
    if "blk.0.attn_q_norm.weight" in checkpoint.tensors:  # over all heads at once
        layers |= {"attn_q_norm": shapes["attn_q"][1:], "attn_k_norm": shapes["attn_k"][1:]}
    settings = {
        **plugin.classic_settings(checkpoint, "gelu"),
        "alibi_bias": stated.number("attention.max_alibi_bias", 0 if learned_positions else 8),
        "clip": stated.number("attention.clamp_kqv", 0),
        "scale": stated.number("attention.scale", 0),
    }
    return model.blueprint(layers, settings, learned_positions=learned_positions)


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    attention, feed_forward = config.nested("attn_config"), config.nested("ffn_config")
    plugin.refuse_unless(
        config, {"logit_scale": None, "final_logit_softcapping": None, "block_overrides": None}
    )
    plugin.refuse_unless(
        attention,
        {
            "prefix_lm": False,
            "qk_gn": False,
            "rope": False,
            "sliding_window_size": -1,
            "attn_logit_softcapping": None,
        },
    )
    plugin.refuse_unless(feed_forward, {"ffn_type": "mptmlp", "ffn_act_fn": None})
    if not (norm := config.text("norm_type", "layernorm")).endswith("layernorm"):
        raise plugin.UnsupportedError(f"norm_type = {norm!r} is not implemented")
    width, n_head = config.integer("d_model"), config.integer("n_heads")
    n_head_kv = {"multiquery_attention": 1, "grouped_query_attention": attention.integer("kv_n_heads", 1)}
    n_ff = min(width * config.number("expansion_ratio", 4), 2**31)
    return {
        "context_length": config.integer("max_seq_len", 2048),
        "embedding_length": width,
        "block_count": config.integer("n_layers"),
        "feed_forward_length": feed_forward.integer("ffn_hidden_size", int(n_ff)),
        "attention.head_count": n_head,
        "attention.head_count_kv": n_head_kv.get(attention.text("attn_type", ""), n_head),
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", config.number("norm_eps", 1e-5)),
        "attention.max_alibi_bias": attention.number("alibi_bias_max", 8) * attention.flag("alibi", True),
        "attention.clamp_kqv": attention.number("clip_qkv", 0) or None,
        "attention.scale": attention.number("softmax_scale", 0) or None,
    }


# The old files kept the checkpoint's names.
NAMES = plugin.Naming(
    {
        "wte": "token_embd",
        "wpe": "position_embd",
        "blocks.{}.norm_1": "blk.{}.attn_norm",
        "blocks.{}.attn.Wqkv": "blk.{}.attn_qkv",
        "blocks.{}.attn.q_ln": "blk.{}.attn_q_norm",
        "blocks.{}.attn.k_ln": "blk.{}.attn_k_norm",
        "blocks.{}.attn.out_proj": "blk.{}.attn_output",
        "blocks.{}.norm_2": "blk.{}.ffn_norm",
        "blocks.{}.ffn.up_proj": "blk.{}.ffn_up",
        "blocks.{}.ffn.down_proj": "blk.{}.ffn_down",
        "norm_f": "output_norm",
        "lm_head": "output",
    },
    prefixes=("transformer.",),
)


def undo_double_encoding(entries: Sequence[bytes]) -> Sequence[bytes]:
    """From 21 May 2023 the converter wrote each byte as a character. Before, it wrote decoded text."""
    if any("\ufffd".encode() in entry for entry in entries):
        return entries

    def undo(entry: bytes) -> bytes:
        try:
            return entry.decode().encode("latin-1")
        except UnicodeError:
            return entry

    return [undo(entry) for entry in entries]


def finish(checkpoint: plugin.Checkpoint, file: plugin.OldFile) -> plugin.Checkpoint:
    clip = {"attention.clamp_kqv": file.header["clip_qkv"]} if file.header["clip_qkv"] else {}
    return checkpoint.stating({"attention.max_alibi_bias": file.header["alibi_bias_max"], **clip})


CHECKPOINTS = plugin.HuggingFace(model_types=("mpt",), settings=settings_from_config, naming=NAMES, tied=True)
OLD_FILES = plugin.Unversioned(
    header="n_embd n_ctx n_head n_layer n_vocab alibi_bias_max clip_qkv ftype",
    float_fields=("alibi_bias_max", "clip_qkv"),
    naming=NAMES,
    activation="gelu",
    required=(),
    # The quantiser is younger than version 0, but left the version out for three days.
    unmarked_eras=(plugin.Era.SPLIT, plugin.Era.CURRENT),
    repair=undo_double_encoding,
    finish=finish,
)
MPT = plugin.standard_architecture(
    "mpt",
    f"{__name__}._mpt",
    describe,
    CHECKPOINTS,
    fused_qkv=True,
    unversioned=(OLD_FILES,),
    default_pre="mpt",
)

architectures, read_model = plugin.standard_hooks(MPT)
