"""Writes GGUF files of random weights. Speed depends on shapes and types, not on what a model has learnt."""

import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from .layouts import tensors
from .parts import LAYER_NORMED, Tensor
from .shapes import Shape
from .vocabulary import add_vocabulary

# The deviation of a block of random bits whose scale is 1.
UNIT_DEVIATION = {
    Type.Q4_0: 4.6,
    Type.Q4_1: 4.6,
    Type.Q5_0: 9.2,
    Type.Q5_1: 9.2,
    Type.Q8_0: 74.0,
    Type.Q4_K: 168.0,
    Type.Q5_K: 337.0,
    Type.Q6_K: 1366.0,
    Type.IQ1_S: 7.21,
    Type.IQ2_XXS: 53.1,
    Type.IQ2_S: 56.5,
    Type.IQ3_XXS: 142.0,
    Type.IQ3_S: 140.0,
    Type.IQ4_XS: 1250.0,
    Type.TQ2_0: 1.22,
    Type.MXFP4: 2.92,
}
# The minimum that centres such a block on zero, in the types that store one.
UNIT_MINIMUM = {Type.Q4_1: -7.5, Type.Q5_1: -15.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5}


def model_file(folder: Path, shape: Shape, quantization: str) -> Path:
    """The file's path, after writing it if the folder does not have it yet."""
    path = folder / f"{shape.name}-{quantization.lower()}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write_model(partial, shape, quantization)
        partial.replace(path)
    return path


def write_model(path: Path, shape: Shape, quantization: str) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_name(f"{shape.label}, random weights")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}".replace("MXFP4", "MXFP4_MOE")])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_dimensions(writer, shape)
    add_vocabulary(writer, shape)
    layout = list(tensors(shape, quantization))
    for tensor in layout:
        writer.add_tensor_info(tensor.name, tensor.ne[::-1], np.dtype("f4"), tensor.size, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for tensor in layout:
        writer.write_tensor_data(random_data(tensor, rng))
    writer.close()


def add_dimensions(writer: gguf.GGUFWriter, shape: Shape) -> None:
    epsilon = "layer_norm_epsilon" if shape.architecture in LAYER_NORMED else "layer_norm_rms_epsilon"
    keys = {
        "context_length": shape.context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.feed_forward,
        "block_count": shape.layers,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        f"attention.{epsilon}": 1e-5,
        **shape.metadata,
    }
    adders: dict[type, Any] = {
        list: writer.add_array,
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
    }
    for key, value in keys.items():
        adders[type(value)](f"{shape.architecture}.{key}", value)


def random_data(tensor: Tensor, rng: np.random.Generator) -> NDArray[Any]:
    if tensor.type == Type.F32:
        return rng.standard_normal(math.prod(tensor.ne), np.float32) * tensor.deviation + tensor.mean
    bits = rng.bit_generator.random_raw(-(-tensor.size // 8)).view(np.uint8)[: tensor.size]
    if tensor.type in (Type.F16, Type.BF16):
        return as_floats(bits.view(np.uint16), tensor)
    return as_blocks(bits.reshape(-1, gguf.GGML_QUANT_SIZES[tensor.type][1]), tensor, rng)


def as_floats(bits: NDArray[np.uint16], tensor: Tensor) -> NDArray[np.uint16]:
    """Keeps the random sign and mantissa, and fixes the exponent, so that no value is special or denormal."""
    mantissa_bits, bias = (10, 15) if tensor.type == Type.F16 else (7, 127)
    bits &= 0x8000 | ((1 << mantissa_bits) - 1)
    bits |= (bias + round(math.log2(tensor.deviation / 1.5))) << mantissa_bits
    return bits


def as_blocks(blocks: NDArray[np.uint8], tensor: Tensor, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Keeps the random quants, and sets the scales so that weights have the right deviation around zero."""
    if tensor.type == Type.Q8_0:
        quants = blocks.view(np.int8)
        np.maximum(quants, -127, out=quants)  # Quantisers never write -128, and kernels rely on that.
    if tensor.type in (Type.Q4_K, Type.Q5_K):
        # Each sub-block's 6-bit minimum copies its 6-bit scale.
        words = blocks.view(np.uint32)
        words[:, 2] = words[:, 1]
        words[:, 3] = (words[:, 3] & 0x0F0F0F0F) * 0x11

    scales = (rng.random(len(blocks), np.float32) + 0.5) * (tensor.deviation / UNIT_DEVIATION[tensor.type])
    if tensor.type == Type.MXFP4:
        blocks[:, 0] = 127 + np.round(np.log2(scales))  # The scale is a power of two.
        return blocks
    halves = blocks.view(np.float16)
    if tensor.type in UNIT_MINIMUM:
        halves[:, 0] = scales
        halves[:, 1] = scales * UNIT_MINIMUM[tensor.type]
    else:
        scales[::2] *= -1  # The quants of most such types average half a step off zero.
        halves[:, -1 if tensor.type in (Type.Q6_K, Type.TQ2_0) else 0] = scales
    return blocks
