"""OpenAI-style messages, checked and brought into the form that templates expect."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

from framework.errors import OptionError, UnsupportedError

Message = dict[str, Any]

ROLES = ("system", "user", "assistant", "tool")
_DEEPEST = 64


def plain_data(value: Any, name: str, depth: int = 0) -> Any:
    """A copy made of JSON's types, so that a template can reach no object of the caller's."""
    if depth > _DEEPEST:
        raise OptionError(f"{name} is nested more than {_DEEPEST} levels deep")
    if isinstance(value, str):
        try:
            return str.encode(value).decode()
        except UnicodeEncodeError:
            raise OptionError(f"{name} has a lone surrogate; was it read with the wrong encoding?") from None
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, list | tuple):
        return [plain_data(each, name, depth + 1) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {plain_data(key, name): plain_data(each, name, depth + 1) for key, each in value.items()}
    raise OptionError(f"{name} may hold only what JSON can, not {reprlib.repr(value)}")


def read_messages(messages: Any) -> list[Message]:
    """Every content becomes text, and every call's arguments an object."""
    if not isinstance(messages, list | tuple) or not messages:
        raise OptionError(
            'messages must be a list such as [{"role": "user", "content": "Hi"}], '
            f"not {reprlib.repr(messages)}"
        )
    return [_message(each, f"messages[{index}]") for index, each in enumerate(messages)]


def _message(given: Any, name: str) -> Message:
    if not isinstance(given, Mapping):
        raise OptionError(f"{name} must be a dict with a role and a content, not {reprlib.repr(given)}")
    message = {key: value for key, value in plain_data(given, name).items() if value is not None}
    if not isinstance(message.get("role"), str) or not message["role"]:
        raise OptionError(f"{name} needs a role, such as {', '.join(ROLES)}")
    if "content" not in message and message["role"] not in ("assistant", "tool"):
        raise OptionError(f"{name} needs a content")
    message["content"] = _text(message.get("content", ""), name)
    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list):
        raise OptionError(f"{name}.tool_calls must be a list, not {reprlib.repr(calls)}")
    if calls:
        message["tool_calls"] = [_call(each, f"{name}.tool_calls") for each in calls]
    return message


def _text(content: Any, name: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise OptionError(f"{name}.content must be text or a list of parts, not {reprlib.repr(content)}")
    for part in content:
        kind = part.get("type", "text") if isinstance(part, dict) else None
        if isinstance(kind, str) and kind != "text":
            raise UnsupportedError(
                f"{name} has a part of type {reprlib.repr(kind)}, but models read only text"
            )
        if kind != "text" or not isinstance(part.get("text"), str):
            raise OptionError(f'a part of {name} must be {{"type": "text", "text": ...}}')
    return "\n".join(part["text"] for part in content)


def _call(call: Any, name: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise OptionError(f'each of {name} must be {{"function": {{"name": ..., "arguments": ...}}}}')
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError) as error:
            raise OptionError(f"the arguments in {name} are not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise OptionError(f"the arguments in {name} must be a JSON object, not {reprlib.repr(arguments)}")
    return {"type": "function", **call, "function": {**function, "arguments": plain_data(arguments, name)}}
