"""An adapter as a caller names it."""

import os
import reprlib
from typing import Any

import attrs

from framework import validation as check
from framework.errors import OptionError
from framework.loading.sources import PathLike

_STRONGEST = 1000


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


@attrs.frozen
class Adapter:
    """A file, a PEFT folder or a hub name. `strength` multiplies all that the adapter changes.

    `reorder` is for a ggla file whose rows are still in Hugging Face's order.
    """

    path: PathLike = attrs.field(validator=check.expect(_is_path, "a path or a hub name"))
    strength: float = attrs.field(default=1.0, validator=check.number(-_STRONGEST, _STRONGEST))
    reorder: bool = attrs.field(default=False, validator=check.flag)


def as_adapters(lora: Any) -> list[Adapter]:
    """The `lora` option, in any of its forms."""
    if lora is None:
        return []
    is_many = isinstance(lora, list | tuple) and not (len(lora) == 2 and check.is_number(lora[1]))
    return [_as_adapter(each) for each in (lora if is_many else [lora])]


def _as_adapter(given: Any) -> Adapter:
    match given:
        case Adapter():
            return given
        case [path, strength]:
            return Adapter(path, strength)
        case path if _is_path(path):
            return Adapter(path)
    raise OptionError(
        f"lora must be a path, (path, strength), an Adapter or a list of those, not {reprlib.repr(given)}"
    )
