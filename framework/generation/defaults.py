"""A call's options, over the model's own defaults."""

from collections.abc import Mapping
from typing import Any

from framework.errors import OptionError
from framework.generation.options import GenerationOptions
from framework.generation.sampler import FILTERS, PENALTIES
from framework.validation import parse_options


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> GenerationOptions:
    """An unusable default is an error only for a call that would use it."""
    used = {name: value for name, value in defaults.items() if name not in given}
    if unknown := [name for name in used.get("samplers", ()) if name not in (*PENALTIES, *FILTERS)]:
        raise _unusable("samplers", f"there is no sampler named {unknown[0][:40]!r}")
    try:
        return parse_options(GenerationOptions, {**used, **given})
    except OptionError:
        for name, value in used.items():
            try:
                GenerationOptions(**{name: value})
            except OptionError as error:
                raise _unusable(name, error) from None
        raise


def _unusable(name: str, reason: object) -> OptionError:
    return OptionError(f"a default in the model's files is unusable: {reason}; give {name} yourself")
