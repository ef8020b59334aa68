"""OpenAI-style messages, checked and brought into the form that templates expect."""

import contextlib
import json
import reprlib
from collections.abc import Mapping
from typing import Any

from framework.errors import OptionError, UnsupportedError

Message = dict[str, Any]

ROLES = ("system", "user", "assistant", "tool")
REASONING = "reasoning_content"
_DEEPEST = 64
# The key that holds a part's text, by the part's type.
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_REASONING_PARTS = {"thinking": "thinking", "reasoning": "text", "redacted_thinking": ""}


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
    """Every content becomes text, all reasoning `reasoning_content`, and every call's arguments an object."""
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
    if message["role"] == "function":
        message["role"] = "tool"
    content = message.get("content", "")
    if message["role"] == "assistant":
        content = _take_reasoning(message, content or message.pop("refusal", content), name)
    elif message["role"] == "tool" and _is_data(content):
        content = json.dumps(content, ensure_ascii=False)
    message["content"] = _text(content, name)
    calls = message.pop(
        "tool_calls", [{"function": message.pop("function_call")}] if "function_call" in message else []
    )
    if not isinstance(calls, list):
        raise OptionError(f"{name}.tool_calls must be a list, not {reprlib.repr(calls)}")
    if calls:
        message["tool_calls"] = [_call(each, f"{name}.tool_calls") for each in calls]
    return message


def _is_data(result: Any) -> bool:
    """What a function returned, as against text or a list of parts."""
    if isinstance(result, list):
        return not all(isinstance(each, dict) and each.keys() & {"type", "text"} for each in result)
    return not isinstance(result, str)


def _kind(part: Any) -> str | None:
    kind = part.get("type", "text") if isinstance(part, dict) else None
    return kind if isinstance(kind, str) else None


def _take_reasoning(message: Message, content: Any, name: str) -> Any:
    """Gathers it from wherever clients put it, and returns the rest of the content."""
    found = [message.pop(key) for key in (REASONING, "reasoning", "thinking") if key in message]
    if isinstance(content, list):
        found += [
            part.get(_REASONING_PARTS[kind], "")
            for part in content
            if (kind := _kind(part)) in _REASONING_PARTS
        ]
        content = [part for part in content if _kind(part) not in _REASONING_PARTS]
    if texts := dict.fromkeys(_text(each, f"the reasoning of {name}") for each in found if each):
        message[REASONING] = "\n".join(texts)
    return content


def _text(content: Any, name: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise OptionError(f"{name}.content must be text or a list of parts, not {reprlib.repr(content)}")
    texts = []
    for part in content:
        if (kind := _kind(part)) and kind not in _TEXT_PARTS:
            raise UnsupportedError(
                f"{name} has a part of type {reprlib.repr(kind)}, but models read only text"
            )
        if not kind or not isinstance(text := part.get(_TEXT_PARTS[kind]), str):
            raise OptionError(f'a part of {name} must be {{"type": "text", "text": ...}}')
        texts.append(text)
    return "\n".join(texts)


def _call(call: Any, name: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise OptionError(f'each of {name} must be {{"function": {{"name": ..., "arguments": ...}}}}')
    arguments = plain_data(_arguments(function.get("arguments")), name)
    given = {key: value for key, value in call.items() if value is not None}
    return {"type": "function", **given, "function": {**function, "arguments": arguments}}


def _arguments(given: Any) -> dict[str, Any]:
    """A model may have written anything, and that must not end the conversation."""
    value = given
    if isinstance(given, str) and given.strip():
        try:
            value = json.loads(given)
        except (ValueError, RecursionError):
            from pydantic_core import from_json

            with contextlib.suppress(ValueError):
                value = from_json(given, allow_partial="trailing-strings")
    if isinstance(value, dict):
        return value
    return {"arguments": value} if value and str(value).strip() else {}
