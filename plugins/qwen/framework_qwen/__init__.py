"""Qwen 2 (with 1.5 and 2.5) and Qwen 3."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from framework.plugin import (
    Architecture,
    Blueprint,
    Checkpoint,
    Container,
    FormatError,
    HuggingFace,
    Metadata,
    Naming,
    Reading,
    Transformer,
    UnsupportedError,
    hookimpl,
    huggingface_rope,
    refuse_unless,
    rope_settings,
    standard_readings,
)

LAYERS = (
    "attn_norm",
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_norm",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
)
WINDOWED = "attention.sliding_window_pattern"  # a flag for each layer
MOST_LAYERS = 1 << 12


def describe(layers: tuple[str, ...], checkpoint: Checkpoint) -> Blueprint:
    model, stated = Transformer.of(checkpoint), checkpoint.settings
    settings = {
        "epsilon": stated.number("attention.layer_norm_rms_epsilon"),
        "windows": windows(stated, model.n_layer),
        **rope_settings(checkpoint, model.key_size),
    }
    return model.blueprint(layers, settings)


def windows(stated: Metadata, n_layer: int) -> list[int]:
    """Most configs state a window that no layer uses, so its size alone does not turn it on."""
    if WINDOWED not in stated:
        return [0] * n_layer
    flags = stated.get(WINDOWED)
    if not isinstance(flags, Iterable) or len(flags := list(flags)) != n_layer:
        raise FormatError(f"the setting {stated.prefix}{WINDOWED} must have a flag for each layer")
    return [stated.integer("attention.sliding_window") if flag else 0 for flag in flags]


def windows_from_config(config: Metadata, n_layer: int) -> dict[str, Any]:
    size = config.values.get("sliding_window", 4096) if config.flag("use_sliding_window", False) else None
    kinds = config.get("layer_types")
    if kinds is None:
        first = config.integer("max_window_layers", 28, least=0) if size else n_layer
        flags = [layer >= first for layer in range(n_layer)]
    elif isinstance(kinds, list) and all(kind in ("full_attention", "sliding_attention") for kind in kinds):
        flags = [kind == "sliding_attention" for kind in kinds]
    else:
        raise UnsupportedError(
            "layer_types other than full_attention and sliding_attention are not implemented"
        )
    return {"attention.sliding_window": size, WINDOWED: flags} if any(flags) else {}


def settings_from_config(config: Metadata) -> dict[str, Any]:
    refuse_unless(config, {"hidden_act": "silu", "dual_chunk_attention_config": None})
    width, n_head = config.integer("hidden_size"), config.integer("num_attention_heads")
    n_layer = config.integer("num_hidden_layers", most=MOST_LAYERS)
    head_size = config.integer("head_dim", 128 if config.text("model_type") == "qwen3" else width // n_head)
    return {
        "context_length": config.integer("max_position_embeddings", 32768),
        "embedding_length": width,
        "block_count": n_layer,
        "feed_forward_length": config.integer("intermediate_size"),
        "attention.head_count": n_head,
        "attention.head_count_kv": config.integer("num_key_value_heads", n_head),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        **windows_from_config(config, n_layer),
        **huggingface_rope(config, head_size),
    }


HUGGING_FACE_NAMES = Naming(
    {
        "embed_tokens": "token_embd",
        "layers.{}.input_layernorm": "blk.{}.attn_norm",
        **{f"layers.{{}}.self_attn.{letter}_proj": f"blk.{{}}.attn_{letter}" for letter in "qkv"},
        "layers.{}.self_attn.q_norm": "blk.{}.attn_q_norm",
        "layers.{}.self_attn.k_norm": "blk.{}.attn_k_norm",
        "layers.{}.self_attn.o_proj": "blk.{}.attn_output",
        "layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
        **{f"layers.{{}}.mlp.{name}_proj": f"blk.{{}}.ffn_{name}" for name in ("gate", "up", "down")},
        "norm": "output_norm",
        "lm_head": "output",
    },
    prefixes=("model.",),
    ignored=r"\.inv_freq$|\.(cos|sin)_cached$",
)

ARCHITECTURES = [
    Architecture(
        name=name,
        extension=f"{__name__}._qwen",
        describe=functools.partial(describe, layers),
        gguf_names=(name,),
        huggingface=(
            HuggingFace(model_types=(name,), settings=settings_from_config, naming=HUGGING_FACE_NAMES),
        ),
        default_pre="qwen2",
    )
    for name, layers in [("qwen2", LAYERS), ("qwen3", (*LAYERS, "attn_q_norm", "attn_k_norm"))]
]


@hookimpl
def architectures() -> Iterable[Architecture]:
    return ARCHITECTURES


@hookimpl
def read_model(container: Container) -> Iterator[Reading]:
    for architecture in ARCHITECTURES:
        yield from standard_readings(architecture, container, separate_qkv=True)
