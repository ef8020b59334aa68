"""Streams a checkpoint's weights into a new engine, a chunk at a time, so that they are in memory once."""

import os
from collections.abc import Mapping, Sequence

from framework.adapters.adapter import as_adapters
from framework.adapters.reading import read_adapters
from framework.errors import OptionError, UnsupportedError
from framework.formats.conversion import STORAGE_ONLY, require_finite
from framework.formats.file import Bytes
from framework.formats.quantisation import quantised
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.identify import Identified, blaming
from framework.options import LoadOptions
from framework.progress import meter
from framework.runtime.cpu import available_cores
from framework.runtime.engine import Engine
from framework.runtime.library import load_model_code
from framework.runtime.native import native

_ALIGNMENT = 32  # what ggml needs of memory that it uses in place
# Each mapping keeps a file descriptor open.
_SMALLEST_BORROWED = 1 << 20
_MOST_BORROWED = 128


def kernel_sets() -> list[str]:
    """The kernels that this CPU can run, fastest first."""
    return [*native.kernel_sets(), "ggml"]


def start_engine(found: Identified, options: LoadOptions) -> Engine:
    architecture, checkpoint, blueprint = found.reading.architecture, found.checkpoint, found.blueprint
    kernels = options.kernels or os.environ.get("FRAMEWORK_KERNELS") or kernel_sets()[0]
    if kernels not in kernel_sets():
        raise OptionError(f"kernels must be one of {', '.join(kernel_sets())} on this CPU, not {kernels!r}")
    threads = options.threads or available_cores()
    adaptation = read_adapters(as_adapters(options.lora), found)
    tensors = {
        name: tensor.converted(TensorType.F32) if tensor.type in STORAGE_ONLY else tensor
        for name, tensor in adaptation.replace(checkpoint.tensors).items()
    }
    if options.quantize:
        tensors = quantised(tensors, options.quantize, blueprint.matrices(tensors), blueprint.n_layer)
    adapters = adaptation.apart()
    tensors |= adapters
    model = native.Engine(
        load_model_code(architecture.extension),
        {key: value if isinstance(value, Sequence) else [value] for key, value in blueprint.settings.items()},
        [(name, tensor.type.id, tensor.shape) for name, tensor in tensors.items()],
        kernels,
        TensorType[(options.cache_type or blueprint.cache_type).upper()].id,
        threads,
    )
    for name in sorted(adapters.keys() - {name for name, *_ in model.demands()}):
        raise UnsupportedError(
            f"this architecture cannot run an adapter on {name.rpartition('.')[0]}; merge it with convert"
        )
    borrowed = _fill(model, tensors, options)
    if options.mlock:
        model.lock_in_memory()
    return Engine(model, borrowed, threads, kernels)


def _fill(model: native.Engine, tensors: Mapping[str, Tensor], options: LoadOptions) -> list[Bytes]:
    """Returns the mapped pages that the engine uses in place, which must outlive it."""
    borrowed: dict[str, Bytes] = {}
    wanted: list[tuple[str, Tensor, int]] = []
    for name, kind, row_step, can_borrow in model.demands():
        tensor = tensors[name].converted(TensorType.from_id(kind))
        wanted.append((name, tensor, row_step))
        if (
            can_borrow
            and tensor.is_mapped
            and tensor.nbytes >= _SMALLEST_BORROWED
            and len(borrowed) < _MOST_BORROWED
        ):
            pages = tensor.read(0, tensor.n_rows)
            if pages.ctypes.data % _ALIGNMENT == 0:
                model.borrow(name, pages)
                borrowed[name] = pages
    model.allocate()

    advance = meter(options.progress, sum(tensor.nbytes for _, tensor, _ in wanted), "loading")
    # The file's order, so that a disk reads straight on.
    order = {name: index for index, name in enumerate(tensors)}
    for name, tensor, row_step in sorted(wanted, key=lambda each: order[each[0]]):
        for start, stop in tensor.chunks(row_step):
            with blaming(name):
                if options.check_tensors:
                    require_finite(tensor.floats(start, stop))
                if name not in borrowed:
                    model.write(name, start, tensor.read(start, stop))
            advance((stop - start) * tensor.row_bytes)
    return list(borrowed.values())
