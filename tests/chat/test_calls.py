"""Tool calls in a reply."""

import json
import random
import re

import pytest
from support.chat import WEATHER, byte_tokenizer, read, user
from support.scripted import scripted_checkpoint

import framework
from framework.chat import ToolCall, render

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
    (f"A\n<tool_call>{CALL}</tool_call>\nB <tool_call>{CALL}</tool_call>C", "A\nB C", [OSLO, OSLO]),
    (f"<tool_call>oops</tool_call><tool_call>{CALL}", "<tool_call>oops</tool_call>", [OSLO]),
    ('<tool_call>{"name": "weather", "arguments": ""}', "", [ToolCall("weather", {})]),
    ("<|tool_call_start|>[weather(city='Oslo')]<|tool_call_end|>", "", [OSLO]),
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
    '<tool_call>{"name": "weather", "arguments": {"city": ' + "[" * 5000,
    '<tool_call>{"name": "weather", "arguments": {"city": "\\ud800"}}',
    '{"name": "weather", "degrees": 3}',
    f"<function=weather><parameter=city><tool_call>{CALL}</tool_call>",
]


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    FORMS + [(each, each, []) for each in NOT_CALLS],
    ids=lambda each: repr(each)[:30],
)
def test_the_result_does_not_depend_on_where_chunks_end(tokenizer, reply, text, calls):
    prompt, chance = render(tokenizer, [user("Hi")], tools=[WEATHER]), random.Random(0)
    for longest in 1, 3, 9, 9999:
        expected = ("", text, [(each.name, each.arguments) for each in calls])
        assert read(prompt, tokenizer, reply, chance, longest) == expected


def test_text_is_not_held_back(tokenizer):
    reader = render(tokenizer, [user("Hi")], tools=[WEATHER]).reader()
    assert reader.push("It is cold <tool") == ("It is cold", "", ())


@pytest.mark.parametrize(
    "start",
    ['<tool_call>{"name": "weather", "arguments": {"city": "', "<function=weather><parameter=city>\n"],
)
def test_arguments_stream_as_they_come(tokenizer, start):
    reader = render(tokenizer, [user("Hi")], tools=[WEATHER]).reader()
    [first] = reader.push(f"{start}Os")[2]
    assert (first.index, first.name, first.arguments) == (0, "weather", '{"city": "Os')
    assert [each.to_dict() for each in reader.push("lo")[2]] == [
        {"index": 0, "function": {"arguments": "lo"}}
    ]


def test_the_deltas_of_a_broken_call_are_no_json(tokenizer):
    reader = render(tokenizer, [user("Hi")], tools=[WEATHER]).reader()
    text, _, [delta] = reader.push(f"<tool_call>{CALL[:-1]} oops", is_last=True)
    assert (text, delta.arguments, reader.calls) == (f"<tool_call>{CALL[:-1]} oops", '{"city": "Oslo"', [])


ZIP = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        (ZIP, "90210", "90210"),
        (ZIP, "null", "null"),
        (ZIP, ' {"a": 1} ', ' {"a": 1} '),
        (ZIP, "a</parameter>b\n", "a</parameter>b\n"),
        ({"$ref": "#/$defs/Zip"}, "90210", "90210"),
        ({"allOf": [{"$ref": "#/$defs/Zip"}]}, "true", "true"),
        ({"anyOf": [ZIP, {"type": "null"}]}, "90210", "90210"),
        ({"anyOf": [ZIP, {"type": "null"}]}, "None", None),
        ({"oneOf": [ZIP, {"type": "array"}]}, "['a']", ["a"]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": [1, "auto"]}, "1", 1),
        ({"const": "7"}, "7", "7"),
        ({"type": "array", "items": {"$ref": "#/$defs/Zip"}}, "[90210, 01234]", ["90210", "01234"]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, '{"a": "3"}', {"a": 3}),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "many", "many"),
        ({"$ref": "#/properties/x"}, "1.5", 1.5),
    ],
)
def test_a_value_takes_its_schemas_type(tokenizer, schema, written, value):
    tools = [{"name": "f", "parameters": {"properties": {"x": schema}, "$defs": {"Zip": ZIP}}}]
    prompt = render(tokenizer, [user("Hi")], tools=tools)
    reply = f"<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>"
    assert read(prompt, tokenizer, reply, random.Random(0)) == ("", "", [("f", {"x": value})])


def test_any_json_is_read_as_json_reads_it(tokenizer):
    chance = random.Random(0)
    prompt = render(tokenizer, [user("Hi")], tools=[{"name": "f"}])

    def value(depth):
        text = "".join(chance.choices("a\"\\\n\x01/é😀{[<'", k=chance.randrange(6)))
        choices = [text, chance.randint(-9, 10**20), chance.random() * 1e-9, True, None]
        if depth:
            choices += [[value(depth - 1) for _ in range(chance.randrange(3))], {text: value(depth - 1)}]
        return chance.choice(choices)

    for _ in range(200):
        arguments = {"a": value(3), "b": value(3)}
        style = {
            "ensure_ascii": chance.random() < 0.5,
            "indent": chance.choice([None, 1]),
            "sort_keys": chance.random() < 0.3,
        }
        reply = "<tool_call>" + json.dumps({"name": "f", "arguments": arguments}, **style)
        assert read(prompt, tokenizer, reply, chance, 3) == ("", "", [("f", arguments)])


def test_a_jumble_of_marks_reads_the_same_at_any_split(tokenizer):
    chance, prompt = random.Random(0), render(tokenizer, [user("Hi")], tools=[WEATHER])
    pieces = [piece for reply, _, _ in FORMS for piece in re.findall(r"<[^<>]*>|[^<]{1,24}", reply)]
    pieces += ["<think>", "</think>", " ", "\n", "\\u", CALL, f"<tool_call>{CALL}"] * 6
    for _ in range(400):
        reply = "".join(chance.choices(pieces, k=chance.randrange(12)))
        assert read(prompt, tokenizer, reply, chance) == read(prompt, tokenizer, reply), reply


def test_a_mark_that_is_a_control_token_counts_only_as_that(tmp_path):
    tokenizer = byte_tokenizer(tmp_path, ["<tool_call>", "</think>"])
    prompt = render(tokenizer, [user("Hi")], tools=[WEATHER])
    for spelt, expected in {
        f"See <tool_call>{CALL}": ("", f"See <tool_call>{CALL}", []),
        "<think>a</think>b": ("a</think>b", "", []),
    }.items():
        assert read(prompt, tokenizer, tokenizer.encode(spelt)) == expected
    assert read(prompt, tokenizer, f"<think>a</think>See <tool_call>{CALL}") == (
        "a",
        "See",
        [("weather", OSLO.arguments)],
    )


def test_only_allowed_tools_are_called(tokenizer):
    choice = {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]},
    }
    prompt = render(tokenizer, [user("Hi")], tools=[WEATHER, {"name": "f"}], tool_choice=choice)
    assert "weather" in prompt.text
    assert read(prompt, tokenizer, f'<tool_call>{CALL}\n<tool_call>{{"name": "f"}}')[2] == [("f", {})]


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


def test_a_form_is_learnt_with_the_name_after_the_arguments_and_the_id(tokenizer):
    template = (
        "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        '<do>{"with": {{ c.function.arguments | tojson }}, "id": "{{ c.id }}", '
        '"use": "{{ c.function.name }}"}</do>'
        "{% endfor %}<|im_end|>{% endfor %}"
    )
    prompt = render(tokenizer, [user("Hi")], template=template, tools=[WEATHER])
    reply = '<do>{"with": {"city": "Oslo"}, "id": "a1", "use": "weather"}</do>'
    assert read(prompt, tokenizer, reply, random.Random(0)) == ("", "", [("weather", {"city": "Oslo"})])
