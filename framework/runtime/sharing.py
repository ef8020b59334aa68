"""Starts an engine that shares another one's weights, and perhaps its cache."""

from collections.abc import Mapping

import attrs

from framework.native.bindings import native
from framework.native.library import load_model_code
from framework.runtime.devices.hosts import Recipe


def beside(
    target: native.Engine, recipe: Recipe, shared: Mapping[str, str], shares_cache: bool
) -> native.Engine:
    """`shared` has the draft's name for each weight that it takes from the target, and the target's."""
    extension, *rest = attrs.astuple(recipe, recurse=False)
    return native.Engine(
        load_model_code(extension), *rest, target=target, shared=shared, shares_cache=shares_cache
    )  # type: ignore[misc]
