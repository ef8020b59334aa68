"""A model's tensors with adapters: beside their bases to run it, or merged into them to write it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from framework.errors import FormatError, require_room
from framework.formats.codecs import Floats
from framework.formats.file import Bytes
from framework.formats.quantisation import narrowed
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import folded
from framework.loading.adapters.changes import Changes, LowRank, is_table
from framework.plugin.architecture import EMBEDDINGS, OUTPUT

_BLAS_BUFFER = 34 << 20  # numpy exits if it cannot have one


def _lazy(shape: Shape, rows: Callable[[int, int], Floats]) -> Tensor:
    def read(start: int, stop: int) -> Bytes:
        with np.errstate(all="ignore"):
            values = np.ascontiguousarray(rows(start, stop), np.float32)
        if not np.isfinite(values).all():
            raise FormatError("with the adapter it has NaN or infinite values; the adapter may be damaged")
        return values.view(np.uint8)

    return Tensor(TensorType.F32, shape, read)


def _by_matrix(start: int, stop: int, height: int) -> Iterator[tuple[int, slice]]:
    """Each matrix of a stack that has some of those rows, with the ones that it has."""
    for index in range(start // height, -(-stop // height)):
        yield index, slice(max(start - index * height, 0), min(stop - index * height, height))


def lazy_stack(shape: Shape, matrix: Callable[[int], Floats]) -> Tensor:
    """`matrix` computes one, given its place."""

    def rows(start: int, stop: int) -> Floats:
        return np.vstack([matrix(index)[own] for index, own in _by_matrix(start, stop, shape[1])])

    return _lazy(shape, rows)


def computed(base: Tensor, rows: Callable[[int, int], Floats]) -> Tensor:
    """New values for `base`, in a type that keeps a small change. Quantised types and BF16 would not."""
    keeps_f32 = base.type == TensorType.F32 or len(base.shape) == 1
    return narrowed(_lazy(base.shape, rows), TensorType.F32 if keeps_f32 else TensorType.F16)


def _left(changes: Sequence[LowRank], start: int, stop: int) -> Floats:
    return np.hstack([each.left.floats(start, stop) * np.float32(each.scale) for each in changes])


def joined_right(changes: Sequence[LowRank], index: int) -> Floats:
    """For that matrix of a stack."""
    return np.vstack([each.right.floats(index * each.rank, (index + 1) * each.rank) for each in changes])


def add_low_rank(rows: Floats, changes: Sequence[LowRank], start: int) -> Floats:
    """`rows` are those of a matrix or a stack, from row `start` on."""
    height, sums = changes[0].height, np.array(rows, np.float32)
    require_room(rows.nbytes + _BLAS_BUFFER)
    for index, own in _by_matrix(start, start + len(rows), height):
        first, last = index * height + own.start, index * height + own.stop
        sums[first - start : last - start] += _left(changes, first, last) @ joined_right(changes, index)
    return sums


def expanded(change: LowRank) -> Tensor:
    def rows(start: int, stop: int) -> Floats:
        return add_low_rank(np.zeros((stop - start, change.right.width), np.float32), [change], start)

    return _lazy(change.shape, rows)


def added(base: Tensor, change: Tensor) -> Tensor:
    return computed(base, lambda start, stop: base.floats(start, stop) + change.floats(start, stop))


def _blend(base: Tensor, trained: Sequence[tuple[Tensor, float]], start: int, stop: int) -> Floats:
    before = base.floats(start, stop)
    return sum((strength * (each.floats(start, stop) - before) for each, strength in trained), before)


def _merge(base: Tensor, changes: Sequence[LowRank], start: int, stop: int) -> Floats:
    return add_low_rank(base.floats(start, stop), changes, start)


@attrs.frozen
class Adaptation:
    """Several adapters' changes, which add up."""

    low_rank: dict[str, list[LowRank]] = attrs.Factory(dict)
    trained: dict[str, list[tuple[Tensor, float]]] = attrs.Factory(dict)  # with their strengths

    def add(self, changes: Changes, strength: float) -> None:
        for name, change in changes.low_rank.items():
            self.low_rank.setdefault(name, []).append(attrs.evolve(change, scale=change.scale * strength))
        for name, tensor in changes.replaced.items():
            self.trained.setdefault(name, []).append((tensor, strength))

    def replace(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`tensors`, with those that were trained whole."""
        result = folded(tensors, self.trained)
        for name, trained in self.trained.items():
            base = result.get(name, tensors[EMBEDDINGS])  # only a tied output can be missing
            match trained:
                case [(tensor, 1)]:
                    result[name] = tensor
                case _:
                    result[name] = computed(base, functools.partial(_blend, base, trained))
        return result

    def apart(self) -> dict[str, Tensor]:
        """The tensors that the runtime's blocks look for: a layer's adapters, joined along the rank."""
        tensors: dict[str, Tensor] = {}
        for name, changes in self.low_rank.items():
            (width, *outputs), rank = changes[0].shape, sum(each.rank for each in changes)
            left = _lazy((rank, *outputs), functools.partial(_left, changes))
            right = lazy_stack((width, rank, *outputs[1:]), functools.partial(joined_right, changes))
            layer = name.removesuffix(".weight")
            if is_table(name):
                tensors |= {f"{layer}.lora_rows": left, f"{layer}.lora_b": right.transposed()}
            else:
                tensors |= {f"{layer}.lora_a": right, f"{layer}.lora_b": left}
        return tensors

    def merge(self, tensors: Mapping[str, Tensor], exact: bool) -> dict[str, Tensor]:
        """`tensors`, with every change in them. With `exact` the sums stay F32, to be rounded later."""
        result = folded(self.replace(tensors), self.low_rank)
        if self.low_rank.keys() & {EMBEDDINGS, OUTPUT}:
            result.setdefault(OUTPUT, result[EMBEDDINGS])  # tied matrices now differ
        for name, changes in self.low_rank.items():
            rows = functools.partial(_merge, result[name], changes)
            result[name] = _lazy(result[name].shape, rows) if exact else computed(result[name], rows)
        return result
