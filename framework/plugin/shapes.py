"""The tensors of a block, or of a part of one."""

from collections.abc import Collection, Mapping

import attrs

from framework.formats.tensor import Shape


@attrs.frozen
class Shapes:
    """By whole names within the block, such as "attn_q.weight" and "ssm_a". Join them with `|`."""

    required: Mapping[str, Shape] = attrs.Factory(dict)
    optional: Mapping[str, Shape] = attrs.Factory(dict)

    @classmethod
    def of_layers(cls, layers: Mapping[str, Shape], biases: bool | Collection[str] = False) -> "Shapes":
        """Each layer has a weight, and may have a bias; `biases` are those that must (True: all)."""
        biased = layers if biases is True else biases or ()
        # A norm's bias is as long as its weight, and a stack of matrices has a bias for each.
        shapes = {
            name: shape[1:] if len(shape) == 3 and shape[1] > 1 else shape[-1:]
            for name, shape in layers.items()
        }
        return cls(
            {f"{name}.weight": shape for name, shape in layers.items()}
            | {f"{name}.bias": shape for name, shape in shapes.items() if name in biased},
            {f"{name}.bias": shape for name, shape in shapes.items()},
        )

    def __or__(self, other: "Shapes") -> "Shapes":
        return Shapes({**self.required, **other.required}, {**self.optional, **other.optional})

    def if_present(self) -> "Shapes":
        """The same tensors, all optional."""
        return Shapes(optional={**self.optional, **self.required})

    def under(self, prefix: str) -> "Shapes":
        return Shapes(
            {f"{prefix}.{name}": shape for name, shape in self.required.items()},
            {f"{prefix}.{name}": shape for name, shape in self.optional.items()},
        )
