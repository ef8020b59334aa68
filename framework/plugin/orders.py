"""The usual ways in which a format orders or fuses a layer's outputs, for a `Naming`."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from framework.errors import VersionMismatchError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Order

# Given the architecture's settings and a layer's number of outputs (or inputs): where each comes from.
RowOrder = Callable[[Metadata, int], Order]
# Given the same: the layers that a fused one becomes, each with the outputs that it takes.
Split = Callable[[Metadata, int], Mapping[str, Order]]


def row_grid(n_rows: int, *counts: int) -> Order:
    """Row numbers as an array with these leading dimensions."""
    if min(counts) < 1 or n_rows % math.prod(counts):
        raise VersionMismatchError(
            f"{n_rows} rows do not divide into {' x '.join(map(str, counts))} equal parts"
        )
    return np.arange(n_rows).reshape(*counts, -1)


def pair_rotary_halves(heads_key: str) -> RowOrder:
    """Within each head, brings row i and row i + half together, for a rope on adjacent pairs."""

    def order(settings: Metadata, n_rows: int) -> Order:
        # A hybrid's list has zeros for the layers without attention.
        is_listed = isinstance(settings.get(heads_key), list)
        counts = settings.integers(heads_key, least=0) if is_listed else [settings.integer(heads_key)]
        n_head, *others = set(counts) - {0} or {0}
        if others:
            raise VersionMismatchError(f"the layers differ in {settings.prefix}{heads_key}")
        return row_grid(n_rows, n_head, 2).swapaxes(1, 2).ravel()

    return order


def group_fused_heads(settings: Metadata, n_rows: int) -> Order:
    """From (its queries, key, value) for each key/value head, to all queries, all keys, all values."""
    n_head = settings.integer("attention.head_count")
    n_head_kv = settings.integer("attention.head_count_kv", n_head)
    rows = row_grid(n_rows, n_head_kv, n_head // n_head_kv + 2)
    return np.concatenate([rows[:, :-2].ravel(), rows[:, -2].ravel(), rows[:, -1].ravel()])


def split_evenly(*layers: str, interleaved: bool = False) -> Split:
    """Into equal parts that follow one another, or whose rows take turns."""

    def split(_: Metadata, n_rows: int) -> dict[str, Order]:
        rows = row_grid(n_rows, len(layers))
        return dict(zip(layers, rows.reshape(-1, len(layers)).T if interleaved else rows, strict=True))

    return split


def split_by_sizes(n_rows: int, sizes: Mapping[str, int], groups: int = 1) -> dict[str, Order]:
    """What a `Split` returns when the rows are `groups` runs, each with parts of these sizes."""
    if n_rows != groups * sum(sizes.values()):
        raise VersionMismatchError(
            f"it has {n_rows} outputs, which does not fit the heads: "
            f"{', '.join(sizes)} need {groups * sum(sizes.values())}"
        )
    parts = np.split(row_grid(n_rows, groups), np.cumsum([*sizes.values()])[:-1], axis=1)
    return {layer: part.ravel() for layer, part in zip(sizes, parts, strict=True)}
