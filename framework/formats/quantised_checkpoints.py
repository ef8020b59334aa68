"""FP8, MXFP4 and NVFP4 checkpoints, offered under the names that their unquantised originals have.

The tools that write them differ in their names, so a weight's encoding is told by its tensors' types.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from framework.errors import FormatError, UnsupportedError, blaming
from framework.formats.metadata import Metadata
from framework.formats.safetensors import Entry
from framework.formats.small_floats import E4M3, E5M2, E8M0, Scales, from_eight_bits, from_four_bits
from framework.formats.tensor import Shape, Tensor
from framework.formats.types import TensorType
from framework.formats.weight_scales import ACTIVATION_SCALES, scale_name
from framework.validation import is_integer

_METHODS = ("fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "compressed-tensors", "modelopt", "modelopt_mixed")
_UNUSED = (*ACTIVATION_SCALES, "activation_scale", ".input_global_scale", ".input_scale_ub", ".qscale_act")
_ADVICE = "use the original weights with quantize=, or a GGUF"


@attrs.frozen
class Decoded:
    """Stands in for the records that one tensor is made from."""

    name: str
    make: Callable[[], Tensor]

    def tensor(self) -> Tensor:
        with blaming(self.name):
            return self.make()


def block_sizes(config: Metadata) -> list[Shape]:
    """Those that the checkpoint states for its scales. Raises for a kind of quantisation that is not read."""
    stated = config.get("quantization_config") or config.nested("text_config").get("quantization_config")
    if not stated:
        return []
    method = (
        stated.get("quant_method", "quant_algo" in stated and "modelopt")
        if isinstance(stated, dict)
        else None
    )
    if method not in _METHODS:
        raise UnsupportedError(
            f"checkpoints quantised with {method or 'quantization_config'} are not implemented; {_ADVICE}"
        )
    settings = Metadata(stated)
    if (
        settings.get("transform_config")
        or settings.nested("sparsity_config").text("format", "dense") != "dense"
    ):
        raise UnsupportedError(f"rotated and sparse checkpoints are not implemented; {_ADVICE}")
    groups = settings.nested("config_groups")
    schemes = [groups.nested(name).nested("weights") for name in settings.get("config_groups") or ()]
    if any(each.text("type", "float") != "float" for each in schemes):
        raise UnsupportedError(
            f"checkpoints quantised with {method} to integers are not implemented; {_ADVICE}"
        )
    sizes: list[Any] = [settings.get("weight_block_size"), *(each.get("block_structure") for each in schemes)]
    return [
        (size[1], size[0])
        for size in sizes
        if isinstance(size, list) and len(size) == 2 and all(is_integer(each) and each > 0 for each in size)
    ]


def decoded(entries: Mapping[str, Entry], blocks: list[Shape]) -> dict[str, Entry | Decoded]:
    """`entries`, with each weight's records joined. An NVFP4 weight keeps its one factor as `NAME.scale`."""
    result: dict[str, Entry | Decoded] = dict(entries)

    def take(*names: str) -> Entry | None:
        for name in names:
            if name in entries and name in result:
                del result[name]
                return entries[name]
        return None

    for name, entry in entries.items():
        if name not in result:
            continue
        if entry.dtype == "U8" and name.endswith("_blocks"):
            stem = name.removesuffix("_blocks")
            if scales := take(f"{stem}_scales"):
                del result[name]
                # Some tools save such a checkpoint again with the suffix doubled.
                result[stem.removesuffix("_blocks")] = Decoded(
                    name, functools.partial(_experts, entry, scales)
                )
        elif entry.dtype == "U8" and name.endswith((".weight", ".weight_packed")):
            weight = name.removesuffix("_packed")
            if scales := take(f"{weight}_scale"):
                del result[name]
                result[weight] = Decoded(name, functools.partial(_four_bits, entry, scales))
                if whole := take(f"{weight}_scale_2"):
                    result[scale_name(weight)] = whole
                elif divisor := take(f"{weight}_global_scale"):
                    result[scale_name(weight)] = Decoded(name, functools.partial(_reciprocal, divisor))
                elif scales.dtype == E4M3:
                    raise FormatError(f"{name} has no global scale: the checkpoint is incomplete")
        elif entry.dtype in (E4M3, E5M2) and not name.endswith("_scale"):
            scales = take(f"{name}_scale_inv", f"{name}_scale", name.removesuffix("weight") + "qscale_weight")
            result[name] = Decoded(name, functools.partial(_eight_bits, entry, scales, blocks))
    if any(isinstance(each, Decoded) for each in result.values()):
        return {name: each for name, each in result.items() if not name.endswith(_UNUSED)}
    return result


def _eight_bits(codes: Entry, scales: Entry | None, blocks: list[Shape]) -> Tensor:
    stored = codes.as_bytes()
    if scales is None:
        if blocks:
            raise FormatError("its scales are missing: the checkpoint is incomplete")
        return from_eight_bits(stored, codes.dtype)
    factors = scales.as_bytes() if scales.dtype in ("U8", E8M0) else scales.tensor()
    counts, n_dims = scales.shape, len(codes.shape)
    if len(counts) == 2 * n_dims and set(counts[::2]) == {1}:
        counts = counts[1::2]  # shaped for broadcasting over blocks
    counts = (1,) * n_dims if factors.size == 1 else (1,) * (n_dims - len(counts)) + counts
    if len(counts) != n_dims or n_dims > 3:
        raise FormatError(
            f"scales of shape {list(scales.shape)} do not fit a tensor of shape {list(codes.shape)}"
        )
    return from_eight_bits(stored, codes.dtype, Scales.fitting(factors, counts, codes.shape, blocks))


def _four_bits(nibbles: Entry, scales: Entry) -> Tensor:
    if scales.dtype not in (E4M3, E8M0, "U8"):
        raise UnsupportedError(f"packed weights with {scales.dtype} scales are not implemented; {_ADVICE}")
    kind = TensorType.NVFP4 if scales.dtype == E4M3 else TensorType.MXFP4
    return from_four_bits(kind, nibbles.as_bytes(), scales.as_bytes())


def _reciprocal(divisor: Entry) -> Tensor:
    return divisor.tensor().mapped(np.reciprocal)


def _experts(blocks: Entry, scales: Entry) -> Tensor:
    """transformers holds each expert transposed, so transposing this gives MXFP4 again."""
    if len(blocks.shape) != 4:
        raise FormatError(f"{list(blocks.shape)} is not the shape of a stack of MXFP4 blocks")
    nibbles = blocks.as_bytes((blocks.shape[0] * blocks.shape[1], *blocks.shape[2:]))
    return from_four_bits(TensorType.MXFP4, nibbles, scales.as_bytes()).transposed()
