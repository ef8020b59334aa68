"""Typed access to the settings that a model file states."""

import reprlib
import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import attrs
import numpy as np

from framework.errors import FormatError
from framework.formats.strings import Strings

T = TypeVar("T")


def _is_within(value: Any, least: float, most: float) -> bool:
    """JSON's integers can be too large for a float."""
    if not isinstance(value, Real):
        return False
    return least <= (value if isinstance(value, int) else float(value)) <= most


def decoded(value: Any) -> Any:
    """GGUF's lists of strings hold bytes, since a token need not be text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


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

    def defaulting(self, defaults: Mapping[str, Any]) -> "Metadata":
        """With these values for absent keys. A key that is null stays null."""
        return Metadata({self.prefix + key: defaults[key] for key in defaults} | {**self.values}, self.prefix)

    def __contains__(self, key: str) -> bool:
        return self.stored(key) is not None

    def stored(self, key: str) -> Any:
        """The value as its container holds it: GGUF's lists of numbers are arrays."""
        return self.values.get(self.prefix + key)

    def get(self, key: str) -> Any:
        """The unchecked value, or None. Any kind of list is a `list`."""
        value = self.stored(key)
        if isinstance(value, np.ndarray):
            return value.tolist()
        return list(value) if isinstance(value, tuple | Strings) else value

    def first_of(self, *keys: str) -> str:
        """The first of these spellings that is present, or else the first."""
        return next((key for key in keys if key in self), keys[0])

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
            return isinstance(value, Integral) and int(value) in (0, 1)

        return bool(self._read(key, default, fits, "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        return self._read(key, default, lambda value: isinstance(value, str), "text")

    # Given a `count`, these take a list of that length, or one value that stands for all.

    def integers(
        self, key: str, default: int | None = None, *, count: int | None = None, least: int = 1
    ) -> list[int]:
        return self._each(key, count, lambda entry: entry.integer(key, default, least=least))

    def numbers(
        self, key: str, default: float | None = None, *, count: int | None = None, least: float = 0
    ) -> list[float]:
        return self._each(key, count, lambda entry: entry.number(key, default, least=least))

    def flags(self, key: str, default: bool | None = None, *, count: int | None = None) -> list[bool]:
        return self._each(key, count, lambda entry: entry.flag(key, default))

    def texts(self, key: str, default: str | None = None, *, count: int | None = None) -> list[str]:
        return self._each(key, count, lambda entry: entry.text(key, default))

    def _each(self, key: str, count: int | None, read: "Callable[[Metadata], T]") -> list[T]:
        if count is not None and not isinstance(self.get(key), list):
            return [read(self)] * count
        entries: list[Any] = self._read(key, None, lambda value: isinstance(value, list), "a list")
        if count not in (None, len(entries)):
            raise FormatError(
                f"the setting {self.prefix}{key} is a list of {len(entries)}, "
                f"expected {count}: one for each layer"
            )
        return [read(Metadata({self.prefix + key: decoded(entry)}, self.prefix)) for entry in entries]

    def _read(self, key: str, default: T | None, fits: Callable[[Any], bool], expected: str) -> T:
        value: T | None = self.get(key)
        if value is None:
            if default is None:
                raise FormatError(f"the setting {self.prefix}{key} is missing")
            return default
        if not fits(value):
            raise FormatError(f"the setting {self.prefix}{key} is {reprlib.repr(value)}, expected {expected}")
        return value
