"""Checks for the options that callers pass, as attrs validators that raise `OptionError`."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs

from framework.errors import OptionError
from framework.spellings import OUR_NAMES

T = TypeVar("T", bound=attrs.AttrsInstance)
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]


def expect(fits: Callable[[Any], bool], expected: str) -> Validator:
    """None passes where it is the option's default."""

    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if not (value is None and field.default is None) and not fits(value):
            raise OptionError(f"{field.name} must be {expected}, not {reprlib.repr(value)}")

    return validate


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def integer(least: int, most: int = 2**31 - 1) -> Validator:
    return expect(
        lambda value: is_integer(value) and least <= value <= most, f"an integer from {least} to {most}"
    )


def number(least: float, most: float = math.inf) -> Validator:
    def fits(value: Any) -> bool:
        return is_number(value) and abs(value) < 1e30 and least <= value <= most

    return expect(
        fits, f"a number from {least} to {most}" if most < math.inf else f"a number of at least {least}"
    )


def one_of(choices: Collection[str]) -> Validator:
    return expect(lambda value: isinstance(value, str) and value in choices, f"one of {', '.join(choices)}")


def instance(kind: type, expected: str) -> Validator:
    return expect(lambda value: isinstance(value, kind), expected)


flag = expect(lambda value: isinstance(value, bool | int) and value in (0, 1), "True or False")


def lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def require_known(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            meant = OUR_NAMES[name] if OUR_NAMES.get(name) in known else name
            advice = suggestion(meant, known) or f"; the options here are {', '.join(known)}"
            raise OptionError(f"there is no option {name}{advice}")


def parse_options(kind: type[T], given: Mapping[str, Any]) -> T:
    """`kind(**given)`, where an unknown name is an `OptionError` too."""
    require_known(given, attrs.fields_dict(kind))
    return kind(**given)
