"""Changes to a layer's experts, brought to one stack of the form that the model has."""

import functools
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from framework.errors import FormatError, UnsupportedError, blaming
from framework.formats.codecs import Floats
from framework.formats.tensor import Order, Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import scale_name, scaled, scaled_weights
from framework.loading.adapters.applying import joined_right, lazy_stack
from framework.loading.adapters.changes import Base, Changes, LowRank

# In the order in which models declare them.
STACKS = tuple(f"ffn_{name}_exps.weight" for name in ("gate_up", "gate", "up", "down"))
FUSED, GATE, UP = STACKS[:3]


def block_and_layer(name: str) -> tuple[str, str]:
    """The block's part of a name, such as `blk.3.`, and the rest."""
    layer = name.split(".", 2)[-1]
    return name.removesuffix(layer), layer


def stack_like(name: str, base: Base) -> Tensor:
    """The model's stack with the inputs of `name`, whether or not it fuses the gate with `up`."""
    block, layer = block_and_layer(name)
    for each in (layer, FUSED, UP) if layer in (FUSED, GATE, UP) else (layer,):
        if (stack := base.find(block + each)) and len(stack.shape) == 3:
            return stack
    raise base.mismatch(f"it changes {name}, which this model lacks")


def stacked(changes: Mapping[int, LowRank], count: int) -> LowRank:
    """From the changes to some of `count` experts. Zeros stand for the others, and even out the ranks."""
    shapes = {each.shape for each in changes.values()}
    if len(shapes) > 1 or max(changes) >= count:
        raise FormatError(f"its experts differ in shape, or go beyond the model's {count}")
    first, rank = next(iter(changes.values())), max(each.rank for each in changes.values())

    def stack(width: int, height: int, values: Callable[[LowRank], Floats]) -> Tensor:
        def matrix(index: int) -> Floats:
            own = values(changes[index]) if index in changes else np.zeros((0, 0), np.float32)
            return np.pad(own, [(0, height - own.shape[0]), (0, width - own.shape[1])])

        return lazy_stack((width, height, count), matrix)

    left = stack(rank, first.left.n_rows, lambda each: each.left.floats() * np.float32(each.scale))
    return LowRank(left, stack(first.right.width, rank, lambda each: each.right.floats()), 1)


def in_the_models_form(changes: Mapping[str, LowRank], base: Base) -> dict[str, LowRank]:
    """An adapter and its model need not agree on whether the experts' gate and `up` are one tensor."""
    result = dict(changes)
    for block in {block_and_layer(name)[0] for name in changes}:
        fused, halves = block + FUSED, [block + GATE, block + UP]
        with blaming(fused):
            if model := base.find(fused):
                parts = {place: result.pop(name) for place, name in enumerate(halves) if name in result}
                if parts and fused in result:
                    raise FormatError("the adapter changes it both whole and in halves")
                result |= {fused: _joined(parts, model, base)} if parts else {}
            elif fused in result and not result.keys() & halves:
                result |= zip(halves, _halves(result.pop(fused)), strict=True)
    return result


def with_trained_scales(changes: Changes, base: Base) -> Changes:
    """A stack's scale multiplies only the stack. One that was trained must reach an adapter's change too."""
    tensors, layers = base.found.checkpoint.tensors, base.found.reading.architecture.trained_scales
    low_rank, replaced = dict(changes.low_rank), dict(changes.replaced)
    for name in (low_rank.keys() | replaced.keys()).intersection(scaled_weights(tensors)):
        if block_and_layer(name)[1].removesuffix(".weight") not in layers:
            continue
        if tensors[name].type == TensorType.NVFP4:
            raise UnsupportedError(f"an adapter on {name} is not implemented in NVFP4; use another type")
        factors = tensors[scale_name(name)]
        if change := low_rank.get(name):
            low_rank[name] = attrs.evolve(change, left=scaled(change.left, factors))
        if whole := replaced.get(name):
            replaced[name] = scaled(whole, factors)
    return Changes(low_rank, replaced)


def _halves(change: LowRank) -> list[LowRank]:
    if len(change.shape) != 3 or change.shape[1] % 2:
        raise FormatError(f"{list(change.shape)} is not the shape of a stack with two halves")
    _, height, count = change.shape
    rows = np.arange(count * height).reshape(count, 2, -1).swapaxes(0, 1).reshape(2, -1)

    def half(order: Order) -> LowRank:
        left = change.left.reordered(lambda _: order).reshaped((change.rank, height // 2, count))
        return LowRank(left, change.right, change.scale)

    return list(map(half, rows))


def _joined(halves: Mapping[int, LowRank], model: Tensor, base: Base) -> LowRank:
    """Each half keeps its own part of the rank."""
    width, height, count = (*model.shape, 1, 1)[:3]
    for each in halves.values():
        if each.shape != (width, height / 2, count):
            raise base.mismatch(f"a half of it is {list(each.shape)}, and the whole is {list(model.shape)}")

    def left(index: int) -> Floats:
        half = height // 2
        parts = {place: each.left.floats(index * half, (index + 1) * half) for place, each in halves.items()}
        return np.hstack(
            [
                np.pad(part * np.float32(halves[place].scale), [(place * half, (1 - place) * half), (0, 0)])
                for place, part in parts.items()
            ]
        )

    rank = sum(each.rank for each in halves.values())
    right = functools.partial(joined_right, list(halves.values()))
    return LowRank(lazy_stack((rank, height, count), left), lazy_stack((width, rank, count), right), 1)
