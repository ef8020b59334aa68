"""Engines that guess for another one, and share its weights or its cache."""

import collections
import time
from collections.abc import Collection, Mapping

import attrs

from framework.errors import OutOfMemoryError, UnsupportedError, VersionMismatchError
from framework.formats.file import Bytes
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import folded, scaled_weights
from framework.loading.identify import Identified
from framework.native.bindings import native
from framework.native.library import load_model_code
from framework.plugin.architecture import EMBEDDINGS, OUTPUT, Predictor
from framework.runtime.devices.device import CPU, gibibytes
from framework.runtime.devices.hosts import Recipe
from framework.runtime.engine import Engine
from framework.runtime.options import LoadOptions
from framework.runtime.start import as_lists, fill, prepared

_UNROUNDED = {TensorType.F32.id, TensorType.F16.id, TensorType.BF16.id}
_ROUNDED = TensorType.Q4_0


def beside(
    target: native.Engine, recipe: Recipe, shared: Mapping[str, str], shares_cache: bool
) -> native.Engine:
    """`shared` has the draft's name for each weight that it takes from the target, and the target's."""
    extension, *rest = attrs.astuple(recipe, recurse=False)
    return native.Engine(
        load_model_code(extension), *rest, target=target, shared=shared, shares_cache=shares_cache
    )  # type: ignore[misc]


def require_sharing(target: Engine) -> native.Engine:
    if not (target.in_process and target.is_exact):
        raise UnsupportedError(
            "a predictor runs only beside a model that is wholly in this machine's memory, on our CPU kernels"
        )
    return target.in_process


def start_predictor(
    target: Engine, found: Identified, predictor: Predictor, options: LoadOptions, room: float
) -> Engine:
    """`room` is the bytes that its own weights may take."""
    origins = {id(tensor): name for name, tensor in found.checkpoint.tensors.items()}
    own = {name: tensor for name, tensor in predictor.tensors.items() if id(tensor) not in origins}
    own = folded(own, scaled_weights(own))
    own = prepared(own, options.quantize, predictor.blueprint, found.checkpoint.settings)
    if (size := sum(tensor.nbytes for tensor in own.values())) > room:
        raise OutOfMemoryError(f"there is no room in memory for its {gibibytes(size)} of weights")
    taken = {name: origins[id(tensor)] for name, tensor in predictor.tensors.items() if id(tensor) in origins}
    recipe = attrs.evolve(
        target.recipe,
        extension=predictor.extension or target.recipe.extension,
        settings=as_lists(predictor.blueprint.settings),
        tensors=[(name, tensor.type.id, tensor.shape, CPU) for name, tensor in own.items()],
    )
    model = beside(require_sharing(target), recipe, _as_loaded(target, taken), predictor.reads_cache)
    if (model.n_vocab(), model.width()) != (target.n_vocab, target.width):
        raise VersionMismatchError("its vocabulary or its states are not of the model's size")
    fill(model, own, attrs.evolve(options, mmap=False, progress=None), interleave=False)
    if options.mlock:
        model.lock_in_memory()
    return Engine(model, recipe, {}, cache_owner=target if predictor.reads_cache else None)


def _as_loaded(target: Engine, taken: Mapping[str, str]) -> dict[str, str]:
    """Loading may have folded a weight's scale into it, or put an adapter beside it."""
    shared = {ours: theirs for ours, theirs in taken.items() if theirs in target.devices}
    layers = {theirs.removesuffix("weight"): ours.removesuffix("weight") for ours, theirs in shared.items()}
    for name in target.devices:
        layer, dot, child = name.rpartition(".")
        if layer + dot in layers:
            shared[layers[layer + dot] + child] = name
    return shared


def _unread(start: int, stop: int) -> Bytes:
    raise NotImplementedError("its rows come from the engine")


def roundable(engine: Engine, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The shapes of those `matrices` that a 4-bit copy would hold."""
    demands = engine.in_process.demands() if engine.in_process and engine.is_exact else ()
    return {
        name: Tensor(_ROUNDED, matrices[name].shape, _unread)
        for name, kind, _, is_unpacked, _ in demands
        if name in matrices and kind in _UNROUNDED and not is_unpacked and not matrices[name].width % 32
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
        declared = [(name, _ROUNDED.id, rounded[origin].shape, CPU) for name, origin in self._origins.items()]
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
        return Engine(self._model, self._recipe, {}, cache_owner=self._target)
