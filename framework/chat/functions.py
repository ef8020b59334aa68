"""A Python function as a tool: its schema from its signature, and its description from its docstring."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from framework.errors import OptionError


def definition(function: Callable[..., Any], place: str) -> dict[str, Any]:
    import docstring_parser

    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", "")
    if not name.isidentifier():
        raise OptionError(f"{place} has no name that a model could call; define it with def")
    try:
        parameters = _parameters(function, inner)
    except Exception as error:  # evaluating annotations runs the caller's code
        reason = str(error).partition("\n")[0]
        raise OptionError(f"{place}, {name}, has a signature that JSON cannot describe: {reason}") from None
    documented = docstring_parser.parse(inspect.getdoc(inner) or "")
    for each in documented.params:
        if each.description and each.arg_name in parameters["properties"]:
            parameters["properties"][each.arg_name].setdefault("description", each.description)
    return {"name": name, "description": (documented.description or "").strip(), "parameters": parameters}


def _parameters(function: Callable[..., Any], inner: Callable[..., Any]) -> dict[str, Any]:
    import pydantic

    from framework.generation.constraints.typed import Untitled, adapted

    bound = function.keywords if isinstance(function, functools.partial) else {}
    offered = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.POSITIONAL_ONLY:
            raise TypeError(f"{each.name} cannot be passed by name")
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in bound:
            offered.append(each)

    def stand_in() -> None:
        """Has only what the model may pass."""

    annotations = {each.name: each.annotation for each in offered if each.annotation is not each.empty}
    stand_in.__annotations__ = annotations
    names = getattr(inspect.unwrap(inner), "__globals__", None)
    hints = typing.get_type_hints(stand_in, names, include_extras=True)
    stand_in.__annotations__ = {name: adapted(hint) for name, hint in hints.items()}
    stand_in.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    adapter: Any = pydantic.TypeAdapter(typing.cast(Any, stand_in))
    schema = adapter.json_schema(schema_generator=Untitled)
    first = {"type": "object", "properties": schema["properties"], "required": schema.get("required", [])}
    return first | {key: schema[key] for key in schema.keys() & {"$defs"}}
