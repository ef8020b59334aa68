"""The tensors that each architecture's GGUF file holds, with the types that llama-quantize gives them.

Its IQ and ternary files mix several types. Here their layers have only the one named, so that a row times it.
"""

import math
from collections.abc import Callable, Iterator

import attrs
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from .shapes import Shape

RMS_NORMED = ("llama", "qwen2", "qwen3")


@attrs.frozen
class Tensor:
    name: str
    ne: tuple[int, ...]
    """Dimensions, fastest first."""
    type: Type = Type.F32
    mean: float = 0.0
    deviation: float = 0.05

    @property
    def size(self) -> int:
        block_length, block_size = GGML_QUANT_SIZES[self.type]
        return math.prod(self.ne) // block_length * block_size


@attrs.frozen
class Part:
    """Describes the tensors of one layer, or with no layer those around the stack."""

    shape: Shape
    quantization: str
    layer: int | None = None

    def vector(self, name: str, *ne: int, mean: float = 0.0, suffix: str = "weight") -> Tensor:
        prefix = "" if self.layer is None else f"blk.{self.layer}."
        return Tensor(f"{prefix}{name}.{suffix}", ne or (self.shape.width,), mean=mean)

    def matrix(self, name: str, *ne: int, type: Type | None = None) -> Tensor:
        # This deviation keeps activations near 1 through any number of layers.
        tensor = attrs.evolve(self.vector(name, *ne), deviation=ne[0] ** -0.5)
        return attrs.evolve(tensor, type=self._mixed_type(name) if type is None else type)

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = False) -> Iterator[Tensor]:
        yield self.matrix(name, inputs, outputs)
        if bias:
            yield self.vector(name, outputs, suffix="bias")

    def norm(self, name: str) -> Iterator[Tensor]:
        yield self.vector(name, mean=1.0)
        if self.shape.architecture not in (*RMS_NORMED, "mpt"):
            yield self.vector(name, suffix="bias")

    def _mixed_type(self, name: str) -> Type:
        shape, base = self.shape, Type[self.quantization.removesuffix("_M")]
        if base in (Type.F16, Type.BF16, Type.Q8_0):
            return base
        if name == ("token_embd" if shape.tied else "output"):
            if shape.width % 256 or shape.architecture == "falcon":
                return Type.Q8_0
            return Type.Q5_K if base in (Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_S, Type.IQ3_XXS) else Type.Q6_K
        if self.quantization.endswith("_M") and name in ("attn_v", "ffn_down") and self.layer is not None:
            first, last = shape.layers // 8, 7 * shape.layers // 8
            if not first <= self.layer < last or (self.layer - first) % 3 == 2:
                return Type.Q6_K
        return base


def gated_layer(part: Part) -> Iterator[Tensor]:
    shape = part.shape
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield from part.norm("attn_norm")
    for name, outputs in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
        yield from part.linear(name, shape.width, outputs, bias=shape.architecture == "qwen2")
    if shape.architecture == "qwen3":
        yield part.vector("attn_q_norm", shape.head_size, mean=1.0)
        yield part.vector("attn_k_norm", shape.head_size, mean=1.0)
    yield part.matrix("attn_output", queries, shape.width)
    yield from part.norm("ffn_norm")
    yield part.matrix("ffn_gate", shape.width, shape.feed_forward)
    yield part.matrix("ffn_up", shape.width, shape.feed_forward)
    yield part.matrix("ffn_down", shape.feed_forward, shape.width)


def gelu_layer(part: Part) -> Iterator[Tensor]:
    shape = part.shape
    bias = shape.architecture not in ("falcon", "mpt")
    yield from part.norm("attn_norm")
    yield from part.linear(
        "attn_qkv", shape.width, (shape.heads + 2 * shape.kv_heads) * shape.head_size, bias
    )
    yield from part.linear("attn_output", shape.width, shape.width, bias)
    if shape.architecture != "falcon":
        yield from part.norm("ffn_norm")
    yield from part.linear("ffn_up", shape.width, shape.feed_forward, bias)
    yield from part.linear("ffn_down", shape.feed_forward, shape.width, bias)


def rwkv_layer(part: Part) -> Iterator[Tensor]:
    width, feed_forward = part.shape.width, part.shape.feed_forward
    for name in ("attn_norm", "attn_norm_2", "time_mix_ln"):
        yield from part.norm(name)
    for name in ("receptance", "key", "value", "output"):
        yield part.matrix(f"time_mix_{name}", width, width)
    yield part.vector("channel_mix_lerp_k", mean=0.5)
    yield part.matrix("channel_mix_key", width, feed_forward)
    yield part.matrix("channel_mix_value", feed_forward, width)


def rwkv6_layer(part: Part) -> Iterator[Tensor]:
    shape, width = part.shape, part.shape.width
    mix_rank, decay_rank = (int(shape.metadata[f"time_{key}_extra_dim"]) for key in ("mix", "decay"))
    yield from rwkv_layer(part)
    yield part.vector("time_mix_lerp_x", mean=0.5)
    yield part.vector("time_mix_lerp_fused", width, 1, 1, 5, mean=0.5)
    yield part.matrix("time_mix_w1", width, 5 * mix_rank, type=Type.F32)
    yield part.vector("time_mix_w2", mix_rank, width, 5)
    yield part.vector("time_mix_decay", mean=-3.0)
    yield part.matrix("time_mix_decay_w1", width, decay_rank, type=Type.F32)
    yield part.matrix("time_mix_decay_w2", decay_rank, width, type=Type.F32)
    yield part.vector("time_mix_first", shape.head_size, width // shape.head_size, mean=0.5)
    yield part.matrix("time_mix_gate", width, width)
    yield part.vector("channel_mix_lerp_r", mean=0.5)
    yield part.matrix("channel_mix_receptance", width, width)


def rwkv7_layer(part: Part) -> Iterator[Tensor]:
    width = part.shape.width
    yield from rwkv_layer(part)
    yield part.vector("time_mix_lerp_fused", width, 1, 1, 6, mean=0.5)
    value_key = "value_residual_mix" if part.layer else "iclr"  # Layer 0's pair is an unused copy of a1, a2.
    for letter, key in (("w", "decay"), ("a", "iclr"), ("v", value_key), ("g", "gate")):
        rank = int(part.shape.metadata[f"attention.{key}_lora_rank"])
        type = Type.F32 if letter == "w" else Type.F16
        yield part.matrix(f"time_mix_{letter}1", width, rank, type=type)
        yield part.matrix(f"time_mix_{letter}2", rank, width, type=type)
    for name, mean in (("w0", -2.0), ("a0", 0.0), ("v0", 0.0), ("k_k", 0.8), ("k_a", 1.0), ("r_k", 0.0)):
        yield part.vector(f"time_mix_{name}", mean=mean)


LAYERS: dict[str, Callable[[Part], Iterator[Tensor]]] = {
    **dict.fromkeys(RMS_NORMED, gated_layer),
    **dict.fromkeys(("gpt2", "gptneox", "falcon", "mpt", "starcoder"), gelu_layer),
    "rwkv6": rwkv6_layer,
    "rwkv7": rwkv7_layer,
}


def tensors(shape: Shape, quantization: str) -> Iterator[Tensor]:
    outer = Part(shape, quantization)
    yield outer.matrix("token_embd", shape.width, shape.vocabulary)
    if shape.architecture in ("gpt2", "starcoder"):
        yield outer.matrix("position_embd", shape.width, shape.context, type=Type.F32)
    if shape.architecture.startswith("rwkv"):
        yield from outer.norm("token_embd_norm")
    for layer in range(shape.layers):
        yield from LAYERS[shape.architecture](Part(shape, quantization, layer))
    yield from outer.norm("output_norm")
    if not shape.tied:
        yield outer.matrix("output", shape.width, shape.vocabulary)


def weight_bytes_per_token(shape: Shape, quantization: str) -> int:
    """What one forward pass reads: every tensor but the tables that it only takes a row from."""
    tables = ["position_embd.weight"] + ([] if shape.tied else ["token_embd.weight"])
    return sum(tensor.size for tensor in tensors(shape, quantization) if tensor.name not in tables)
