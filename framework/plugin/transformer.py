"""The dimensions that every transformer has, and a blueprint from a few lines of shapes."""

import enum
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from framework.errors import UnsupportedError, VersionMismatchError
from framework.formats.metadata import Metadata, decoded
from framework.formats.tensor import Shape
from framework.plugin.architecture import Blueprint, Checkpoint
from framework.plugin.shapes import Shapes

_LARGEST_HEAD = 1024  # the runtime's kMaxHeadSize

# A block's layers: the usual ones by name, any with their shapes, or its tensors.
Layers = Sequence[str] | Mapping[str, Shape] | Shapes
Settings = Mapping[str, float | Sequence[float]]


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
        if value is not None and _plain(value) != _plain(expected):
            raise UnsupportedError(f"{settings.prefix}{key} = {reprlib.repr(value)} is not implemented")


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [decoded(entry) for entry in value] if isinstance(value, list | tuple) else value


@attrs.frozen
class Transformer:
    """Where layers differ, a field is the largest, and `block` gives each one's."""

    n_layer: int
    n_vocab: int
    width: int
    n_ff: int
    n_head: int
    n_head_kv: int
    key_size: int
    value_size: int
    context_length: int
    by_layer: Mapping[str, Sequence[int]] = attrs.field(factory=dict, hash=False)  # the fields that differ
    is_encoder: bool = False

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, grouped: bool = True, *, experts: bool = False, per_layer: bool = False
    ) -> "Transformer":
        """The arguments say what the plugin implements, and a file that needs more is refused.

        `grouped`: fewer key/value heads than query heads. `experts`: an `expert_count`. `per_layer`: layers
        that differ in their heads or feed-forward widths, which may be 0, or in the size of their heads.
        """
        settings = checkpoint.settings
        has_experts = settings.integer("expert_count", 0, least=0) > 0
        if has_experts and not experts:
            raise UnsupportedError("mixtures of experts (expert_count) are not implemented")
        refuse_unless(settings, {"attention.causal": not checkpoint.is_encoder})
        width = settings.integer("embedding_length")
        n_layer = settings.integer("block_count", most=len(checkpoint.tensors))

        def counts(key: str, default: int | None = None, least: int = 1) -> list[int]:
            if per_layer or not isinstance(listed := settings.get(key), list) or not listed:
                return settings.integers(key, default, count=n_layer, least=0 if per_layer else least)
            if any(each != listed[0] for each in listed):
                raise UnsupportedError(f"layers that differ in {settings.prefix}{key} are not implemented")
            return settings.integers(key, least=least)[:1] * n_layer

        heads = counts("attention.head_count")
        kv_heads = heads
        if "attention.head_count_kv" in settings:
            kv_heads = counts("attention.head_count_kv", least=1 if grouped else max(heads))
        ffs = counts("feed_forward_length", 0, least=0) if has_experts else counts("feed_forward_length")
        key_size = settings.integer("attention.key_length", width // max(*heads, 1))
        value_size = settings.integer("attention.value_length", key_size)
        for n_head, n_head_kv in zip(heads, kv_heads, strict=True):
            if n_head_kv and (n_head % n_head_kv or not n_head or not key_size):
                raise VersionMismatchError(
                    f"{n_head} heads with {n_head_kv} key/value heads do not fit a width of {width}"
                )

        def head_sizes(key: str, size: int) -> list[int]:
            if not per_layer or f"{key}_swa" not in settings:
                return [size]
            windowed = settings.integer(f"{key}_swa")
            slides = settings.flags("attention.sliding_window_pattern", count=n_layer)
            return [windowed if each else size for each in slides]

        key_sizes = head_sizes("attention.key_length", key_size)
        value_sizes = head_sizes("attention.value_length", value_size)
        if max(*key_sizes, *value_sizes) > _LARGEST_HEAD:
            raise UnsupportedError(f"heads of more than {_LARGEST_HEAD} channels are not implemented")
        lists = {
            "n_ff": ffs,
            "n_head": heads,
            "n_head_kv": kv_heads,
            "key_size": key_sizes,
            "value_size": value_sizes,
        }
        return cls(
            n_layer=n_layer,
            n_vocab=checkpoint.shape("token_embd.weight")[-1],
            width=width,
            n_ff=max(ffs),
            n_head=max(heads),
            n_head_kv=max(kv_heads),
            key_size=max(key_sizes),
            value_size=max(value_sizes),
            context_length=settings.integer("context_length"),
            by_layer={field: values for field, values in lists.items() if len(set(values)) > 1},
            is_encoder=checkpoint.is_encoder,
        )

    def block(self, layer: int) -> "Transformer":
        """The dimensions of one layer."""
        own: dict[str, Any] = {field: values[layer] for field, values in self.by_layer.items()}
        return attrs.evolve(self, by_layer={}, **own)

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
            "attn_output_norm": (width,),
            "post_attention_norm": (width,),
            "ffn_norm": (width,),
            "ffn_gate": (width, self.n_ff),
            "ffn_up": (width, self.n_ff),
            "ffn_down": (self.n_ff, width),
            "post_ffw_norm": (width,),
            "layer_output_norm": (width,),
        }

    def shapes(self, layers: Layers, biases: bool | Collection[str] = False) -> Shapes:
        if isinstance(layers, Shapes):
            return layers
        known = layers if isinstance(layers, Mapping) else self.layer_shapes()
        return Shapes.of_layers({name: known[name] for name in layers}, biases)

    def blueprint(
        self,
        layers: Layers | Callable[[int], Layers],
        settings: Settings,
        *,
        biases: bool | Collection[str] = False,
        learned_positions: bool = False,
        optional: Mapping[str, Shape] | None = None,
        required: Mapping[str, Shape] | None = None,
        final_norm: str = "output_norm",
    ) -> Blueprint:
        """`layers` are each block's, or a function from a block's number to its own.

        Any layer may have a bias; `biases` are those that must (True: all but the output). `optional` and
        `required` are further tensors, by their whole names. The C++ model gets `settings`, and n_layer,
        n_head and n_head_kv, which are lists where layers differ.
        """
        blocks = [
            self.block(i).shapes(layers(i) if callable(layers) else layers, biases).under(f"blk.{i}")
            for i in range(self.n_layer)
        ]
        table = (self.width, self.n_vocab)
        tables: dict[str, Shape] = {"token_embd.weight": table}
        if learned_positions:
            tables["position_embd.weight"] = (self.width, self.context_length)
        parts = [
            *blocks,
            Shapes.of_layers({final_norm: (self.width,)}, biases),
            Shapes(
                tables, {} if self.is_encoder else {"output.weight": table, "output.bias": (self.n_vocab,)}
            ),
            Shapes(required or {}, optional or {}),
        ]
        return Blueprint(
            settings={
                "n_layer": self.n_layer,
                "n_head": self.by_layer.get("n_head", self.n_head),
                "n_head_kv": self.by_layer.get("n_head_kv", self.n_head_kv),
                **settings,
            },
            required={name: shape for part in parts for name, shape in part.required.items()},
            optional={name: shape for part in parts for name, shape in part.optional.items()},
            n_vocab=self.n_vocab,
            n_layer=self.n_layer,
            width=self.width,
            context_length=self.context_length,
            fixed_context=learned_positions,
        )
