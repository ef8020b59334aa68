"""The tensors that each architecture's GGUF file holds."""

from collections.abc import Callable, Iterator

from gguf import GGMLQuantizationType as Type

from . import modern_layouts
from .parts import Part, Tensor
from .shapes import Shape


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
    mix_rank, decay_rank = (shape.number(f"time_{key}_extra_dim") for key in ("mix", "decay"))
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
        rank = part.shape.number(f"attention.{key}_lora_rank")
        type = Type.F32 if letter == "w" else Type.F16
        yield part.matrix(f"time_mix_{letter}1", width, rank, type=type)
        yield part.matrix(f"time_mix_{letter}2", rank, width, type=type)
    for name, mean in (("w0", -2.0), ("a0", 0.0), ("v0", 0.0), ("k_k", 0.8), ("k_a", 1.0), ("r_k", 0.0)):
        yield part.vector(f"time_mix_{name}", mean=mean)


LAYERS: dict[str, Callable[[Part], Iterator[Tensor]]] = {
    **modern_layouts.LAYERS,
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
    if shape.architecture == "gemma4":
        yield from modern_layouts.gemma4_tables(outer)
    for layer in range(shape.layers):
        yield from LAYERS[shape.architecture](Part(shape, quantization, layer))
    yield from outer.norm("output_norm")
    if not shape.tied:
        yield outer.matrix("output", shape.width, shape.vocabulary)
