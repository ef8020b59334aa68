"""BERT, with RoBERTa, XLM-RoBERTa and DistilBERT, which GGUF counts as BERT; MPNet; and Nomic BERT."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from framework import plugin
from ggml_framework_bert import huggingface

NORMS = ("attn_output_norm", "layer_output_norm")
LAYERS = (*plugin.ATTENTION_LAYERS, "ffn_up", "ffn_down", *NORMS)
SEGMENTS, BY_DISTANCE = "token_types.weight", "attn_rel_b.weight"
N_BUCKETS, LONGEST_DISTANCE = 32, 128  # MPNet's, whatever its config says


def blueprint(
    checkpoint: plugin.Checkpoint,
    layers: tuple[str, ...],
    settings: Mapping[str, Any],
    activation: str = "gelu",
    required: Mapping[str, plugin.Shape] | None = None,
) -> plugin.Blueprint:
    model = plugin.Transformer.of(checkpoint)
    n_segments = checkpoint.tensors[SEGMENTS].n_rows if SEGMENTS in checkpoint.tensors else 1
    return model.blueprint(
        layers,
        {**plugin.classic_settings(checkpoint, activation), **settings},
        biases=(*NORMS, "token_embd_norm"),
        learned_positions="rope_frequencies" not in settings,
        optional={SEGMENTS: (model.width, n_segments), **plugin.rope_shapes(checkpoint)},
        required=required,
        final_norm="token_embd_norm",
    )


def describe_bert(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    return blueprint(checkpoint, LAYERS, {})


def describe_mpnet(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    table = {BY_DISTANCE: (checkpoint.settings.integer("attention.head_count"), N_BUCKETS)}
    described = blueprint(checkpoint, LAYERS, {"buckets": distance_buckets()}, required=table)
    return attrs.evolve(described, precise="position_embd|attn_rel_b")


def describe_nomic(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    rope = plugin.rope_settings(checkpoint, plugin.Transformer.of(checkpoint).key_size, longrope=True)
    return blueprint(checkpoint, (*LAYERS, "ffn_gate"), rope, "silu")


def distance_buckets() -> list[int]:
    """T5's: half are for each direction, one for each short distance and then wider and wider ones."""
    distances = np.arange(-LONGEST_DISTANCE, LONGEST_DISTANCE + 1)
    half, exact, lengths = N_BUCKETS // 2, N_BUCKETS // 4, abs(distances)
    share = np.log2(np.maximum(lengths, exact) / exact) / np.log2(LONGEST_DISTANCE / exact)
    wide = np.minimum(exact + (share * (half - exact)).astype(int), half - 1)
    return [int(each) for each in np.where(lengths < exact, lengths, wide) + half * (distances > 0)]


def bert_from_gguf(checkpoint: plugin.Checkpoint) -> plugin.Checkpoint:
    tensors = checkpoint.tensors
    if ("cls.weight" in tensors) != ("cls.output.weight" in tensors):
        checkpoint = checkpoint.refusing_to_pool(
            "this file lacks the first layer of its classifier, which llama.cpp's converter leaves out of "
            "BERT's, so its scores would be wrong; use the checkpoint, or `framework convert` it"
        )
    elif (
        "cls.weight" in tensors
        and SEGMENTS not in tensors
        and "classifier.activation" not in checkpoint.settings
    ):
        grounds = "only DistilBERT has no segments, and its classifier has a ReLU"
        checkpoint = checkpoint.assuming("classifier.activation", "relu", grounds)
    return checkpoint


encoder = functools.partial(plugin.standard_architecture, default_pre="gpt-2", is_encoder=True)
EXTENSION = f"{__name__}._bert"
BERT = encoder(
    "bert",
    EXTENSION,
    describe_bert,
    huggingface.BERT,
    huggingface.ROBERTA,
    huggingface.DISTILBERT,
    from_gguf=bert_from_gguf,
)
MPNET = encoder("mpnet", EXTENSION, describe_mpnet, huggingface.MPNET)
NOMIC_BERT = encoder("nomic-bert", EXTENSION, describe_nomic, huggingface.NOMIC, from_gguf=bert_from_gguf)

architectures, read_model = plugin.standard_hooks(BERT, MPNET, NOMIC_BERT)
