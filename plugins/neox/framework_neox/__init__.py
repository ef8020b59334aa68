"""GPT-NeoX: Pythia, Dolly 2, RedPajama and StableLM-alpha."""

import functools
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from framework import plugin

INTERLEAVED = "gguf-interleaved"


def describe(checkpoint: plugin.Checkpoint) -> plugin.Blueprint:
    model, stated = plugin.Transformer.of(checkpoint, grouped=False), checkpoint.settings
    settings = {
        **plugin.classic_settings(checkpoint, "gelu"),
        "parallel_residual": stated.flag("use_parallel_residual"),
        **plugin.rope_settings(checkpoint, model.key_size),
    }
    # attention_bias=False leaves attention without any.
    has_biases = "blk.0.attn_qkv.bias" in checkpoint.tensors
    blueprint = model.blueprint(plugin.CLASSIC_LAYERS, settings, biases=has_biases)
    # With an F16 cache, a fifth of Pythia-70M's predictions move by over 0.05.
    return attrs.evolve(blueprint, cache_type="f32")


def settings_from_config(config: plugin.Metadata) -> dict[str, Any]:
    width, n_head = config.integer("hidden_size"), config.integer("num_attention_heads")
    return {
        "context_length": config.integer("max_position_embeddings", 2048),
        "embedding_length": width,
        "block_count": config.integer("num_hidden_layers"),
        "feed_forward_length": config.integer("intermediate_size"),
        "use_parallel_residual": config.flag("use_parallel_residual", True),
        "attention.head_count": n_head,
        "attention.layer_norm_epsilon": config.number("layer_norm_eps", 1e-5),
        "hidden_activation": config.text("hidden_act", "gelu"),
        **plugin.huggingface_rope(config, width // n_head, share=0.25),
    }


NAMES = plugin.Naming(
    {
        "embed_in": "token_embd",
        "layers.{}.input_layernorm": "blk.{}.attn_norm",
        "layers.{}.attention.query_key_value": "blk.{}.attn_qkv",
        "layers.{}.attention.dense": "blk.{}.attn_output",
        "layers.{}.post_attention_layernorm": "blk.{}.ffn_norm",
        "layers.{}.mlp.dense_h_to_4h": "blk.{}.ffn_up",
        "layers.{}.mlp.dense_4h_to_h": "blk.{}.ffn_down",
        "final_layer_norm": "output_norm",
        "embed_out": "output",
        "lm_head": "output",
    },
    prefixes=("gpt_neox.",),
    ignored=r"\.attention\.(masked_)?bias$|\.inv_freq$",
    row_orders={"attn_qkv": plugin.group_fused_heads},
)

RESIDUAL_TRIAL = plugin.Trial(
    "use_parallel_residual",
    (True, False),
    texts=(
        "1 2 3 4 5 6 7 8",  # the smallest model can count, whatever its language
        "The capital of France is Paris, and the capital of the United Kingdom is London. "
        "There are seven days in a week, and twelve months in a year.",
    ),
)


def with_residual(checkpoint: plugin.Checkpoint, file: plugin.OldFile) -> plugin.Checkpoint:
    header = file.header
    if "par_res" in header:
        return checkpoint.stating({RESIDUAL_TRIAL.key: bool(header["par_res"])})
    is_parallel = header["n_rot"] < header["n_embd"] // header["n_head"]
    grounds = (
        "a guess from the rope's width; loading (or inspect --probe) runs the model both ways to settle it"
    )
    return attrs.evolve(checkpoint.assuming(RESIDUAL_TRIAL.key, is_parallel, grounds), trial=RESIDUAL_TRIAL)


OLD_FILES = plugin.Unversioned(
    header="n_vocab n_ctx n_embd n_head n_layer n_rot par_res ftype",
    naming=NAMES,
    activation="gelu",
    stop_tokens=(b"### End",),  # Dolly
    finish=with_residual,
)
# Until 13 May 2023 the header did not say how the residual runs.
FIRST_FILES = attrs.evolve(OLD_FILES, name="ggml-short", header=OLD_FILES.header.replace(" par_res", ""))
CHECKPOINTS = plugin.HuggingFace(model_types=("gpt_neox",), settings=settings_from_config, naming=NAMES)
NEOX = plugin.standard_architecture(
    "neox",
    f"{__name__}._neox",
    describe,
    CHECKPOINTS,
    fused_qkv=True,
    gguf_names=("gptneox",),
    unversioned=(OLD_FILES, FIRST_FILES),
    default_pre="olmo",
)


def regrouped(reading: plugin.Reading) -> plugin.Checkpoint:
    checkpoint = reading.read()
    tensors = {
        name: NAMES.reorder(name, tensor, checkpoint.settings) for name, tensor in checkpoint.tensors.items()
    }
    return attrs.evolve(checkpoint, tensors=tensors)


def biases_look_interleaved(checkpoint: plugin.Checkpoint) -> bool:
    """Queries, keys and values have biases of different sizes, which shows where each kind lies."""
    n_head = checkpoint.settings.integer("attention.head_count")
    grouped = interleaved = 0.0
    for block in range(4):
        bias = checkpoint.tensors.get(f"blk.{block}.attn_qkv.bias")
        if bias and bias.type == plugin.TensorType.F32 and not bias.size % (3 * n_head):
            # Ranks, which one huge value cannot sway. Chance gives each sum about 2 a block.
            sizes = np.abs(bias.read(0, bias.n_rows).view("<f4")).ravel()
            ranks = np.searchsorted(np.sort(sizes), sizes) / bias.size
            grouped += 12 * bias.size * ranks.reshape(3, -1).mean(1).var()
            interleaved += 12 * bias.size * ranks.reshape(n_head, 3, -1).mean((0, 2)).var()
    return interleaved > max(grouped, 40)


def with_layout(file: plugin.Gguf, usual: plugin.Reading) -> plugin.Checkpoint:
    checkpoint = usual.read()
    # llama.cpp's converter has written the first since July 2024, and ours writes the second.
    is_recent = "tokenizer.ggml.pre" in file.values and file.values.keys() & {
        "general.type",
        "gptneox.vocab_size",
    }
    if is_recent and not biases_look_interleaved(checkpoint):
        return checkpoint
    trial = plugin.Trial("format", (usual.format, INTERLEAVED), RESIDUAL_TRIAL.texts)
    grounds = (
        "the file may be from before May 2024; loading (or inspect --probe) runs it both ways to settle it"
    )
    return attrs.evolve(checkpoint.assuming(trial.key, usual.format, grounds), trial=trial)


def gguf_readings(file: plugin.Gguf) -> Iterable[plugin.Reading]:
    """Until May 2024 the converters left queries, keys and values interleaved, with no key to say so."""
    is_early = file.version < 3 and "tokenizer.ggml.pre" not in file.values
    for usual in plugin.standard_readings(NEOX, file):
        interleaved = plugin.Reading(NEOX, INTERLEAVED, functools.partial(regrouped, usual))
        doubted = attrs.evolve(usual, read=functools.partial(with_layout, file, usual))
        yield from (interleaved, usual) if is_early else (doubted, interleaved)


@plugin.hookimpl
def architectures() -> Iterable[plugin.Architecture]:
    return [NEOX]


@plugin.hookimpl
def read_model(container: plugin.Container) -> Iterable[plugin.Reading]:
    if isinstance(container, plugin.Gguf):
        return gguf_readings(container)
    return plugin.standard_readings(NEOX, container)
