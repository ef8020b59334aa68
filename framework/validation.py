"""Declares the options that callers pass, and checks them with attrs validators that raise `OptionError`."""

import math
import numbers
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs

from framework.errors import OptionError
from framework.spellings import OUR_NAMES

T = TypeVar("T", bound=attrs.AttrsInstance)
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]


@attrs.frozen(kw_only=True)
class Option:
    """What an interface needs to know to offer an option."""

    name: str
    default: Any
    kind: type  # of its value, or of each value of a list: bool, int, float, or else str
    is_list: bool
    topic: str
    help: str
    flags: tuple[str, ...]
    metavar: str | None
    aliases: tuple[str, ...]  # other tools' names for the very same

    @staticmethod
    def of(field: "attrs.Attribute[Any]") -> "Option":
        """For a field that `declare` made."""
        hint, about = field.type, field.metadata
        if typing.get_origin(hint) in (typing.Union, types.UnionType):
            hint = typing.get_args(hint)[0]
        if is_list := typing.get_origin(hint) is tuple:
            hint = typing.get_args(hint)[0]
        flags = "--" + field.name.replace("_", "-") if about["flags"] is None else about["flags"]
        return Option(
            name=field.name,
            default=field.default,
            kind=next((kind for kind in (bool, int, float) if hint is kind), str),
            is_list=is_list,
            topic=about["topic"],
            help=about["help"],
            flags=tuple(flags.split()),
            metavar=about["metavar"],
            aliases=tuple(about["aliases"].split()),
        )


def declare(
    topic: str,
    *,
    help: str,
    flags: str | None = None,
    metavar: str | None = None,
    aliases: str = "",
    resembles: str = "",
    **settings: Any,
) -> Any:
    """An `attrs.field` that describes itself as an `Option`. Without `flags`, its name is its flag.

    `resembles` lists other tools' names for nearly the same, which only lead an error to ours.
    """
    about = {"topic": topic, "help": help, "flags": flags, "metavar": metavar, "aliases": aliases}
    return attrs.field(**settings, metadata={**about, "spellings": f"{aliases} {resembles}".split()})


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
    import difflib

    close = difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def our_names(fields: Mapping[str, "attrs.Attribute[Any]"]) -> dict[str, str]:
    """From other tools' names to ours, for these fields and for the options that declare none."""
    declared = {
        other: name for name, field in fields.items() for other in field.metadata.get("spellings", ())
    }
    return OUR_NAMES | declared


def require_known(given: Collection[str], known: Collection[str]) -> None:
    """`known` holds names, or is what `attrs.fields_dict` gives."""
    for name in given:
        if name not in known:
            ours = our_names(known if isinstance(known, Mapping) else {})
            meant = ours[name] if ours.get(name) in known else name
            advice = suggestion(meant, known) or f"; the options here are {', '.join(known)}"
            raise OptionError(f"there is no option {name}{advice}")


def parse_options(kind: type[T], given: Mapping[str, Any]) -> T:
    """`kind(**given)`, where an unknown name is an `OptionError` too."""
    require_known(given, attrs.fields_dict(kind))
    return kind(**given)
