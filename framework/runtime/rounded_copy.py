"""A 4-bit copy of a model, which shares its other weights and its cache."""

import collections
import time
from collections.abc import Collection, Mapping

import attrs

from framework.formats.file import Bytes
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.loading.weight_sizes import COPY_TYPE, is_roundable
from framework.plugin.architecture import EMBEDDINGS, OUTPUT
from framework.runtime.devices.device import CPU
from framework.runtime.engine import Engine
from framework.runtime.sharing import beside


def _unread(start: int, stop: int) -> Bytes:
    raise NotImplementedError("its rows come from the engine")


def roundable(engine: Engine, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The shapes of those `matrices` that a 4-bit copy would hold."""
    demands = engine.in_process.demands() if engine.in_process and engine.is_exact else ()
    return {
        name: Tensor(COPY_TYPE, matrices[name].shape, _unread)
        for name, kind, _, is_unpacked, _ in demands
        if name in matrices
        and not is_unpacked
        and is_roundable(TensorType.from_id(kind), matrices[name].width)
    }


class RoundedCopy:
    """The model again, with 4-bit matrices, made from those in memory a little at a time."""

    def __init__(self, target: Engine, rounded: Mapping[str, Tensor]) -> None:
        source = target.in_process
        target.require_open()
        assert source
        self._target, self._source = target, source
        # Tied embeddings are rounded only in their use as the output.
        self._origins = {OUTPUT if name == EMBEDDINGS else name: name for name in rounded}
        declared = [
            (name, COPY_TYPE.id, rounded[origin].shape, CPU) for name, origin in self._origins.items()
        ]
        shared: Collection[str] = target.devices.keys() - self._origins.keys()
        self._recipe = attrs.evolve(target.recipe, tensors=declared)
        self._model = beside(source, self._recipe, {name: name for name in shared}, shares_cache=True)
        self._model.allocate(False)
        self._chunks = collections.deque(
            (name, start, stop - start)
            for name, _, row_step, *_ in self._model.demands()
            for start, stop in rounded[self._origins[name]].chunks(row_step)
        )

    def advance(self, seconds: float) -> Engine | None:
        """Works for about so long, and returns the copy once it is whole."""
        end = time.perf_counter() + seconds
        while self._chunks:
            name, first_row, n_rows = self._chunks[0]
            self._model.round_from(self._source, self._origins[name], name, first_row, n_rows)
            self._chunks.popleft()
            if time.perf_counter() > end:
                return None
        return Engine(self._model, self._recipe, {}, self._target)
