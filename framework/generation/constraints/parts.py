"""The parts that a constraint is composed of.

    answer = Sequence(Until(end_of_reasoning), Json(schema))

One token may reach from a part into the next, except at the edges of `Token` and `Gbnf`, and between the
rounds of a `Repeat` that holds one of these. Beside `Json`, and before `Until`, a `Regex` takes the longest
text that it can.
"""

import typing
from collections.abc import Mapping
from typing import Any

import attrs

Mark = str | int  # a text, however it is cut into tokens, or the id of one token
Schema = Mapping[str, Any] | str | type  # a JSON Schema, its text, or a type that stands for one


class Part:
    """Stands for a set of texts."""

    __slots__ = ()


@attrs.frozen
class Text(Part):
    """Exactly this text, in any tokens that print it."""

    text: str


@attrs.frozen
class Token(Part):
    """One particular token, such as a control token. One that ends a text belongs last."""

    id: int


@attrs.frozen
class Json(Part):
    """A value of the schema. What cannot be enforced is left out, or with `strict` is an error."""

    schema: Schema
    strict: bool = False
    name: str = attrs.field(default="json_schema", kw_only=True)  # for errors, as in the parts below


@attrs.frozen
class Regex(Part):
    pattern: str
    name: str = attrs.field(default="regex", kw_only=True)


@attrs.frozen
class Gbnf(Part):
    grammar: str
    name: str = attrs.field(default="grammar", kw_only=True)


@attrs.frozen(init=False)
class Until(Part):
    """Anything, up to and including the first of the marks. The text cannot end before that."""

    marks: tuple[Mark, ...]

    def __init__(self, mark: Mark, *others: Mark) -> None:
        self.__attrs_init__((mark, *others))


@attrs.frozen(init=False)
class Sequence(Part):
    parts: tuple[Part, ...]

    def __init__(self, *parts: Part) -> None:
        self.__attrs_init__(parts)


@attrs.frozen(init=False)
class Choice(Part):
    parts: tuple[Part, ...]

    def __init__(self, part: Part, *others: Part) -> None:
        self.__attrs_init__((part, *others))


@attrs.frozen
class Repeat(Part):
    part: Part
    least: int = 0
    most: int | None = None


def is_type(schema: object) -> bool:
    """A class, or an annotation such as `list[Person]`."""
    return isinstance(schema, type) or typing.get_origin(schema) is not None


def answer_schema(given: Schema | Part | None) -> Schema | None:
    """Of a text that is nothing but one JSON value."""
    if isinstance(given, Json):
        return given.schema
    return None if isinstance(given, Part) else given
