"""Typed access to the settings that a model file states."""

import numbers
import reprlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from framework.errors import FormatError

T = TypeVar("T")


def _is_within(value: Any, least: float, most: float) -> bool:
    """JSON's integers can be too large for a float."""
    if not isinstance(value, numbers.Real):
        return False
    return least <= (value if isinstance(value, int) else float(value)) <= most


@attrs.frozen
class Metadata:
    """Reads `values` by key. A missing key without a default, or an unusable value, is a `FormatError`.

    Writers disagree about number types, so any number that has the right value is accepted.
    """

    values: Mapping[str, Any]
    prefix: str = ""

    def under(self, prefix: str) -> "Metadata":
        return Metadata(self.values, f"{self.prefix}{prefix}.")

    def nested(self, key: str) -> "Metadata":
        """A JSON object inside this one. Empty if there is none."""
        inner: Mapping[str, Any] = self._read(key, {}, lambda value: isinstance(value, dict), "an object")
        return Metadata({f"{key}.{name}": value for name, value in inner.items()}).under(key)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def get(self, key: str) -> Any:
        return self.values.get(self.prefix + key)

    def integer(self, key: str, default: int | None = None, *, least: int = 1, most: int = 2**31 - 1) -> int:
        def fits(value: Any) -> bool:
            return _is_within(value, least, most) and not value % 1

        return int(self._read(key, default, fits, f"an integer from {least} to {most}"))

    def number(self, key: str, default: float | None = None, *, least: float = 0) -> float:
        def fits(value: Any) -> bool:
            return _is_within(value, least, sys.float_info.max)

        return float(self._read(key, default, fits, f"a finite number of at least {least}"))

    def flag(self, key: str, default: bool | None = None) -> bool:
        def fits(value: Any) -> bool:
            return isinstance(value, numbers.Integral) and int(value) in (0, 1)

        return bool(self._read(key, default, fits, "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        return self._read(key, default, lambda value: isinstance(value, str), "text")

    def _read(self, key: str, default: T | None, fits: Callable[[Any], bool], expected: str) -> T:
        value: T | None = self.get(key)
        if value is None:
            if default is None:
                raise FormatError(f"the setting {self.prefix}{key} is missing")
            return default
        if not fits(value):
            raise FormatError(f"the setting {self.prefix}{key} is {reprlib.repr(value)}, expected {expected}")
        return value
