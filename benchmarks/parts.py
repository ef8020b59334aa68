"""Describes a GGUF file's tensors, with the types that llama-quantize gives them.

Its IQ and ternary files mix several types. Here their layers have only the one named, so that a row times it.
"""

import math
from collections.abc import Iterator, Sequence

import attrs
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from .shapes import Shape

NORMS_WITH_BIAS = ("gpt2", "gptneox", "falcon", "starcoder", "rwkv6", "rwkv7")
LAYER_NORMED = (*NORMS_WITH_BIAS, "mpt")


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

    def number(self, key: str) -> int:
        """This layer's value of a key that has one for each."""
        values = self.shape.metadata[key]
        assert isinstance(values, Sequence)
        return int(values[self.layer or 0])

    def vector(self, name: str, *ne: int, mean: float = 0.0, suffix: str = "weight") -> Tensor:
        prefix = "" if self.layer is None else f"blk.{self.layer}."
        return Tensor(f"{prefix}{name}.{suffix}".rstrip("."), ne or (self.shape.width,), mean=mean)

    def matrix(self, name: str, *ne: int, type: Type | None = None) -> Tensor:
        # This deviation keeps activations near 1 through any number of layers.
        tensor = attrs.evolve(self.vector(name, *ne), deviation=ne[0] ** -0.5)
        return attrs.evolve(
            tensor, type=self._fitting(self._mixed_type(name), ne[0]) if type is None else type
        )

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = False) -> Iterator[Tensor]:
        yield self.matrix(name, inputs, outputs)
        if bias:
            yield self.vector(name, outputs, suffix="bias")

    def norm(self, name: str) -> Iterator[Tensor]:
        yield self.vector(name, mean=1.0)
        if self.shape.architecture in NORMS_WITH_BIAS:
            yield self.vector(name, suffix="bias")

    @staticmethod
    def _fitting(type: Type, width: int) -> Type:
        fallbacks = {Type.Q4_K: Type.Q5_0, Type.Q6_K: Type.Q8_0}
        return fallbacks[type] if width % GGML_QUANT_SIZES[type][0] else type

    def _mixed_type(self, name: str) -> Type:
        shape, base = self.shape, Type[self.quantization.removesuffix("_M")]
        if base in (Type.F16, Type.BF16, Type.Q8_0):
            return base
        if base == Type.MXFP4 and shape.number("expert_count"):
            return base if name.endswith("_exps") else Type.Q8_0
        if name == ("token_embd" if shape.tied else "output"):
            if shape.width % 256 or shape.architecture == "falcon":
                return Type.Q8_0
            return Type.Q5_K if base in (Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_S, Type.IQ3_XXS) else Type.Q6_K
        if (
            self.quantization.endswith("_M")
            and (name == "attn_v" or "ffn_down" in name)
            and self.layer is not None
        ):
            first, last = shape.layers // 8, 7 * shape.layers // 8
            if not first <= self.layer < last or (self.layer - first) % 3 == 2:
                return Type.Q6_K
        return base
