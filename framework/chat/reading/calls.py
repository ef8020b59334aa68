"""Reads calls, and tells of each as soon as its name is known."""

import json
import re
from typing import Any

import attrs

from framework.chat.calls import ToolCall, ToolCallDelta, new_id
from framework.chat.reading.mark_patterns import Patterns
from framework.chat.reading.pairs import PairReader
from framework.chat.reading.scanner import Reading, Scanner, group_of
from framework.chat.reading.syntax import CallSyntax
from framework.chat.reading.values import MalformedError, Values
from framework.chat.schemas import Place
from framework.chat.tools import Tools
from framework.plugin.reply_forms import Pairs

_ARGUMENTS_KEYS = ("arguments", "parameters")
_OTHER_KEYS = ("type", "id")


class CallReader:
    def __init__(self, scanner: Scanner, patterns: Patterns, tools: Tools) -> None:
        self._scanner = scanner
        self._patterns = patterns
        self._tools = tools
        self._values = Values(scanner, self._emit, patterns.spelt)
        self._index = -1
        self._name = self._id = ""
        self._parts: list[str] = []
        self.is_open = False
        self.calls: list[ToolCall] = []
        self.deltas: list[ToolCallDelta] = []

    def may_begin(self, head: re.Match[str]) -> bool:
        name = group_of(head, "name")
        return name is None or head[name] in self._tools

    def read(self, syntax: CallSyntax, head: re.Match[str]) -> Reading[None]:
        """Reads one call to the end of its arguments, or raises `MalformedError`."""
        self._scanner.accept(head)
        yield from self._scanner.run()
        try:
            if syntax.is_object:
                yield from self._object(syntax)
            else:
                place = self._begin(head[group_of(head, "name") or 0])
                yield from self._arguments(syntax, place)
        finally:
            self.is_open = False
        # The last brace comes only now, so that the deltas of a broken call never add up to JSON.
        self._emit("}")
        self.calls.append(ToolCall(self._name, json.loads("".join(self._parts)), self._id))

    def _begin(self, name: str) -> Place:
        self._index += 1
        self.is_open = True
        self._name, self._id, self._parts = name, new_id(), ["{"]
        self.deltas.append(ToolCallDelta(self._index, "{", name, self._id))
        return Place.of(self._tools[name]["function"].get("parameters"))

    def _emit(self, text: str) -> None:
        self._parts.append(text)
        if self.deltas:
            self.deltas[-1].arguments += text
        elif text:
            self.deltas.append(ToolCallDelta(self._index, text))

    def _arguments(self, syntax: CallSyntax, place: Place) -> Reading[None]:
        form = syntax.form
        if isinstance(form.arguments, Pairs):
            yield from PairReader(form.arguments, self._values, self._patterns).read(syntax.stop, place)
        elif form.arguments:
            parts: list[str] = []
            is_closed = yield from self._scanner.until(self._patterns.any_of(syntax.stop), parts.append)
            if syntax.stop and not is_closed:
                raise MalformedError
            try:
                text = json.dumps(form.arguments(self._patterns.spelt("".join(parts))), allow_nan=False)
            except ValueError:
                raise MalformedError from None
            self._emit_object(text, place)
        elif (yield from self._scanner.peek()) == "{":
            yield from self._values.members(place)

    def _emit_object(self, text: str, place: Place) -> None:
        parsed = self._values.parsed(text.strip() or "null", place)
        if parsed is None or not (parsed == "null" or parsed.startswith("{")):
            raise MalformedError
        self._emit("" if parsed == "null" else parsed[1:-1])

    def _object(self, syntax: CallSyntax, is_inner: bool = False) -> Reading[None]:
        """A JSON object that holds the name as well."""
        scanner, values = self._scanner, self._values
        name = early = None
        is_first, is_done = True, False
        scanner.skip()
        while (key := (yield from values.key(is_first))) is not None:
            is_first, is_object = False, (yield from scanner.peek()) == "{"
            if syntax.name_key is None and key in self._tools and name is None:
                name, key = key, _ARGUMENTS_KEYS[0]
            if key in (syntax.name_key, "name") and name is None and (yield from values.is_at_string()):
                if (name := (yield from values.whole_string())) not in self._tools:
                    raise MalformedError
            elif key in (syntax.arguments_key, *_ARGUMENTS_KEYS) and not is_done:
                if name and is_object:
                    yield from values.members(self._begin(name))
                    is_done = True
                else:
                    early = yield from self._whole_value()
            elif key == "function" and is_object and not (is_inner or is_done):
                yield from self._object(syntax, is_inner=True)
                is_done = True
            elif syntax.is_marked or key in _OTHER_KEYS:
                yield from self._whole_value()
            else:
                raise MalformedError  # an answer in JSON
        if not is_done:
            if name is None or (early is None and not syntax.is_marked):
                raise MalformedError
            given: Any = json.loads(early or "null")
            self._emit_object(given if isinstance(given, str) else early or "", self._begin(name))

    def _whole_value(self) -> Reading[str]:
        parts: list[str] = []
        yield from attrs.evolve(self._values, emit=parts.append).value(Place())
        return "".join(parts)
