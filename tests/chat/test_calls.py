"""Tool calls in a reply."""

import random
import re

import pytest
from support.chat import WEATHER, user
from support.scripted import scripted_checkpoint

import framework
from framework.chat import ToolCall, render
from framework.chat.calls import CallReader

CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
OSLO = ToolCall("weather", {"city": "Oslo"})
DEEPSEEK = (
    "<|tool_calls_begin|><|tool_call_begin|>function<|tool_sep|>weather\n"
    '```json\n{"city": "Oslo"}\n```<|tool_call_end|><|tool_calls_end|>'
).translate({ord("|"): "\uff5c", ord("_"): "\u2581"})
FORMS = [
    (f"<tool_call>\n{CALL}\n</tool_call>", "", [OSLO]),
    (f"Let me see.\n\n<tool_call>{CALL}</tool_call>\n<tool_call>{CALL}", "Let me see.", [OSLO, OSLO]),
    (f"<tool_call>{CALL}</tool_call> Done.", "Done.", [OSLO]),
    (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", [OSLO, OSLO]),
    ('[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}', "", [OSLO]),
    ('[TOOL_CALLS]weather[CALL_ID]a1[ARGS]{"city": "Oslo"}', "", [OSLO]),
    ('<|python_tag|>{"type": "function", "name": "weather", "parameters": {"city": "Oslo"}}', "", [OSLO]),
    (f"\n{CALL}; {CALL}", "", [OSLO, OSLO]),
    (f"```json\n{CALL}\n```", "", [OSLO]),
    ('{"function": {"name": "weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}}', "", [OSLO]),
    ('<function=weather>{"city": "Oslo"}</function>', "", [OSLO]),
    (DEEPSEEK, "", [OSLO]),
    (
        "<tool_call>\n<function=weather>\n<parameter=city>\n1\n</parameter>\n<parameter=days>\n1\n</parameter>\n"
        "</function>\n</tool_call>",
        "",
        [ToolCall("weather", {"city": "1", "days": 1})],
    ),
    ("<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>", "", [OSLO]),
    (
        f"<tool_call>{CALL.replace('Oslo', '</tool_call>')}",
        "",
        [ToolCall("weather", {"city": "</tool_call>"})],
    ),
]
NOT_CALLS = [
    "",
    " a < b, <tool \n",
    '{"name": "Ada", "age": 36}',
    f"It looks like {CALL}",
    "```python\nprint(1)\n```",
    f"Wait <tool_call>{CALL[:-5]}",
    "<tool_call><function=weather><parameter=city>Os",
    '<tool_call>{"name": "other", "arguments": {}}</tool_call>',
    '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>',
    "<tool_call>" + "[" * 5000,
]


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    FORMS + [(each, each, []) for each in NOT_CALLS],
    ids=lambda each: repr(each)[:30],
)
def test_the_result_does_not_depend_on_where_chunks_end(reply, text, calls):
    chance = random.Random(0)
    for longest in 1, 3, 9, 9999:
        reader, sent, at = CallReader({"weather": WEATHER}), "", 0
        while at < len(reply):
            size = chance.randint(1, longest)
            sent += reader.push(reply[at : at + size])
            at += size
        held, found = reader.finish()
        assert (sent + held, found) == (text, calls)


def test_text_is_not_held_back():
    assert CallReader({"weather": WEATHER}).push("It is cold <tool") == "It is cold"


def test_a_streamed_call_and_its_result_go_round(smollm2):
    messages = [user("Weather in Oslo?")]
    dictated = (
        re.escape(f"One moment.\n<tool_call>\n{CALL}\n</tool_call>")
        .replace("\\\n", "\\n")
        .replace("\\ ", " ")
    )
    stream = smollm2.stream_chat(messages, tools=[WEATHER], regex=dictated)
    chunks, done = list(stream), stream.result()
    assert "".join(chunk.text for chunk in chunks) == done.text == "One moment."
    assert chunks[-1].tool_calls == done.tool_calls == (OSLO,)
    assert chunks[-1].finish_reason == done.finish_reason == "tool_calls"
    messages += done.message, {"role": "tool", "tool_call_id": done.tool_calls[0].id, "content": "-3"}
    assert f"{CALL}\n</tool_call><|im_end|>" in render(smollm2, messages, tools=[WEATHER]).text


def test_a_control_token_may_open_a_call(tmp_path):
    chain = ["\n", "[TOOL_CALLS]", "f", "[ARGS]", "{", "}"]
    with framework.load(scripted_checkpoint(tmp_path, [chain], ["[TOOL_CALLS]", "[ARGS]"])) as model:
        done = model.chat([user("Hi")], tools=[{"name": "f"}])
    assert (done.text, done.tool_calls) == ("", (ToolCall("f", {}),))


SWITCH = {
    "name": "switch",
    "parameters": {
        "properties": {"state": {"$ref": "#/$defs/State"}},
        "required": ["state"],
        "$defs": {"State": {"enum": ["on", "off"]}},
    },
}


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "switch"}}])
@pytest.mark.parametrize("template", [None, '{{ tools }} "parameters": ', "{{ tools }}{# [TOOL_CALLS] #}"])
def test_a_required_call_fits_its_schema(smollm2, choice, template):
    done = smollm2.chat([user("Hi")], tools=[WEATHER, SWITCH], tool_choice=choice, template=template, seed=1)
    [call] = done.tool_calls
    assert (done.text, done.finish_reason) == ("", "tool_calls")
    if choice == "required" and call.name == "weather":
        assert len(call.arguments["city"]) <= 20
        assert call.arguments.keys() <= {"city", "days"}
    else:
        assert call in (ToolCall("switch", {"state": "on"}), ToolCall("switch", {"state": "off"}))


def test_a_required_call_excludes_another_constraint(smollm2):
    with pytest.raises(framework.OptionError, match="regex cannot be combined"):
        smollm2.chat([user("Hi")], tools=[WEATHER], tool_choice="required", regex="a")
