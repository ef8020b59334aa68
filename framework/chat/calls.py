"""Finds tool calls in a reply, in the forms that models are trained to write."""

import json
import re
import secrets
import string
from collections.abc import Iterator
from typing import Any

import attrs

from framework.chat.tools import Tools
from framework.generation.stops import StopFilter

# What announces a call. Some are control tokens, which print nothing, so they are known by their ids too.
OPENINGS = (
    "<tool_call>",
    "<tool_calls>",
    "<|tool_call|>",
    "<TOOLCALL>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<function=",
    "<\uff5ctool\u2581calls\u2581begin\uff5c>",
)
# Other models write bare JSON, as their whole reply. Spaces are ignored.
_BARE_STARTS = tuple(
    f'{fence}{bracket}{{"{key}"'
    for fence in ("", "```", "```json", "functools")
    for bracket in ("", "[")
    for key in ("name", "type", "function", "arguments", "parameters")
)
_MARKUP = re.compile(
    r"(?:[\s;,]|```(?:json)?|functools|\[TOOL_CALLS\]|<\|(?:python_tag|tool_call)\|>|</function>"
    r"|</?(?:tool_calls?|TOOLCALL)>|<\uff5ctool\u2581calls?\u2581(?:begin|end)\uff5c>)*"
)
_NAME_FIRST = re.compile(
    r"<function=([^>\n]{1,256})>\s*"
    r"|(?:function(?=<))?(?:<\uff5ctool\u2581sep\uff5c>)?([\w.-]{1,256})"
    r"(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|<\uff5ctool\u2581sep\uff5c>)?\s*(?:```json\s*)?(?=\{|<arg_key>|</tool_call>)"
)
_PARAMETER = re.compile(
    r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>\s*"
    r"|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*",
    re.DOTALL,
)
_INNER_MARKS = ("[ARGS]", "[CALL_ID]", "<\uff5ctool\u2581sep\uff5c>")
MARKS = (*OPENINGS, *_INNER_MARKS)


def _new_id() -> str:
    # Mistral's templates take nine letters or digits, and nothing else.
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


@attrs.frozen
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = attrs.field(factory=_new_id, eq=False)

    def to_dict(self) -> dict[str, Any]:
        """As in an OpenAI message, where the arguments are JSON text."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_json = json.JSONDecoder(parse_constant=_not_json, strict=False)


class CallReader:
    """Lets a reply's text through until a call may begin, and holds the rest back until the end."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._openings = StopFilter(OPENINGS)
        self._start: str | None = ""  # the reply without its spaces, while it may still be bare JSON
        self._unsent = ""
        self._cleared = ""  # the start of that, which is known to hold no opening
        self._is_call = False

    def push(self, text: str) -> str:
        self._unsent += text
        if self._start is not None and not self._is_call:
            self._start += "".join(text.split())
            self._is_call = self._start.startswith(_BARE_STARTS)
            if any(each.startswith(self._start) for each in _BARE_STARTS):
                return ""
            self._start, text = None, self._unsent
        if self._is_call:
            return ""
        self._cleared += self._openings.push(text)
        self._is_call = self._openings.found is not None
        sent = self._cleared.rstrip()  # space before a call is no part of the text
        self._cleared, self._unsent = self._cleared[len(sent) :], self._unsent[len(sent) :]
        return sent

    def finish(self) -> tuple[str, list[ToolCall]]:
        """The text that was held back, and the calls. What is not a sound call to a tool stays text."""
        text, done = self._unsent, 0
        calls: list[ToolCall] = []
        while self._is_call:
            try:
                found, end = self._read(text, _after_markup(text, done))
            except (ValueError, RecursionError):
                break
            calls += found
            done = end
        return text[_after_markup(text, done) :] if calls else text, calls

    def _read(self, text: str, at: int) -> tuple[list[ToolCall], int]:
        named = _NAME_FIRST.match(text, at)
        if not named:
            value, end = _json.raw_decode(text, at)
            return list(self._from_objects(value if value and isinstance(value, list) else [value])), end
        name, at = named[1] or named[2], named.end()
        if text.startswith("{", at):
            arguments, at = _json.raw_decode(text, at)
            return [self._call(name, arguments)], at
        arguments = {}
        while parameter := _PARAMETER.match(text, at):
            key = parameter[1] or parameter[3]
            arguments[key] = self._typed(name, key, parameter[2] or parameter[4] or "")
            at = parameter.end()
        if not text.startswith(("</function>", "</tool_call>"), at):
            raise ValueError("the call was cut short")
        return [self._call(name, arguments)], at

    def _from_objects(self, values: list[Any]) -> Iterator[ToolCall]:
        for value in values:
            if not isinstance(value, dict):
                raise ValueError("not a call")
            call = value["function"] if isinstance(value.get("function"), dict) else value
            arguments = call.get("arguments", call.get("parameters", {}))
            yield self._call(
                call.get("name"), _json.decode(arguments) if isinstance(arguments, str) else arguments
            )

    def _call(self, name: Any, arguments: Any) -> ToolCall:
        if not isinstance(name, str) or name not in self._tools or not isinstance(arguments, dict):
            raise ValueError("not a call to one of the tools")
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()  # it has to be sent on
        return ToolCall(name, arguments)

    def _typed(self, name: str, key: str, text: str) -> Any:
        """These forms do not quote strings, so only the schema tells "1" from 1."""
        try:
            is_text = "string" in self._tools[name]["function"]["parameters"]["properties"][key]["type"]
        except (KeyError, TypeError):
            is_text = False
        try:
            return text if is_text else _json.decode({"True": "true", "False": "false"}.get(text, text))
        except ValueError:
            return text


def _after_markup(text: str, at: int) -> int:
    markup = _MARKUP.match(text, at)
    return markup.end() if markup else at
