"""The base of every request's fields, and the types that many share. pydantic does the checking.

A validator raises `ValueError` with the rest of a sentence that starts with the field's name.
"""

import reprlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, AliasChoices, BeforeValidator, PlainValidator
from pydantic_core import ErrorDetails
from starlette.requests import Request

from framework.server.wire.errors import RequestError
from framework.server.wire.lanes import in_lane
from framework.server.wire.parsing import SHORT, read_object

T = TypeVar("T")
F = TypeVar("F", bound="Fields")

_OBJECTS = ("dict_type", "model_type", "model_attributes_type")


class Fields(pydantic.BaseModel):
    """A null field counts as absent, and an unknown one is ignored."""

    # Built at its first use, so that an API that nobody calls adds nothing to the start.
    model_config = pydantic.ConfigDict(strict=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if isinstance(given, dict) and None in given.values():
            return {name: value for name, value in given.items() if value is not None}
        return given

    @classmethod
    async def of(cls: type[F], request: Request) -> F:
        size = len(body := await request.body())

        def read() -> F:
            return cls.checked(read_object(body))

        return read() if size <= SHORT else await in_lane("prepare", size, read)

    @classmethod
    def checked(cls: type[F], given: Any) -> F:
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            raise _refusal(error.errors(include_url=False)[0], given) from None

    def dumped(self) -> dict[str, Any]:
        """For an answer that repeats a part of its request."""
        return self.model_dump(by_alias=True, exclude_unset=True, warnings=False)


def wrong(name: str, expected: str) -> RequestError:
    """For what depends on another field, or on the model."""
    return RequestError(400, f"{name} must be {expected}", param=name)


def _refusal(error: ErrorDetails, given: Any) -> RequestError:
    name, kind, context = _path(error["loc"], given), error["type"], error.get("ctx", {})
    found = reprlib.repr(error["input"])
    if kind == "value_error":
        finding = str(context["error"])
    elif kind == "missing":
        finding = "must be given"
    elif kind.startswith("union_tag"):
        kinds = f": it must be one of {context['expected_tags']}" if "tag" in context else ""
        finding = f"has the type {reprlib.repr(context.get('tag'))}, which is not implemented{kinds}"
    elif kind in _OBJECTS:
        finding = f"must be an object, not {found}"
    else:
        expected = error["msg"].partition(" should ")[2].partition(", unable to")[0]
        finding = f"must {expected.replace('a valid i', 'an i').replace('a valid', 'a')}, not {found}"
    return RequestError(400, f"{name or 'the request'} {finding}", param=name or None)


def _path(steps: Sequence[int | str], value: Any) -> str:
    """As in `messages[2].content`. pydantic's steps also name the branch of each union."""
    path = ""
    for count, step in enumerate(steps, 1):
        if isinstance(step, int):
            path, value = f"{path}[{step}]", value[step] if isinstance(value, list) else None
        elif count == len(steps):
            path += f".{step}"
        elif isinstance(value, dict) and step in value and step != value.get("type"):
            path, value = f"{path}.{step}", value[step]
    return path.removeprefix(".")


def expecting(
    expected: str, fits: Callable[[Any], object], convert: Callable[[Any], Any] | None = None
) -> Any:
    """For a value whose own words say more than pydantic's would, such as one of several forms."""

    def check(value: Any) -> Any:
        if not fits(value):
            raise ValueError(f"must be {expected}, not {reprlib.repr(value)}")
        return convert(value) if convert else value

    return PlainValidator(check)


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def integer(least: int = -(2**31), most: int = 2**31 - 1) -> Any:
    """Some clients write 40 as 40.0."""
    return expecting(
        f"an integer from {least} to {most}",
        lambda value: is_number(value) and least <= value <= most and value == int(value),
        int,
    )


def unimplemented(advice: str) -> Any:
    """For a field that would change the result. It may be there, as long as it is empty or off."""

    def check(value: Any) -> None:
        if value:
            raise ValueError(f"is not implemented; {advice}")

    return PlainValidator(check)


def named(*names: str, default: Any = None) -> Any:
    """A field that goes by the first of these names that the request uses."""
    return pydantic.Field(default, validation_alias=AliasChoices(*names))


def as_block(key: str, **others: str) -> Any:
    """For a list of blocks where a plain text stands for one, which has it under this key."""
    return BeforeValidator(lambda given: [{key: given, **others}] if isinstance(given, str) else given)


def _listed(value: Any) -> Any:
    return [each for each in value if each is not None] if isinstance(value, list) else [value]


# Or else a body of a million wrong entries would make a million errors.
Many = Annotated[list[T], pydantic.Field(fail_fast=True)]
Object = Annotated[dict[str, Any], expecting("an object", lambda value: isinstance(value, dict))]
BY_TYPE = pydantic.Field(discriminator="type")  # for a union of `Fields`
Integer = Annotated[int, integer()]
Number = Annotated[float, expecting("a number", lambda value: is_number(value) and abs(value) < 1e30, float)]
# One or a list, without the empty and null entries.
Strings = Annotated[Many[str], BeforeValidator(_listed), AfterValidator(lambda texts: [*filter(None, texts)])]
