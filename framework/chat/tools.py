"""The tools on offer: checking them, and choosing among them."""

import reprlib
from typing import Any

from framework.chat.functions import definition
from framework.chat.messages import plain_data
from framework.chat.schemas import Place
from framework.errors import OptionError

Tools = dict[str, dict[str, Any]]  # {"type": "function", "function": {...}}, by the function's name

_MOST_TOOLS = 512
_SCHEMA_KEYS = ("inputSchema", "input_schema")  # MCP's and Anthropic's names for the parameters


def read_tools(tools: Any) -> Tools:
    """Takes OpenAI's form, the bare definitions, MCP's, or Python functions."""
    if not isinstance(tools, list | tuple) or len(tools) > _MOST_TOOLS:
        raise OptionError(f"tools must be a list of up to {_MOST_TOOLS}, not {reprlib.repr(tools)}")
    found: Tools = {}
    defined = [definition(each, f"tools[{at}]") if callable(each) else each for at, each in enumerate(tools)]
    for index, tool in enumerate(plain_data(defined, "tools")):
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
            raise OptionError(f'tools[{index}] must be {{"type": "function", "function": {{"name": ...}}}}')
        for key in _SCHEMA_KEYS:
            if key in function and function.get("parameters") is None:
                function["parameters"] = function.pop(key)
        if not isinstance(function.get("parameters") or {}, dict):
            raise OptionError(f"the parameters of tools[{index}] must be a JSON Schema, as a dict")
        if name in found:
            raise OptionError(f"two tools are named {reprlib.repr(name)}")
        found[name] = tool if "function" in tool else {"type": "function", "function": function}
    return found


def chosen_tools(tools: Tools, choice: Any) -> tuple[Tools, bool]:
    """Those that the reply may call, and whether it has to."""
    if choice is None or choice in ("auto", "none"):
        return {} if choice == "none" else tools, False
    if not tools:
        raise OptionError(f"tool_choice is {reprlib.repr(choice)}, but no tools are given")
    if choice == "required":
        return tools, True
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return _named(tools, choice), True
    allowed = choice.get("allowed_tools", choice)
    mode, listed = (
        (allowed.get("mode", "auto"), allowed.get("tools")) if isinstance(allowed, dict) else ("", "")
    )
    if (
        mode not in ("auto", "required")
        or not isinstance(listed, list)
        or (mode == "required" and not listed)
    ):
        raise OptionError('allowed_tools must be {"mode": "auto" or "required", "tools": [...]}')
    return {name: tool for each in listed for name, tool in _named(tools, each).items()}, mode == "required"


def _named(tools: Tools, choice: Any) -> Tools:
    function = (
        choice.get("function", choice)
        if isinstance(choice, dict)
        else {"name": getattr(choice, "__name__", choice)}
    )
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or name not in tools:
        raise OptionError(
            f"tool_choice must be auto, none, required or a tool's name, not {reprlib.repr(name or choice)}"
        )
    return {name: tools[name]}


def completed(tool: dict[str, Any]) -> dict[str, Any]:
    """With all that a client may leave out, but a template may read."""
    function = tool["function"]
    parameters = {"type": "object", "properties": {}, "required": [], **(function.get("parameters") or {})}
    described = {
        "description": function.get("description") or "",
        "parameters": _completed(parameters, Place.of(parameters), is_nested=False),
    }
    return {"type": "function", **tool, "function": {**function, **described}}


def _completed(schema: dict[str, Any], root: Place, is_nested: bool = True) -> dict[str, Any]:
    def part(given: Any) -> dict[str, Any]:
        given = given if isinstance(given, dict) else {}
        kind = given.get("type")
        if not isinstance(kind, str) or kind == "null":  # templates take one plain type
            kind = max(root.within([given]).types - {"null"}, default="string")
        return _completed({**given, "type": kind, "description": given.get("description") or ""}, root)

    schema = dict(schema)
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {key: part(each) for key, each in properties.items()}
    if schema["type"] == "array":
        schema["items"] = part(schema.get("items"))
    elif schema["type"] == "object" and is_nested:
        schema.setdefault("additionalProperties", True)
    return schema
