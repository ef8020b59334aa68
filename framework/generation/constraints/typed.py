"""Python's types as JSON Schemas, and JSON as their values. pydantic does both, once it is taught attrs."""

import dataclasses
import functools
import inspect
import operator
import types
import typing
from collections.abc import Hashable
from typing import Annotated, Any

import attrs
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from framework.errors import FormatError


class Untitled(GenerateJsonSchema):
    """A title that repeats a field's name only costs tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(kind: Any) -> dict[str, Any]:
    """Raises `ValueError` for a type that JSON cannot describe."""
    try:
        schema = _adapter(kind).json_schema(schema_generator=Untitled)
    except Exception as error:  # evaluating annotations runs the caller's code
        reason = str(error).partition("\n")[0].partition(". Set `")[0]
        raise ValueError(f"JSON cannot describe {_name(kind)}: {reason}") from None
    for each in schema, *schema.get("$defs", {}).values():
        if "properties" in each:  # further ones would be written only to be dropped
            each.setdefault("additionalProperties", False)
    return schema


def value_of(kind: Any, text: str) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "/".join(map(str, ("#", *first["loc"])))
        raise FormatError(f"the text is no valid {_name(kind)}: at {place}: {first['msg']}") from error


def _name(kind: Any) -> str:
    return repr(kind) if typing.get_origin(kind) else getattr(kind, "__name__", repr(kind))


def _adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    is_plain = isinstance(kind, Hashable) and not typing.get_origin(kind)
    return (_new_adapter if is_plain else _new_adapter.__wrapped__)(kind)


@functools.lru_cache(64)
def _new_adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(adapted(kind))


def adapted(hint: Any, enclosing: tuple[type, ...] = ()) -> Any:
    """The annotation, with a note for pydantic on each class that it could not read by itself."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if not _holds_attrs(hint, set()):
        return hint
    if origin is None:
        return Annotated[hint, _ByFields(hint, enclosing)]
    inner = tuple(adapted(each, enclosing) for each in arguments)
    return functools.reduce(operator.or_, inner) if origin is types.UnionType else origin[inner]


def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)


def _holds_attrs(hint: Any, seen: set[type]) -> bool:
    if typing.get_origin(hint) or not isinstance(hint, type):
        return any(_holds_attrs(each, seen) for each in typing.get_args(hint))
    if attrs.has(hint):
        return True
    if hint in seen or not dataclasses.is_dataclass(hint):
        return False
    seen.add(hint)
    return any(_holds_attrs(each, seen) for each in _hints(hint).values())


@attrs.frozen
class _ByFields:
    """Describes a class as the arguments that make one."""

    kind: type
    enclosing: tuple[type, ...]

    def __get_pydantic_core_schema__(self, _: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
        kind = self.kind
        ref = f"{kind.__module__}.{kind.__name__}:{id(kind)}"
        if kind in self.enclosing:
            return core_schema.definition_reference_schema(ref)
        hints = _hints(kind)
        if attrs.has(kind):
            hints = {each.alias: hints.get(each.name, each.type or Any) for each in attrs.fields(kind)}
        fields = {
            name: core_schema.typed_dict_field(
                handler.generate_schema(adapted(hints.get(name, Any), (*self.enclosing, kind))),
                required=parameter.default is parameter.empty,
            )
            for name, parameter in inspect.signature(kind).parameters.items()
        }
        return core_schema.no_info_after_validator_function(
            lambda given: kind(**given), core_schema.typed_dict_schema(fields), ref=ref
        )
