"""Starts a predictor beside its model."""

from collections.abc import Mapping

import attrs

from framework.errors import OutOfMemoryError, UnsupportedError, VersionMismatchError
from framework.formats.weight_scales import folded, scaled_weights
from framework.loading.identify import Identified
from framework.native.bindings import native
from framework.plugin.architecture import Predictor
from framework.runtime.devices.device import CPU, gibibytes
from framework.runtime.engine import Engine
from framework.runtime.options import LoadOptions
from framework.runtime.sharing import beside
from framework.runtime.start import as_lists, fill, prepared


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
    return Engine(model, recipe, {}, target)


def _as_loaded(target: Engine, taken: Mapping[str, str]) -> dict[str, str]:
    """Loading may have folded a weight's scale into it, or put an adapter beside it."""
    shared = {ours: theirs for ours, theirs in taken.items() if theirs in target.devices}
    layers = {theirs.removesuffix("weight"): ours.removesuffix("weight") for ours, theirs in shared.items()}
    for name in target.devices:
        layer, dot, child = name.rpartition(".")
        if layer + dot in layers:
            shared[layers[layer + dot] + child] = name
    return shared
