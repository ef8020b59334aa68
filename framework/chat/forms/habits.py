"""What a template needs of a conversation, and what it would refuse or silently drop."""

import json
from collections.abc import Callable
from typing import Any

import attrs

from framework.chat.forms import probe as sample
from framework.chat.forms.probe import IDS, KEYS, NAMES, REASONING, RESULT, SYSTEM, TEXT, Probe
from framework.chat.messages import Message

# Given an assistant's message and its reasoning, which may be empty, the message that holds both.
Carrier = Callable[[Message, str], Message]

_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "think", "tool_plan")
# What a template makes of a dict where it expects text, and of text where it expects a dict.
_MISSPELT = (f"{{'{KEYS[0]}'", f'\\"{KEYS[0]}')


def _in_field(field: str, is_required: bool) -> Carrier:
    return lambda message, reasoning: {**message, field: reasoning} if reasoning or is_required else message


def _in_parts(message: Message, reasoning: str) -> Message:
    parts = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": message["content"] or ""}]
    return {**message, "content": parts} if reasoning else message


def _in_blocks(message: Message, reasoning: str) -> Message:
    texts = {"thoughts": reasoning, "response": message["content"]}
    blocks = [{"type": kind, "text": text} for kind, text in texts.items() if text]
    return {**message, "content": {"blocks": blocks}}


@attrs.frozen(kw_only=True)
class Habits:
    takes_system: bool = True
    takes_late_system: bool = True
    lists_tools: bool = False
    writes_calls: bool = False
    writes_several_calls: bool = False
    writes_results: bool = False
    wants_result_names: bool = False
    wants_arguments_as_text: bool = False
    wants_null_content: bool = False  # beside calls
    wants_short_ids: bool = False
    wants_names_in_ids: bool = False  # it writes only the id, as "functions.name:0"
    takes_text_with_reasoning: bool = True  # beside calls
    carrier: Carrier | None = None

    def spelt(self, message: Message, reasoning: str = "") -> Message:
        """An assistant's message, with its reasoning, as the template reads one."""
        if calls := message.get("tool_calls"):
            if reasoning and message["content"] and not self.takes_text_with_reasoning:
                message, reasoning = {**message, "content": ""}, f"{reasoning}\n\n{message['content']}"
            if self.wants_arguments_as_text:
                message = {**message, "tool_calls": [*map(_with_arguments_as_text, calls)]}
            if self.wants_null_content:
                message = {**message, "content": None}
        return self.carrier(message, reasoning) if self.carrier else message


def _with_arguments_as_text(call: dict[str, Any]) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": arguments}}


def learn_habits(probe: Probe) -> Habits:
    carriers = _carriers(probe)
    # Some templates refuse a message that lacks the field for reasoning.
    ways = (Habits(carrier=carrier) for carrier in [None, *carriers])
    habits = next((way for way in ways if TEXT in probe.turn(way.spelt(sample.assistant()))), Habits())
    system, user, answer = (
        {"role": "system", "content": SYSTEM},
        sample.user(),
        habits.spelt(sample.assistant()),
    )
    late = probe.render({**system, "content": "First"}, user, answer, system, user, opened=True)
    habits = attrs.evolve(
        habits,
        takes_system=SYSTEM in probe.render(system, user, opened=True) or not probe.render(user, opened=True),
        takes_late_system=SYSTEM in late and "First" in late,
        lists_tools=NAMES[0] in probe.render(user, opened=True),
    )
    habits = _with_results(probe, _with_calls(probe, habits))
    return _with_carrier(probe, habits, carriers)


def _calling(habits: Habits, *calls: dict[str, Any], text: str = "", reasoning: str = "") -> Message:
    return habits.spelt(sample.assistant(text, tool_calls=[*calls] or [sample.call()]), reasoning)


def _with_calls(probe: Probe, habits: Habits) -> Habits:
    if "tool_calls" not in probe.program.source:
        return habits
    ways = [
        attrs.evolve(habits, writes_calls=True, wants_arguments_as_text=as_text, wants_null_content=is_null)
        for is_null in (False, True)
        for as_text in (False, True)
    ]
    turns = {way: turn for way in ways if sample.VALUES[0] in (turn := probe.turn(_calling(way)))}
    if not turns:
        return habits
    habits = min(turns, key=lambda way: any(each in turns[way] for each in _MISSPELT))
    both = probe.turn(_calling(habits, sample.call(), sample.call({KEYS[1]: sample.VALUES[1]}, 1)))
    return attrs.evolve(
        habits,
        writes_several_calls=all(each in both for each in sample.VALUES),
        wants_short_ids=not probe.turn(_calling(habits, {**sample.call(), "id": "call_" + 3 * IDS[0]})),
        wants_names_in_ids=NAMES[0] not in turns[habits] and IDS[0] in turns[habits],
    )


def _with_results(probe: Probe, habits: Habits) -> Habits:
    if not habits.lists_tools and not habits.writes_calls:
        return habits  # it may well print any role, but the model has never seen this one
    asking = _calling(habits) if habits.writes_calls else habits.spelt(sample.assistant())
    nameless = {key: value for key, value in sample.result().items() if key != "name"}
    named, unnamed = (probe.turn(asking, each, opened=True) for each in (sample.result(), nameless))
    return attrs.evolve(
        habits,
        writes_results=RESULT in named,
        wants_result_names=not unnamed or named.replace(NAMES[0], "") == unnamed.replace(NAMES[0], ""),
    )


def _carriers(probe: Probe) -> list[Carrier]:
    """Those that the template may know, by the words in it."""
    is_required = not probe.turn(sample.assistant())
    carriers = [(field, _in_field(field, is_required)) for field in _FIELDS]
    carriers += [("thinking", _in_parts), ("thoughts", _in_blocks)]
    return [carrier for word, carrier in carriers if word in probe.program.source]


def _with_carrier(probe: Probe, habits: Habits, carriers: list[Carrier]) -> Habits:
    for carrier in carriers:
        way = attrs.evolve(habits, carrier=carrier)
        turn = probe.turn(way.spelt(sample.assistant(), REASONING))
        if REASONING not in turn and habits.writes_calls:
            turn = probe.turn(_calling(way, reasoning=REASONING))
        if REASONING in turn and not any(f"{quote}{REASONING}{quote}" in turn for quote in "'\""):
            takes_both = not habits.writes_calls or probe.turn(_calling(way, text=TEXT, reasoning=REASONING))
            return attrs.evolve(way, takes_text_with_reasoning=bool(takes_both))
    return habits
