"""The dimensions that every transformer has, and a blueprint from a few lines of shapes."""

import enum
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from framework.errors import UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Shape
from framework.plugin.architecture import Blueprint, Checkpoint

_LARGEST_HEAD = 512  # the runtime's kMaxHeadSize


class Activation(enum.IntEnum):
    """The values of the C++ enum."""

    NONE = 0
    SILU = 1
    GELU_TANH = 2
    GELU_ERF = 3
    RELU = 4
    RELU_SQUARED = 5
    TANH = 6
    SIGMOID = 7

    @classmethod
    def of(cls, settings: Metadata, default: str) -> "Activation":
        """The one that `hidden_activation` gives by its name in transformers."""
        name = settings.text("hidden_activation", default)
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not implemented")
        return _ACTIVATIONS[name]


_ACTIVATIONS = {
    "gelu": Activation.GELU_ERF,
    "gelu_python": Activation.GELU_ERF,
    "gelu_fast": Activation.GELU_TANH,
    "gelu_new": Activation.GELU_TANH,
    "gelu_pytorch_tanh": Activation.GELU_TANH,
    "relu": Activation.RELU,
    "relu2": Activation.RELU_SQUARED,
    "silu": Activation.SILU,
    "swish": Activation.SILU,
}


def refuse_unless(settings: Metadata, implemented: Mapping[str, Any]) -> None:
    """Refuses a model in which one of these settings is present with another value."""
    for key, expected in implemented.items():
        value = settings.get(key)
        if value is not None and (not isinstance(value, str | int | float) or value != expected):
            raise UnsupportedError(f"{settings.prefix}{key} = {reprlib.repr(value)} is not implemented")


def _for_all_layers(settings: Metadata, key: str, default: int | None = None, least: int = 1) -> int:
    """GGUF lets some counts be arrays, with an entry for each layer."""
    value = settings.get(key)
    if isinstance(value, np.ndarray) and value.size:
        if (value != value.flat[0]).any():
            raise UnsupportedError(f"layers that differ in {settings.prefix}{key} are not implemented")
        settings = Metadata({settings.prefix + key: value.flat[0].item()}, settings.prefix)
    return settings.integer(key, default, least=least)


@attrs.frozen
class Transformer:
    n_layer: int
    n_vocab: int
    width: int
    n_ff: int
    n_head: int
    n_head_kv: int
    key_size: int
    value_size: int
    context_length: int

    @classmethod
    def of(cls, checkpoint: Checkpoint, grouped: bool = True) -> "Transformer":
        """`grouped` is whether the model can have fewer key/value heads than query heads."""
        settings = checkpoint.settings
        if settings.integer("expert_count", 0, least=0) > 0:
            raise UnsupportedError("mixtures of experts (expert_count) are not implemented")
        refuse_unless(settings, {"attention.causal": True})
        width = settings.integer("embedding_length")
        n_head = _for_all_layers(settings, "attention.head_count")
        n_head_kv = _for_all_layers(
            settings, "attention.head_count_kv", n_head, least=1 if grouped else n_head
        )
        key_size = settings.integer("attention.key_length", width // n_head)
        value_size = settings.integer("attention.value_length", key_size)
        if n_head % n_head_kv or key_size == 0:
            raise VersionMismatchError(
                f"{n_head} heads with {n_head_kv} key/value heads do not fit a width of {width}"
            )
        if max(key_size, value_size) > _LARGEST_HEAD:
            raise UnsupportedError(f"heads of more than {_LARGEST_HEAD} channels are not implemented")
        return cls(
            n_layer=settings.integer("block_count", most=len(checkpoint.tensors)),
            n_vocab=checkpoint.shape("token_embd.weight")[-1],
            width=width,
            n_ff=_for_all_layers(settings, "feed_forward_length"),
            n_head=n_head,
            n_head_kv=n_head_kv,
            key_size=key_size,
            value_size=value_size,
            context_length=settings.integer("context_length"),
        )

    def layer_shapes(self) -> dict[str, Shape]:
        """The usual shape of each layer that a block may have, by GGUF's name."""
        width = self.width
        q, k, v = (
            self.n_head * self.key_size,
            self.n_head_kv * self.key_size,
            self.n_head_kv * self.value_size,
        )
        return {
            "attn_norm": (width,),
            "attn_norm_2": (width,),
            "attn_q": (width, q),
            "attn_k": (width, k),
            "attn_v": (width, v),
            "attn_qkv": (width, q + k + v),
            "attn_q_norm": (self.key_size,),
            "attn_k_norm": (self.key_size,),
            "attn_output": (self.n_head * self.value_size, width),
            "ffn_norm": (width,),
            "ffn_gate": (width, self.n_ff),
            "ffn_up": (width, self.n_ff),
            "ffn_down": (self.n_ff, width),
        }

    def blueprint(
        self,
        layers: Sequence[str] | Mapping[str, Shape],
        settings: Mapping[str, float | Sequence[float]],
        *,
        biases: bool | Collection[str] = False,
        learned_positions: bool = False,
        optional: Mapping[str, Shape] | None = None,
    ) -> Blueprint:
        """`layers` are each block's, by name or with their shapes.

        Any layer may have a bias; `biases` are those that must (True: all but the output). The C++ model
        gets `settings`, and n_layer, n_head and n_head_kv.
        """
        shapes = layers if isinstance(layers, Mapping) else self.layer_shapes()
        weights = {f"blk.{i}.{name}": shapes[name] for i in range(self.n_layer) for name in layers}
        weights["output_norm"] = (self.width,)
        bias_shapes: dict[str, Shape] = {f"{name}.bias": shape[-1:] for name, shape in weights.items()}
        weights["token_embd"] = (self.width, self.n_vocab)
        if learned_positions:
            weights["position_embd"] = (self.width, self.context_length)
        biased = [*layers, "output_norm"] if biases is True else biases or ()
        output = {"output.weight": weights["token_embd"], "output.bias": (self.n_vocab,)}
        return Blueprint(
            settings={
                "n_layer": self.n_layer,
                "n_head": self.n_head,
                "n_head_kv": self.n_head_kv,
                **settings,
            },
            required={f"{name}.weight": shape for name, shape in weights.items()}
            | {name: shape for name, shape in bias_shapes.items() if name.split(".")[-2] in biased},
            optional={**bias_shapes, **output, **(optional or {})},
            n_vocab=self.n_vocab,
            n_layer=self.n_layer,
            width=self.width,
            context_length=self.context_length,
            fixed_context=learned_positions,
        )
