"""The decoder of the years before RMS norms: layer norms, one matrix for attention's inputs, and no gate."""

from typing import Any

from framework.formats.metadata import Metadata
from framework.plugin.architecture import Checkpoint
from framework.plugin.naming import Naming
from framework.plugin.transformer import Activation

CLASSIC_LAYERS = ("attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down")

CLASSIC_NAMES = Naming(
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
)


def huggingface_classic(config: Metadata, activation: str, context_length: int = 1024) -> dict[str, Any]:
    """GGUF's keys for a config.json with `n_embd`, `n_layer` and `n_head`. The arguments are its defaults."""
    width = config.integer("n_embd")
    return {
        "context_length": config.integer("n_positions", context_length),
        "embedding_length": width,
        "block_count": config.integer("n_layer"),
        "feed_forward_length": config.integer("n_inner", 4 * width),
        "attention.head_count": config.integer("n_head"),
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "hidden_activation": config.text("activation_function", activation),
    }


def classic_settings(checkpoint: Checkpoint, activation: str) -> dict[str, Any]:
    """The settings `epsilon`, of the layer norms, and `activation`, whose default is given."""
    stated = checkpoint.settings
    return {
        "epsilon": stated.number("attention.layer_norm_epsilon"),
        "activation": Activation.of(stated, activation),
    }
