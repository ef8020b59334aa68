"""The files of rwkv.cpp: `ggmf` containers of version 100 and 101."""

from typing import Any

import numpy as np

from framework import plugin
from framework_rwkv.blueprint import CONTEXT_LENGTH, RANKS_7
from framework_rwkv.layout import Tensors, as_floats, blocks, fuse_blends, modernised, reverse_blends, take
from framework_rwkv.vocabulary import with_vocabulary_by_size

ERAS = {100: plugin.Era.ADJACENT, 101: plugin.Era.CURRENT}
# rwkv.cpp put a type of its own at 4, which moved the later ones up.
_TYPE_IDS = {4: "q4_1_o"} | {number + (number >= 4): name for number, name in plugin.GGML_TYPE_IDS.items()}


def _layer_names() -> dict[str, str]:
    vectors = {
        "att.time_first": "time_mix_first",
        "att.time_faaaa": "time_mix_first",
        "att.time_maa_w1": "time_mix_w1",
        "att.time_maa_w2": "time_mix_w2",
        "att.x_rwkvag": "time_mix_lerp_fused",
        "ffn.x_k": "channel_mix_lerp_k",
    }
    vectors |= {f"att.time_{name}": f"time_mix_{name}" for name in ("decay", "decay_w1", "decay_w2")}
    low_rank = [letter + digit for letter in RANKS_7 for digit in "012"]
    vectors |= {f"att.{name}": f"time_mix_{name}" for name in (*low_rank, "k_k", "k_a", "r_k")}
    names = {"ln1": "attn_norm", "ln2": "attn_norm_2", "att.ln_x": "time_mix_ln"}
    for theirs, ours in ("att", "time_mix"), ("ffn", "channel_mix"):
        for name in "receptance", "key", "value", "gate", "output":
            names[f"{theirs}.{name}"] = f"{ours}_{name}"
        for letter in "xwkvrg":
            for blend in "time_mix", "time_maa":
                vectors[f"{theirs}.{blend}_{letter}"] = f"{ours}_lerp_{letter}"
    names |= {theirs: f"{ours}.weight" for theirs, ours in vectors.items()}
    return {f"blocks.{{}}.{theirs}": f"blk.{{}}.{ours}" for theirs, ours in names.items()}


_NAMES = plugin.Naming(
    {
        "emb": "token_embd",
        "blocks.{}.ln0": "token_embd_norm",
        "ln_out": "output_norm",
        "head": "output",
        **_layer_names(),
    }
)
# The first of these tensors that a file has gives its version. With none, it is 4.
_MARKS = {"time_mix_r_k": 7, "time_mix_lerp_x": 6, "time_mix_ln": 5}


def read(container: plugin.Legacy) -> plugin.Checkpoint:
    reader = container.reader()
    header = reader.header("n_vocab n_embd n_layer type")
    stored = reader.tensors(ERAS[container.version], _TYPE_IDS, most_dims=3)
    found = plugin.Checkpoint({}, _NAMES.apply(stored, plugin.Metadata({})))
    n_vocab, width = header["n_vocab"], header["n_embd"]
    if (shape := found.shape("token_embd.weight")) != (width, n_vocab):
        raise plugin.VersionMismatchError(
            f"emb.weight is {list(shape)}, but the header says {[width, n_vocab]}"
        )
    found.shape("output.weight")  # rwkv.cpp never ties it, so a file without one is cut short
    version = next((number for name, number in _MARKS.items() if f"blk.0.{name}.weight" in found.tensors), 4)
    settings = {
        "context_length": CONTEXT_LENGTH,
        "embedding_length": width,
        "block_count": header["n_layer"],
        "attention.head_count": 0,
        "attention.layer_norm_epsilon": 1e-5,
        **_sizes(found, version, width),
    }
    tensors = dict(found.tensors)
    for block in blocks(tensors):
        _arrange(tensors, block, version, width, settings.get("wkv.head_size", 0))
    if version < 6:
        reverse_blends(tensors)
    name = f"rwkv{version}"
    values = {"general.architecture": name} | {f"{name}.{key}": value for key, value in settings.items()}
    return with_vocabulary_by_size(modernised(plugin.Checkpoint(values, tensors)))


def _sizes(found: plugin.Checkpoint, version: int, width: int) -> dict[str, Any]:
    """The settings that only the shapes tell."""

    def extent(name: str, axis: int, layer: int = 0) -> int:
        return (*found.shape(f"blk.{layer}.{name}.weight"), 1, 1)[axis]

    sizes = {"feed_forward_length": extent("channel_mix_key", 1)}
    if version > 4:
        n_head = extent("time_mix_r_k", 1) if version == 7 else extent("time_mix_decay", 2)
        if width % n_head:
            raise plugin.VersionMismatchError(f"{n_head} heads do not fit a width of {width}")
        sizes["wkv.head_size"] = width // n_head
    if version == 6:
        sizes["time_mix_extra_dim"] = extent("time_mix_w2", 0)
        sizes["time_decay_extra_dim"] = extent("time_mix_decay_w2", 0)
    if version == 7:
        sizes |= {key: extent(f"time_mix_{letter}2", 0) for letter, key in RANKS_7.items() if letter != "v"}
        has_second = "blk.1.time_mix_v2.weight" in found.tensors
        sizes[RANKS_7["v"]] = extent("time_mix_v2", 0, layer=1) if has_second else sizes[RANKS_7["a"]]
    return sizes


def _arrange(tensors: Tensors, block: str, version: int, width: int, head_size: int) -> None:
    """Gives one layer's per-channel weights GGUF's shapes."""

    def reshape(name: str, *shape: int) -> None:
        name = f"{block}.time_mix_{name}.weight"
        tensor = take(tensors, name)
        if version == 5 and tensor.size * head_size == width:
            tensor = _repeated(tensor, head_size)
        tensors[name] = as_floats(tensor, shape)

    if version < 6:
        fuse_blends(tensors, block, "kvrg" if f"{block}.time_mix_gate.weight" in tensors else "kvr")
    if version in (5, 6):
        reshape("decay", width)
        reshape("first", head_size, width // head_size)
    if version == 7:
        reshape("lerp_fused", width, 1, 1, 6)
        reshape("r_k", width)


def _repeated(per_head: plugin.Tensor, head_size: int) -> plugin.Tensor:
    """Version 5.1 has one number for all the channels of a head."""
    shape = (per_head.size * head_size,)
    return plugin.Tensor(
        plugin.TensorType.F32, shape, lambda *_: np.repeat(per_head.floats(), head_size)[None].view(np.uint8)
    )
