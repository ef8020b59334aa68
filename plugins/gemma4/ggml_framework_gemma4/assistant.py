"""The assistant that is published beside each Gemma 4: a few narrow layers that read the model's caches."""

import functools
from typing import Any

import attrs

from framework import plugin
from ggml_framework_gemma4.blueprint import describe
from ggml_framework_gemma4.huggingface import GEMMA4_TEXT, UNIFIED_TEXT

MODEL_WIDTH = "embedding_length_out"
NAMES = plugin.Naming(
    {name: f"nextn.{name}" for name in ("pre_projection", "post_projection")},
    ignored=r"^masked_embedding\.",
)


def predictor(model: plugin.Checkpoint, assistant: plugin.Checkpoint) -> plugin.Predictor:
    stated, width = assistant.settings, model.settings.integer("embedding_length")
    if (expected := stated.integer(MODEL_WIDTH)) != width:
        raise plugin.VersionMismatchError(f"it is for a model of width {expected}, and this one's is {width}")
    # Its own table is only its output. Clusters of tokens, which some have, are a way to skip most of that.
    tensors = {name: each for name, each in assistant.tensors.items() if not name.startswith("masked_embd")}
    always = {"attention.shared_kv_layers": stated.integer("block_count"), "expert_count": 0}
    own = describe(assistant.stating(always))
    tensors.setdefault("output.weight", tensors["token_embd.weight"])
    tensors["token_embd.weight"] = model.tensors["token_embd.weight"]
    shapes = {
        "token_embd.weight": (width, own.n_vocab),
        "nextn.pre_projection.weight": (2 * width, own.width),
        "nextn.post_projection.weight": (own.width, width),
    }
    blueprint = attrs.evolve(
        own, required={**own.required, **shapes}, settings={**own.settings, **caches(model, assistant)}
    )
    return plugin.Predictor(tensors=tensors, blueprint=blueprint, reads_cache=True)


def caches(model: plugin.Checkpoint, assistant: plugin.Checkpoint) -> dict[str, Any]:
    """Each layer reads the model's last cache of its own kind, and so has that layer's window."""
    settings: dict[str, Any] = dict(describe(model).settings)
    windows = settings["windows"][: settings["n_layer_with_cache"]]
    last = {window > 0: layer for layer, window in enumerate(windows)}
    stated = assistant.settings
    slides = stated.flags("attention.sliding_window_pattern", count=stated.integer("block_count"))
    if not last.keys() >= set(slides):
        raise plugin.VersionMismatchError("it reads a kind of cache that this model does not have")
    return {
        "model_caches": [last[each] for each in slides],
        "windows": [windows[last[each]] for each in slides],
    }


def settings(text: plugin.HuggingFace, config: plugin.Metadata) -> dict[str, Any]:
    inner = config.nested("text_config").defaulting(text.defaults)
    return {**text.settings(inner), MODEL_WIDTH: config.integer("backbone_hidden_size", 1536)}


ASSISTANT = plugin.Assistant(
    gguf_names=("gemma4-assistant",),
    huggingface=tuple(
        plugin.HuggingFace(
            model_types=(f"{text.multimodal[0]}_assistant",),
            settings=functools.partial(settings, text),
            naming=text.naming | NAMES,
            tied=True,
        )
        for text in (GEMMA4_TEXT, UNIFIED_TEXT)
    ),
)
