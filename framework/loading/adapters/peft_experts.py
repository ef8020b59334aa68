"""PEFT's adapters on parameters (`target_parameters`), which is how it adapts a layer's stacked experts."""

import re
from collections.abc import Collection

import numpy as np

from framework.errors import FormatError, UnsupportedError
from framework.formats.metadata import Metadata
from framework.formats.tensor import Tensor
from framework.formats.types import TensorType
from framework.loading.adapters.changes import Base
from framework.loading.adapters.experts import STACKS, block_and_layer, stack_like
from framework.plugin.naming import Naming

_INNER = ".base_layer"
_SETTLED = (0, 20)  # from this version of PEFT on, A takes the inputs


def unwrapped(module: str) -> str:
    return module.replace(_INNER, "")


def targeted(module: str, config: Metadata) -> set[str]:
    """The whole names of the parameters that PEFT adapts in that module. A layer has its weight."""
    module = unwrapped(module)
    targets = config.texts("target_parameters") if config.get("target_parameters") else []
    names = ((f"{module}.{target.rpartition('.')[2]}", target) for target in targets)
    return {name for name, target in names if f".{name}".endswith(f".{target}")}


def parameter_of(module: str, candidates: Collection[str], naming: Naming) -> str:
    """PEFT saves no parameter's name. It wraps the module once for each, so the last is the outermost."""
    layers = {name: block_and_layer(naming.rename(name))[1] for name in candidates}
    # A name without its module, such as "down_proj", also matches where there is no such parameter.
    known = [name for name in candidates if naming.knows(name)] or [f"{unwrapped(module)}.weight"]
    if len(known) > 1 and not {layers[name] for name in known} <= set(STACKS):
        raise UnsupportedError(f"adapters on several of {sorted(known)} are not implemented")
    outermost_first = (
        known if len(known) == 1 else sorted(known, key=lambda name: -STACKS.index(layers[name]))
    )
    if module.count(_INNER) >= len(known):
        raise FormatError("target_parameters does not say which parameter this is for")
    return outermost_first[module.count(_INNER)]


def as_stacks(
    name: str, a: Tensor, b: Tensor, config: Metadata, naming: Naming, base: Base
) -> tuple[Tensor, Tensor]:
    """B and A as stacks. PEFT has the rows of A expert by expert, and the columns of B rank by rank."""
    width, _, count = stack_like(name, base).shape
    rank, left_over = divmod(a.n_rows, count)
    if left_over or b.width != a.n_rows:
        raise base.mismatch(
            f"the ranks {a.n_rows} and {b.width} are not the same multiple of {count} experts"
        )
    by_expert = np.arange(b.width).reshape(rank, count).T.ravel()
    b_columns = b.converted(TensorType.F32).columns(by_expert).transposed().reshaped((b.n_rows, rank, count))
    a_rows = a.reshaped((a.width, rank, count))
    # Early versions took a stack's outputs for its inputs, unless the model stores it transposed.
    if a.width != width:
        return a_rows.transposed(), b_columns
    is_transposed = block_and_layer(name)[1].removesuffix(".weight") in naming.transposed
    if a.width == b.n_rows and not is_transposed and _version(config) < _SETTLED:
        raise UnsupportedError(
            "its experts are square, and this version of PEFT does not say which side their inputs are on; "
            "merge the adapter with the version that trained it"
        )
    return b_columns.transposed(), a_rows


def _version(config: Metadata) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", config.text("peft_version", ""))[:2]))
