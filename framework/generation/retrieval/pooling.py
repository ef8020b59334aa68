"""From a text's final states to one vector, and through the layers that follow."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framework.formats.codecs import Floats
from framework.loading.pooling import Layer

Vector = NDArray[Any]


def _sigmoid(x: Vector) -> Vector:
    return 0.5 + 0.5 * np.tanh(x / 2)


_ACTIVATIONS: dict[str, Callable[[Vector], Vector]] = {
    "identity": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (0.5 + 0.5 * np.fromiter(map(math.erf, (x / math.sqrt(2)).tolist()), x.dtype)),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
}


class Pool:
    """Takes the states from `first` to the end of a text, in order, in any number of stretches.

    Sums over several need `np.float64`, so that the result does not show where they were cut.
    """

    def __init__(
        self, modes: Sequence[str], length: int, skipped: int, precision: type[np.floating[Any]]
    ) -> None:
        self._modes, self._length, self._precision = modes, length, precision
        self.first = self._position = length - 1 if set(modes) == {"last"} else min(skipped, length - 1)
        self._parts: dict[str, Vector] = {}

    def add(self, states: Floats) -> None:
        for mode in set(self._modes):
            before = self._parts.get(mode)
            if mode == "cls":
                self._parts[mode] = states[0].copy() if before is None else before
            elif mode == "last":
                self._parts[mode] = states[-1].copy()
            elif mode == "max":
                self._parts[mode] = states.max(0) if before is None else np.maximum(before, states.max(0))
            else:
                places = mode == "weighted_mean" and np.arange(len(states))[:, None] + self._position + 1
                total = (states if places is False else states * places).sum(0, dtype=self._precision)
                self._parts[mode] = total if before is None else before + total
        self._position += len(states)

    def vector(self) -> Floats:
        count = self._length - self.first
        divisors = {
            "mean": count,
            "mean_sqrt_length": math.sqrt(count),
            "weighted_mean": count * (self.first + 1 + self._length) / 2,
        }
        return np.concatenate(
            [self._parts[mode] / divisors.get(mode, 1) for mode in self._modes], dtype=np.float32
        )


def through_layers(layers: Iterable[Layer], weights: Mapping[str, Floats], x: Vector) -> Vector:
    """Without BLAS, whose threads would compete with the engine's."""
    for layer in layers:
        weight, bias = weights[f"{layer.name}.weight"], weights.get(f"{layer.name}.bias")
        if layer.kind == "layer_norm":
            x = (x - x.mean()) / np.sqrt(x.var() + np.float32(layer.epsilon)) * weight[0]
        else:
            x = np.einsum("ij,j->i", weight, x)
        x = _ACTIVATIONS.get(layer.kind, np.asarray)(x if bias is None else x + bias[0])
    return x
