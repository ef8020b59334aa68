"""LLaMA 1 to 3, Mistral, and the many models with their shape."""

from collections.abc import Iterable
from typing import Any

from framework.plugin import (
    Architecture,
    Blueprint,
    Checkpoint,
    Container,
    HuggingFace,
    Metadata,
    Naming,
    Reading,
    Transformer,
    UnsupportedError,
    hookimpl,
    huggingface_rope,
    pair_rotary_halves,
    refuse_unless,
    rope_settings,
    standard_readings,
)
from framework_llama.old_files import OLD_NAMES, old_readings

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


def describe(checkpoint: Checkpoint) -> Blueprint:
    model, settings = Transformer.of(checkpoint), checkpoint.settings
    refuse_unless(settings, {"hidden_activation": "silu"})
    rope = rope_settings(checkpoint, model.key_size)
    return model.blueprint(
        LAYERS,
        {
            "epsilon": settings.number("attention.layer_norm_rms_epsilon"),
            "window": settings.integer("attention.sliding_window", 0, least=0),
            **rope,
        },
        optional={"rope_freqs.weight": (len(rope["rope_frequencies"]),)},
    )


def window_from_config(config: Metadata) -> Any:
    kinds = config.get("layer_types")
    match list(dict.fromkeys(map(str, kinds))) if isinstance(kinds, list) else kinds:
        case ["full_attention"]:
            return None
        case None | ["sliding_attention"]:
            # For Mistral null means no window, and an absent key the default one.
            is_mistral = config.text("model_type") == "mistral"
            return config.values.get("sliding_window", 4096) if is_mistral else None
    raise UnsupportedError("layer_types other than all full or all sliding attention are not implemented")


def settings_from_config(config: Metadata) -> dict[str, Any]:
    refuse_unless(config, {"hidden_act": "silu"})
    width, n_head = config.integer("hidden_size"), config.integer("num_attention_heads")
    head_size = config.integer("head_dim", width // n_head)
    return {
        "context_length": config.integer("max_position_embeddings", 2048),
        "embedding_length": width,
        "block_count": config.integer("num_hidden_layers"),
        "feed_forward_length": config.integer("intermediate_size"),
        "attention.head_count": n_head,
        "attention.head_count_kv": config.integer("num_key_value_heads", n_head),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        "attention.sliding_window": window_from_config(config),
        **huggingface_rope(config, head_size),
    }


HUGGING_FACE_NAMES = Naming(
    {
        "embed_tokens": "token_embd",
        "layers.{}.input_layernorm": "blk.{}.attn_norm",
        "layers.{}.self_attn.q_proj": "blk.{}.attn_q",
        "layers.{}.self_attn.k_proj": "blk.{}.attn_k",
        "layers.{}.self_attn.v_proj": "blk.{}.attn_v",
        "layers.{}.self_attn.o_proj": "blk.{}.attn_output",
        "layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
        "layers.{}.mlp.gate_proj": "blk.{}.ffn_gate",
        "layers.{}.mlp.up_proj": "blk.{}.ffn_up",
        "layers.{}.mlp.down_proj": "blk.{}.ffn_down",
        "norm": "output_norm",
        "lm_head": "output",
    },
    prefixes=("model.",),
    ignored=r"\.inv_freq$|\.(cos|sin)_cached$",
    row_orders={
        "attn_q": pair_rotary_halves("attention.head_count"),
        "attn_k": pair_rotary_halves("attention.head_count_kv"),
    },
)

LLAMA = Architecture(
    name="llama",
    extension=f"{__name__}._llama",
    describe=describe,
    gguf_names=("llama",),
    huggingface=(
        HuggingFace(
            model_types=("llama", "mistral"), settings=settings_from_config, naming=HUGGING_FACE_NAMES
        ),
    ),
    old_namings=(OLD_NAMES,),
)


@hookimpl
def architectures() -> Iterable[Architecture]:
    return [LLAMA]


@hookimpl
def read_model(container: Container) -> Iterable[Reading]:
    yield from standard_readings(LLAMA, container, separate_qkv=True)
    yield from old_readings(LLAMA, container)
