"""Streams a checkpoint's weights into a new engine, a chunk at a time, so that they are in memory once."""

import collections
import logging
import os
from collections.abc import Mapping, Sequence
from typing import cast

from framework import system
from framework.errors import OptionError, PluginError, UnsupportedError, blaming
from framework.formats.codecs import STORAGE_ONLY, require_finite
from framework.formats.file import File
from framework.formats.metadata import Metadata
from framework.formats.quantisation import quantised
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import folded, scale_name, scaled_weights
from framework.loading.identify import Identified
from framework.native.bindings import native
from framework.native.cpu import available_cores
from framework.plugin.architecture import Blueprint
from framework.plugin.transformer import Settings
from framework.progress import meter
from framework.runtime.borrowing import Borrower, borrow
from framework.runtime.devices.device import CPU, gibibytes
from framework.runtime.devices.hosts import Recipe, ThisProcess, may_have_devices
from framework.runtime.devices.opening import open_host
from framework.runtime.engine import Engine
from framework.runtime.options import LoadOptions

logger = logging.getLogger(__name__)


def kernel_sets() -> list[str]:
    """The kernels that this CPU can run, fastest first."""
    return [*native.kernel_sets(), "ggml"]


def start_engine(found: Identified, options: LoadOptions) -> Engine:
    architecture, blueprint = found.reading.architecture, found.blueprint
    kernels = options.kernels or os.environ.get("FRAMEWORK_KERNELS") or kernel_sets()[0]
    if kernels not in kernel_sets():
        raise OptionError(f"kernels must be one of {', '.join(kernel_sets())} on this CPU, not {kernels!r}")
    nodes = system.numa_nodes() if options.numa else []
    if options.numa == "isolate" and nodes:
        system.confine_threads(max(nodes, key=len))
    threads = options.threads or available_cores()
    weights, adapters = _adapted(found, options.lora)
    tensors = prepared(weights, options.quantize, blueprint, found.checkpoint.settings) | adapters
    settings = as_lists(blueprint.settings)

    def recipe(placed: Mapping[str, str]) -> Recipe:
        declared = [(name, each.type.id, each.shape, placed.get(name, CPU)) for name, each in tensors.items()]
        cache_type = TensorType[(options.cache_type or blueprint.cache_type).upper()].id
        return Recipe(architecture.extension, settings, declared, kernels, cache_type, threads)

    if scaled := scaled_weights(weights):
        # A scale that the model's blocks do not apply goes into its weights. Tied embeddings have two uses.
        applied = {name for name, *_ in ThisProcess().engine(recipe({})).demands()} - {"token_embd.scale"}
        weights = folded(weights, [name for name in scaled if scale_name(name) not in applied])
        tensors = prepared(weights, options.quantize, blueprint, found.checkpoint.settings) | adapters

    with open_host(options) as host:
        placed: dict[str, str] = {}
        may_choose = options.device_is("auto") and options.gpu_layers != 0 and may_have_devices()
        if may_choose or options.asks_for_devices or options.tensor_devices:
            from framework.runtime.planning import plan, room_left

            placed = plan(host, tensors, blueprint, options, ThisProcess().engine(recipe({})))
        model = host.engine(recipe(placed))
        if model.is_encoder() != architecture.is_encoder:
            raise PluginError(
                f"the architecture {architecture.name} must say is_encoder=True if its C++ model ends with "
                "hidden_states(), and only then"
            )
        for name in sorted(adapters.keys() - {name for name, *_ in model.demands()}):
            raise UnsupportedError(
                f"this architecture cannot run an adapter on {name.rpartition('.')[0]}; merge it with convert"
            )
        if placed:
            _report(model, tensors)
            if options.offload_batch is not None:
                model.offload_from(options.offload_batch)
        borrowed = fill(model, tensors, options, interleave=options.numa == "distribute" and len(nodes) > 1)
        if options.mlock:
            model.lock_in_memory()
        if borrowed:
            model = cast("native.Engine", Borrower(model, borrowed.values()))
        return Engine(model, recipe(placed), room_left(host) if placed else {})


def as_lists(settings: Settings) -> dict[str, Sequence[float]]:
    return {key: value if isinstance(value, Sequence) else [value] for key, value in settings.items()}


def prepared(
    weights: Mapping[str, Tensor], recipe: str | None, blueprint: Blueprint, stated: Metadata
) -> dict[str, Tensor]:
    """In the types that they are to run in."""
    tensors = {
        name: tensor.converted(TensorType.F32) if tensor.type in STORAGE_ONLY else tensor
        for name, tensor in weights.items()
    }
    if recipe is None:
        return tensors
    return quantised(tensors, recipe, blueprint.matrices(tensors), blueprint.n_layer, stated)


def _adapted(found: Identified, lora: object) -> tuple[Mapping[str, Tensor], dict[str, Tensor]]:
    """The model's tensors, and the adapters' that run beside them."""
    if lora is None:
        return found.checkpoint.tensors, {}
    from framework.loading.adapters.adapter import as_adapters
    from framework.loading.adapters.reading import read_adapters

    adaptation = read_adapters(as_adapters(lora), found)
    return adaptation.replace(found.checkpoint.tensors), adaptation.apart()


def _report(model: native.Engine, tensors: Mapping[str, Tensor]) -> None:
    sizes: collections.Counter[str] = collections.Counter()
    for name, *_, device in model.demands():
        sizes[device] += tensors[name].nbytes
    logger.info("weights: %s", ", ".join(f"{gibibytes(size)} on {device}" for device, size in sizes.items()))


def fill(
    model: native.Engine, tensors: Mapping[str, Tensor], options: LoadOptions, interleave: bool
) -> dict[str, File]:
    """Returns the tensors that the engine reads in place, with their files."""
    demands = model.demands()
    wanted = [
        (name, tensors[name].converted(TensorType.from_id(kind)), step) for name, kind, step, *_ in demands
    ]
    borrowed = {}
    if options.mmap and not options.mlock and isinstance(model, native.Engine):
        on_cpu = {name for name, *_, device in demands if device == CPU}
        borrowed = borrow(model, {name: tensor for name, tensor, _ in wanted if name in on_cpu})
    model.allocate(interleave)

    advance = meter(options.progress, sum(tensor.nbytes for _, tensor, _ in wanted), "loading")
    # The file's order, so that a disk reads straight on.
    order = {name: index for index, name in enumerate(tensors)}
    for name, tensor, row_step in sorted(wanted, key=lambda each: order[each[0]]):
        for start, stop in tensor.chunks(row_step):
            with blaming(name):
                if options.check_tensors:
                    require_finite(tensor.floats(start, stop))
                if name not in borrowed:
                    _copy_rows(model, name, tensor, start, stop)
            advance((stop - start) * tensor.row_bytes)
    return borrowed


def _copy_rows(model: native.Engine, name: str, tensor: Tensor, start: int, stop: int) -> None:
    # An engine in this process reads for itself, on all threads. If that fails, reading here says why.
    if (stored := tensor.stored) and isinstance(model, native.Engine):
        offset = stored.offset + start * stored.row_bytes
        if model.read(name, start, stop - start, stored.file.descriptor, offset):
            return stored.file.require_unchanged()
    return model.write(name, start, tensor.read(start, stop))
