"""Writes calls in a form, for a template that does not."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from framework.chat import marks
from framework.chat.schemas import type_of
from framework.plugin.reply_forms import CallForm, Pairs


def write_calls(form: CallForm, calls: Sequence[dict[str, Any]], own: Callable[[str], str] = str) -> str:
    """`own` is applied to the marks, as against what the calls bring."""

    def mark(text: str, **slots: object) -> str:
        parts = marks.SLOT.split(text)  # every second one names a slot
        return "".join(str(slots.get(part, "")) if at % 2 else own(part) for at, part in enumerate(parts))

    def pair(pairs: Pairs, key: str, value: Any) -> str:
        block = pairs.string if isinstance(value, str) else pairs.other
        text = json.dumps(value, ensure_ascii=False)
        if isinstance(value, str):
            text = text[1:-1] if pairs.escapes else value
        return (
            mark(pairs.before_key)
            + key
            + mark(block.opening, key=key, type=type_of(value))
            + text
            + mark(block.closing, key=key)
        )

    def call(index: int, given: dict[str, Any]) -> str:
        name, arguments = given["function"]["name"], given["function"]["arguments"]
        slots = {"name": name, "index": index, "id": given.get("id", "")}
        if isinstance(pairs := form.arguments, Pairs):
            text = mark(pairs.separator).join(pair(pairs, *each) for each in arguments.items())
        else:
            text = json.dumps(arguments, ensure_ascii=False)
        before, after, closing = (
            mark(each, **slots) for each in (form.before_name, form.after_name, form.closing)
        )
        return f"{before}{name}{after}{text}{closing}"

    written = mark(form.separator or "").join(call(*each) for each in enumerate(calls))
    return mark(form.opening) + written + mark(form.end)
