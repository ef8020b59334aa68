"""Layers for multi-token prediction: where files keep them, and the usual predictor that is made of them."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import attrs
import numpy as np

from framework.errors import UnsupportedError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.plugin.architecture import Blueprint, Checkpoint, Predictor
from framework.plugin.naming import Naming
from framework.plugin.shapes import Shapes

COUNT = "nextn_predict_layers"
_BLOCK = re.compile(r"(?:^blk|\blayers)\.(\d{1,9})\.")
_APART = re.compile(r"(?:^|\.)mtp[._](?:layers\.(\d{1,9})\.)?")

PREDICTOR_NAMES = Naming.in_blocks(
    {
        **{name: f"nextn.{name}" for name in ("enorm", "hnorm", "eh_proj", "embed_tokens")},
        "shared_head.norm": "nextn.shared_head_norm",
        "shared_head.head": "nextn.shared_head_head",
    }
)


class PredictorAloneError(UnsupportedError):
    """The file holds a predictor, and no model."""


def refuse_alone(architecture: str) -> NoReturn:
    raise PredictorAloneError(
        f"this only guesses tokens for a {architecture} model, and cannot run by itself; "
        "load that model, and give this as its draft= (--draft)"
    )


def next_token_layer(
    describe: Callable[[Checkpoint], Blueprint],
) -> Callable[[Checkpoint, Checkpoint], Predictor]:
    """A `predictor` that is the model again with one block, and starts with `with_given_states`."""

    def predictor(model: Checkpoint, layers: Checkpoint) -> Predictor:
        # Some files repeat the model's embeddings and output, which it was trained with.
        tensors = {name: each for name, each in model.tensors.items() if not is_in_block(name)}
        for name, tensor in layers.tensors.items():
            if _block_of(name) == 0 and not re.search(r"\.nextn\.(embed_tokens|shared_head_head)\.", name):
                moved = name.replace("blk.0.nextn.shared_head_norm.", "output_norm.")
                tensors[moved.replace("blk.0.nextn.", "nextn.")] = tensor
        values = {**_for_blocks(layers, [0]), **_for_all_blocks(model)}
        checkpoint = attrs.evolve(model, values=values, tensors=tensors, is_predictor=True)
        blueprint = describe(checkpoint.stating({"block_count": 1}))
        width = blueprint.width
        joining = Shapes.of_layers({"enorm": (width,), "hnorm": (width,), "eh_proj": (2 * width, width)})
        required = {**blueprint.required, **joining.under("nextn").required}
        return Predictor(tensors=tensors, blueprint=attrs.evolve(blueprint, required=required))

    return predictor


def without_predictor(file: Checkpoint) -> Checkpoint:
    """A GGUF file's last blocks may predict further tokens, and change no result."""
    if not (blocks := _last_blocks(file)):
        return file
    tensors = {name: each for name, each in file.tensors.items() if _block_of(name) not in blocks}
    if len(tensors) < len(file.tensors) and not any(map(is_in_block, tensors)):
        refuse_alone(file.values["general.architecture"])
    return attrs.evolve(file, values=_for_blocks(file, range(blocks.start)), tensors=tensors)


def only_predictor(file: Checkpoint) -> Checkpoint | None:
    """Those blocks, numbered from 0, with the tensors that are in no block."""
    blocks = _last_blocks(file)
    tensors = _moved(file.tensors, blocks, 0)
    if not tensors:
        return None
    tensors |= {name: each for name, each in file.tensors.items() if not is_in_block(name)}
    return attrs.evolve(file, values=_for_blocks(file, blocks), tensors=tensors, is_predictor=True)


def appended(model: Checkpoint, layers: Checkpoint) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The keys and tensors that put `layers` after the model's blocks, as GGUF has them."""
    n_layer, count = (each.settings.integer("block_count") for each in (model, layers))
    keys: dict[str, Any] = {"block_count": n_layer + count, COUNT: count}
    for key, listed in _lists_by_block(model).items():
        further = layers.settings.get(key) if key in layers.settings else listed[-1]
        keys[key] = listed + (further if isinstance(further, list) else [further] * count)
    values = {model.full_key(key): value for key, value in keys.items()}
    return values, _moved(layers.tensors, range(count), n_layer)


def predictor_names(names: Collection[str], config: Metadata) -> dict[str, str]:
    """A checkpoint's tensors that predict further tokens, each with a name in `layers.0` or after."""
    blocks = range(0)
    if "num_hidden_layers" in config and (count := config.integer("num_nextn_predict_layers", 0, least=0)):
        blocks = range(n_layer := config.integer("num_hidden_layers"), n_layer + count)
    renamed = {}
    for name in names:
        if found := _APART.search(name):
            renamed[name] = f"layers.{int(found[1] or 0)}.{name[found.end() :]}"
        elif (found := _BLOCK.search(name)) and int(found[1]) in blocks:
            renamed[name] = f"layers.{int(found[1]) - blocks.start}.{name[found.end() :]}"
    return renamed


def is_in_block(name: str) -> bool:
    return _block_of(name) >= 0


def like_last_block(checkpoint: Checkpoint) -> Checkpoint:
    """For a predictor's tensors under their model's settings, since config.json has none for them."""
    count = len(set(map(_block_of, checkpoint.tensors)) - {-1})
    values = _for_blocks(checkpoint, [-1] * count)
    return attrs.evolve(checkpoint, values=values, is_predictor=True)


def _block_of(name: str) -> int:
    return int(found[1]) if (found := _BLOCK.search(name)) else -1


def _last_blocks(file: Checkpoint) -> range:
    stated = file.settings
    if not stated.integer(COUNT, 0, least=0):
        return range(0)
    n_block = stated.integer("block_count")
    return range(n_block - stated.integer(COUNT, most=n_block - 1), n_block)


def _moved(tensors: Mapping[str, Tensor], blocks: range, first: int) -> dict[str, Tensor]:
    """Those in `blocks`, which are then numbered from `first`."""
    return {
        f"blk.{int(found[1]) - blocks.start + first}.{name[found.end() :]}": tensor
        for name, tensor in tensors.items()
        if (found := _BLOCK.search(name)) and int(found[1]) in blocks
    }


def _lists_by_block(checkpoint: Checkpoint) -> dict[str, list[Any]]:
    stated = checkpoint.settings
    n_block = stated.integer("block_count")
    keys = (key.removeprefix(stated.prefix) for key in checkpoint.values if key.startswith(stated.prefix))
    return {
        key: each
        for key in keys
        if not key.startswith("rope.") and isinstance(each := stated.get(key), list) and len(each) == n_block
    }


def _for_blocks(checkpoint: Checkpoint, blocks: Collection[int]) -> dict[str, Any]:
    """Its values, if it had only these blocks."""
    values = dict(checkpoint.values)
    values.pop(checkpoint.full_key(COUNT), None)
    for key, listed in _lists_by_block(checkpoint).items():
        stored = checkpoint.settings.stored(key)  # an array keeps its type, which `convert` writes
        is_array = isinstance(stored, np.ndarray)
        values[checkpoint.full_key(key)] = stored[[*blocks]] if is_array else [listed[i] for i in blocks]
    return values | {checkpoint.full_key("block_count"): len(blocks)}


def _for_all_blocks(checkpoint: Checkpoint) -> dict[str, Any]:
    by_block = set(map(checkpoint.full_key, _lists_by_block(checkpoint)))
    return {key: value for key, value in checkpoint.values.items() if key not in by_block}
