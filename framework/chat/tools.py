"""The tools on offer: checking them, describing them where a template cannot, and their schema."""

import itertools
import json
import reprlib
from typing import Any

from framework.chat.messages import Message, plain_data
from framework.errors import OptionError

Tools = dict[str, dict[str, Any]]  # {"type": "function", "function": {...}}, by the function's name

_MOST_TOOLS = 512
_HOW_TO_CALL = (
    "To call a function, reply in this form, once for each call:\n"
    '<tool_call>\n{"name": <the function\'s name>, "arguments": <a JSON object>}\n</tool_call>'
)


def read_tools(tools: Any) -> Tools:
    """Takes OpenAI's form, or the bare functions."""
    if not isinstance(tools, list | tuple) or len(tools) > _MOST_TOOLS:
        raise OptionError(f"tools must be a list of up to {_MOST_TOOLS}, not {reprlib.repr(tools)}")
    found: Tools = {}
    for index, tool in enumerate(plain_data(tools, "tools")):
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
            raise OptionError(f'tools[{index}] must be {{"type": "function", "function": {{"name": ...}}}}')
        if not isinstance(function.get("parameters") or {}, dict):
            raise OptionError(f"the parameters of tools[{index}] must be a JSON Schema, as a dict")
        if name in found:
            raise OptionError(f"two tools are named {reprlib.repr(name)}")
        found[name] = tool if "function" in tool else {"type": "function", "function": function}
    return found


def required_tools(tools: Tools, choice: Any) -> Tools:
    """Those of which `choice` demands one. None, if the model is free."""
    if choice is None or choice in ("auto", "none"):
        return {}
    if not tools:
        raise OptionError(f"tool_choice is {reprlib.repr(choice)}, but no tools are given")
    if choice == "required":
        return tools
    function = choice.get("function", choice) if isinstance(choice, dict) else {"name": choice}
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(name, str) or name not in tools:
        raise OptionError(
            f"tool_choice must be auto, none, required or a tool's name, not {reprlib.repr(name or choice)}"
        )
    return {name: tools[name]}


def call_schema(tools: Tools, arguments_key: str) -> dict[str, Any]:
    """The JSON Schema of a call to any one of them."""
    definitions, calls = {}, []
    for index, (name, tool) in enumerate(tools.items()):
        place = f"#/$defs/tool{index}"
        parameters = {"type": "object", **(tool["function"].get("parameters") or {"properties": {}})}
        if "properties" in parameters and not parameters.keys() & {"allOf", "anyOf", "oneOf", "$ref"}:
            parameters.setdefault("additionalProperties", False)  # a function takes no others
        definitions[f"tool{index}"] = _moved(parameters, place)
        properties = {"name": {"const": name}, arguments_key: {"$ref": place}}
        calls.append(
            {
                "type": "object",
                "properties": properties,
                "required": [*properties],
                "additionalProperties": False,
            }
        )
    return {"anyOf": calls, "$defs": definitions}


def _moved(schema: Any, place: str) -> Any:
    """With its references to its own parts pointing below `place`."""
    if isinstance(schema, list):
        return [_moved(each, place) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(each, place) for key, each in schema.items() if key not in ("$id", "$schema")}
    if isinstance(target := moved.get("$ref"), str) and target[:2] in ("#", "#/"):
        moved["$ref"] = place + target[1:]
    return moved


def description(tools: Tools) -> str:
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools.values())
    return f"You can call these functions:\n<tools>\n{listed}\n</tools>\n\n{_HOW_TO_CALL}"


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    def spelt(call: dict[str, Any]) -> str:
        fields = {key: call["function"][key] for key in ("name", "arguments")}
        return f"<tool_call>\n{json.dumps(fields, ensure_ascii=False)}\n</tool_call>"

    def rewritten(message: Message) -> Message:
        parts = [message["content"], *map(spelt, message.get("tool_calls", ()))]
        kept = {key: value for key, value in message.items() if key != "tool_calls"}
        return {**kept, "content": "\n".join(filter(None, parts))}

    return [rewritten(each) for each in messages]


def with_results_as_text(messages: list[Message]) -> list[Message]:
    """Results in a row become one turn of the user's, since many templates want the roles to alternate."""
    rewritten: list[Message] = []
    for are_results, group in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in group)
            rewritten.append({"role": "user", "content": "\n".join(results)})
        else:
            rewritten += group
    return rewritten
