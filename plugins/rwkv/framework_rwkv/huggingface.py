"""RWKV-4 as transformers saves it."""

from typing import Any

import attrs
import numpy as np

from framework import plugin
from framework_rwkv.blueprint import CONTEXT_LENGTH
from framework_rwkv.layout import blocks, fuse_blends, reverse_blends, take
from framework_rwkv.vocabulary import with_vocabulary_by_size

_PROJECTIONS = ("key", "value", "receptance")


def _settings(config: plugin.Metadata) -> dict[str, Any]:
    # `rescale_every` is left out: transformers applies it when running, against overflow in 16 bits, and a
    # checkpoint holds the weights as they were trained.
    width = config.integer("hidden_size")
    return {
        "context_length": CONTEXT_LENGTH,
        "embedding_length": width,
        "block_count": config.integer("num_hidden_layers"),
        "feed_forward_length": config.integer("intermediate_size", 4 * width),
        "attention.hidden_size": config.integer("attention_hidden_size", width),
        "attention.layer_norm_epsilon": config.number("layer_norm_epsilon", 1e-5),
        "output_norm_epsilon": 1e-5,  # whatever the config says
    }


def _layer_names() -> dict[str, str]:
    names = {
        "ln1": "attn_norm",
        "ln2": "attn_norm_2",
        "attention.output": "time_mix_output",
        "attention.time_decay": "time_mix_decay.weight",
        "attention.time_first": "time_mix_first.weight",
    }
    for theirs, ours in ("attention", "time_mix"), ("feed_forward", "channel_mix"):
        for name in _PROJECTIONS:
            names[f"{theirs}.{name}"] = f"{ours}_{name}"
            names[f"{theirs}.time_mix_{name}"] = f"{ours}_lerp_{name[0]}.weight"
    return {f"blocks.{{}}.{theirs}": f"blk.{{}}.{ours}" for theirs, ours in names.items()}


def _converted(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    """Does the arithmetic that renaming cannot."""
    tensors = dict(checkpoint.tensors)
    for block in blocks(tensors):
        fuse_blends(tensors, block, "kvr")
        name = f"{block}.time_mix_decay.weight"
        tensors[name] = take(tensors, name).mapped(lambda w: -np.exp(w))
    reverse_blends(tensors)
    by_size = with_vocabulary_by_size(checkpoint).read_vocabulary
    return attrs.evolve(
        checkpoint,
        tensors=tensors,
        read_vocabulary=lambda values: checkpoint.read_vocabulary(values) or by_size(values),
    )


TRANSLATION = plugin.HuggingFace(
    model_types=("rwkv",),
    settings=_settings,
    naming=plugin.Naming(
        {
            "embeddings": "token_embd",
            "blocks.{}.pre_ln": "token_embd_norm",
            "ln_out": "output_norm",
            "head": "output",
            **_layer_names(),
        },
        prefixes=("rwkv.",),
    ),
    finish=_converted,
)
