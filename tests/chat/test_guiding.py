"""Constraints on a reply: after its reasoning, in its model's form, and on calls that it opens itself."""

import json
import random

import jsonschema
import numpy as np
import pytest
from support.chat import WEATHER, assistant, each_template, tags_in, tool, user
from support.corpus import MODERN, needs_modern
from support.scripted import scripted_checkpoint

import framework
from framework.chat import ToolCall, render
from framework.chat.forms.writing import write_calls
from framework.generation.constraints import isolation

HI = [user("Hi")]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
OPENING = TURNS + "<|im_start|>assistant\n<think>\n"
MAY_REASON = TURNS + "<|im_start|>assistant\n{# </think> #}"
TAGGED = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls %}"
    "<call={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}<arg={{ k }}>{{ v }}</arg>"
    "{% endfor %}</call>{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
ANSWER = {
    "type": "object",
    "properties": {"a": {"const": 1}},
    "required": ["a"],
    "additionalProperties": False,
}
SWITCH = {
    "name": "switch",
    "parameters": {
        "properties": {
            "state": {"$ref": "#/$defs/State"},
            "code": {"type": "string", "pattern": "^[0-9]{3}$"},
            "level": {"type": "integer", "minimum": 1, "maximum": 9},
            "is_loud": {"type": "boolean"},
            "rooms": {"type": "array", "items": {"$ref": "#/$defs/Room"}, "minItems": 1, "maxItems": 2},
        },
        "required": ["state", "level"],
        "$defs": {
            "State": {"enum": ["on", "off"]},
            "Room": {
                "type": "object",
                "properties": {"state": {"$ref": "#/$defs/State"}},
                "additionalProperties": False,
            },
        },
    },
}
NOTE = tool("note", body={"type": "string"}, size={"type": ["integer", "null"]}, more={})
TOOLS = [SWITCH, {"name": "switch_off"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with framework.load(
        scripted_checkpoint(tmp_path_factory.mktemp("bytes"), [], context_length=8192), threads=1
    ) as model:
        yield model


def wishing(model, text, seed=0):
    """A model that writes `text` as far as it may, then anything, and ends when it can."""
    wishes, chance = model.tokenize(text, add_bos=False, special=True), np.random.default_rng(seed)

    def sampler(logits, _):
        is_allowed = logits > -np.inf
        logits[is_allowed] = chance.random(is_allowed.sum())
        if wishes and not is_allowed[wishes[0]]:
            wishes.clear()
        logits[wishes.pop(0) if wishes else model.tokenizer.eos_id] += 100

    return {"samplers": [sampler], "temperature": 0, "max_tokens": 900}


def assert_sound(call):
    parameters = {"switch": SWITCH["parameters"], "switch_off": {}}[call.name]
    jsonschema.validate(call.arguments, {**parameters, "additionalProperties": False})


@each_template
@pytest.mark.parametrize("has_controls", [False, True], ids=["spelt", "tokens"])
def test_calls_are_held_in_each_templates_form(path, has_controls, tmp_path, tokenizer):
    source, chance = path.read_text(), random.Random(path.name)
    try:
        form = render(tokenizer, HI, template=source, tools=TOOLS).dialect.call_form
    except framework.Error as error:
        pytest.skip(f"it is not for chat: {error}")
    arguments = {"rooms": [{"state": "on"}], "level": 3, "is_loud": False, "code": "007", "state": "off"}
    written = write_calls(form, [{"id": "abcdefghi", "function": {"name": "switch", "arguments": arguments}}])
    folder = scripted_checkpoint(tmp_path, [], tags_in(written) if has_controls else [], context_length=8192)
    options = {"template": source, "tools": TOOLS, "reasoning": False}
    with framework.load(folder, threads=1) as model:
        note = {"id": "abcdefghi", "function": {"name": "note", "arguments": {"size": 1, "body": "a < b\nc"}}}
        done = model.chat(HI, **{**options, "tools": [NOTE]}, **wishing(model, write_calls(form, [note])))
        assert (done.text, done.tool_calls) == ("", (ToolCall(**note["function"]),))
        assert model.detokenize(done.tokens, special=True) == write_calls(form, [note])
        # Arguments in any order pass, and no wish for something else does.
        for choice in "auto", "required":
            done = model.chat(HI, tool_choice=choice, **options, **wishing(model, written))
            assert (done.text, done.tool_calls) == ("", (ToolCall("switch", arguments),)), written
        done = model.chat(
            HI, tool_choice="required", **options, **wishing(model, "No.", chance.randrange(99))
        )
        assert (done.text, done.finish_reason, len(done.tool_calls)) == ("", "tool_calls", 1)
        assert_sound(done.tool_calls[0])
        for wish in written.replace("level", "volume"), written.replace("3", "33").replace("007", "7"):
            done = model.chat(HI, **options, **wishing(model, wish, chance.randrange(99)))
            assert len(done.tool_calls) == 1, model.detokenize(done.tokens, special=True)
            assert_sound(done.tool_calls[0])


def test_a_call_that_the_model_opens_gets_a_tools_name(model):
    done = model.chat(HI, tools=TOOLS, **wishing(model, 'So.\n<tool_call>\n{"name": "other"'))
    assert done.text == "So."
    [call] = done.tool_calls
    assert_sound(call)


def test_reasoning_and_text_stay_free_around_calls(model):
    call = '<tool_call>\n{"name": "switch_off", "arguments": {}}\n</tool_call>'
    reply = '<think><tool_call> {"name": "switch", "arguments": no</think>'
    reply += f'A {{"name": "switch", "arguments": 1\n{call}\nB{call}'
    done = model.chat(HI, tools=TOOLS, **wishing(model, reply))
    assert model.detokenize(done.tokens) == reply
    assert len(done.tool_calls) == 2


@pytest.mark.parametrize(("template", "start"), [(OPENING, ""), (MAY_REASON, "<think>")])
def test_a_constraint_begins_after_the_reasoning(model, template, start):
    def reply(**options):
        done = model.chat(
            HI, template=template, **options, **wishing(model, f"{start}{{Easy.\n</think>\n\nNo")
        )
        assert done.reasoning == "{Easy."
        return done

    assert json.loads(reply(json_schema=ANSWER).text) == {"a": 1}
    assert reply(regex="yes").text == "yes"
    assert reply(tools=TOOLS, tool_choice="switch_off").tool_calls == (ToolCall("switch_off", {}),)


def test_a_model_need_not_reason_before_a_schema(model):
    done = model.chat(HI, template=MAY_REASON, json_schema=ANSWER, **wishing(model, '{"a": 1}'))
    assert (done.reasoning, done.text) == (None, '{"a": 1}')


def test_a_schema_goes_on_from_the_callers_start(model):
    for start, rest in {'{"a":': " 1}", "Here: ": '{"a": 1}'}.items():
        done = model.chat([*HI, assistant(start)], json_schema=ANSWER, **wishing(model, rest))
        assert (done.text, done.parsed) == (rest, {"a": 1})


def test_tools_with_a_schema_allow_a_call_or_the_answer(model):
    options = {"tools": TOOLS, "json_schema": ANSWER}
    assert json.loads(model.chat(HI, **options, **wishing(model, "{no")).text) == {"a": 1}
    done = model.chat(HI, **options, **wishing(model, '<tool_call>\n{"name": "switch"'))
    assert (done.text, done.finish_reason) == ("", "tool_calls")
    assert_sound(done.tool_calls[0])
    call = '<tool_call>\n{"name": "switch_off", "arguments": {}}\n</tool_call>\n'
    done = model.chat(HI, **options, **wishing(model, f"{call}{call}Prose"))
    assert (done.text, len(done.tool_calls)) == ("", 2)


@pytest.mark.parametrize(("template", "start"), [(OPENING, ""), (MAY_REASON, "<think>"), (None, "<think>")])
def test_reasoning_is_bounded_in_tokens(model, template, start):
    def reply(wish, **options):
        return model.chat(
            HI, template=template, reasoning_budget=5, **options, **wishing(model, start + wish)
        )

    assert (reply("abcdefgh").reasoning, reply("abcdefgh").finish_reason) == ("abcde", "stop")
    assert (reply("abc</think>defgh").reasoning, reply("abc</think>defgh").text) == ("abc", "defgh")
    if template:
        done = reply("abcdefgh", json_schema=ANSWER)
        assert (done.reasoning, json.loads(done.text)) == ("abcde", {"a": 1})


def test_an_effort_is_a_budget_where_the_template_knows_none(model):
    lengths = {
        effort: len(
            model.chat(HI, template=OPENING, reasoning_effort=effort, **wishing(model, "a" * 300)).reasoning
        )
        for effort in ("minimal", "high")
    }
    assert lengths == {"minimal": 256, "high": 300}


@pytest.mark.parametrize("reference", ["#/$defs/a%20code", "#code", "code.json"])
def test_every_kind_of_reference_is_read_and_held(model, reference):
    code = {"$anchor": "code", "$id": "code.json", "enum": ["123"]}
    parameters = {"properties": {"x": {"$ref": reference}}, "required": ["x"], "$defs": {"a code": code}}
    options = {"tools": [{"name": "f", "parameters": parameters}], "template": TAGGED}
    for wished in "123", "456":
        done = model.chat(HI, **options, **wishing(model, f"<call=f><arg=x>{wished}</arg></call>"))
        assert done.tool_calls == (ToolCall("f", {"x": "123"}),)


def test_only_a_schema_that_has_to_hold_is_refused(model):
    unique = {"name": "f", "parameters": {"properties": {"x": {"type": "array", "uniqueItems": True}}}}
    broken = {"name": "f", "parameters": {"properties": {"x": {"$ref": "#/nowhere"}}}}
    reply = '<tool_call>\n{"name": "f", "arguments": {"x": [1]}}\n</tool_call>'
    for loose in unique, broken:
        assert model.chat(HI, tools=[loose], **wishing(model, reply)).tool_calls == (
            ToolCall("f", {"x": [1]}),
        )
    for options in {"tools": [{**unique, "strict": True}]}, {"tools": [broken], "tool_choice": "required"}:
        with pytest.raises(framework.OptionError, match="the parameters of f"):
            model.chat(HI, **options)


def test_a_real_model_makes_a_required_call(smollm2):
    done = smollm2.chat([user("Weather in Oslo?")], tools=[WEATHER], tool_choice="required", temperature=0)
    assert (done.text, done.finish_reason) == ("", "tool_calls")
    jsonschema.validate(done.tool_calls[0].arguments, WEATHER["function"]["parameters"])


def test_a_required_call_excludes_a_constraint_on_the_whole_answer(smollm2):
    with pytest.raises(framework.OptionError, match="regex cannot be combined"):
        smollm2.chat(HI, tools=[WEATHER], tool_choice="required", regex="a")


@pytest.mark.parametrize(
    "reply",
    [
        "I use the <tool_call> tag.",
        "Calls go in `<tool_call>` tags, or in '<tool_call>'.",
        'Write `<tool_call>{"name": "switch_off", "arguments": {}}</tool_call>` for that.',
    ],
)
def test_a_mention_of_the_tag_is_no_call(model, reply):
    done = model.chat(HI, tools=TOOLS, **wishing(model, reply))
    assert (done.text, done.tool_calls) == (reply, ())


@pytest.mark.parametrize("text", ["So. ", "Run `ls`", "```\nls\n```"])
def test_a_call_within_a_line_is_held_too(model, text):
    done = model.chat(HI, tools=TOOLS, **wishing(model, text + '<tool_call>\n{"name": "other"'))
    [call] = done.tool_calls
    assert done.text == text.strip()
    assert_sound(call)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("style", [{"indent": 2}, {"separators": (",", ":")}, {}], ids=str)
def test_arguments_may_have_any_layout_and_escapes(model, choice, style):
    arguments = {"body": "Köln 😀", "more": {"rows": [[1], {"a": "ü"}]}, "size": 1}
    reply = f'<tool_call>\n{{"name": "note", "arguments": {json.dumps(arguments, **style)}}}\n</tool_call>'
    done = model.chat(HI, tools=[NOTE], tool_choice=choice, **wishing(model, reply))
    assert done.tool_calls == (ToolCall("note", arguments),)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+$", "ada@host"),
        ("^on$|^off$", "off"),
        ("^a|b$", "and more"),
        (r"^\d{,3}\$", "12$ each"),
        (r"^(a)\1$", "aa"),
    ],
)
def test_a_pattern_means_the_same_where_strings_have_no_quotes(model, choice, pattern, text):
    tools = [tool("f", text={"type": "string", "pattern": pattern}, size={"const": 1})]
    reply = f"<call=f><arg=text>{text}</arg><arg=size>2"
    done = model.chat(HI, template=TAGGED, tools=tools, tool_choice=choice, **wishing(model, reply))
    assert done.tool_calls == (ToolCall("f", {"text": text, "size": 1}),)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_no_child_compiles_a_schema_once_the_reply_has_begun(model, monkeypatch, choice):
    tools = [tool("f", size={"anyOf": [{"const": 1}, {"const": choice}]})]
    reply = '<tool_call>\n{"name": "f", "arguments": {"size": 1}}'
    options = wishing(model, reply)
    options["samplers"].insert(0, lambda *_: monkeypatch.setattr(isolation, "_in_child", None))
    done = model.chat(HI, tools=tools, tool_choice=choice, **options)
    assert done.tool_calls == (ToolCall("f", {"size": 1}),)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_string_may_spell_its_own_closing(model, choice):
    body = 'split("</arg>") or </arg> and so on'
    reply = f"<call=note><arg=body>{body}</arg><arg=size>1</arg></call>"
    done = model.chat(HI, template=TAGGED, tools=[NOTE], tool_choice=choice, **wishing(model, reply))
    assert done.tool_calls == (ToolCall("note", {"body": body, "size": 1}),)


@needs_modern
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_dictionaries_and_untyped_values_may_have_the_forms_own_quotes(model, choice):
    tools = [tool("f", headers={"type": "object", "additionalProperties": {"type": "string"}}, more={})]
    reply = "<|tool_call>call:f{headers:{Accept:'a',X-Id:'1'},more:[1,'b',None,{c:null}]}<tool_call|>"
    template = (MODERN / "templates/google-gemma-4-31B-it.jinja").read_text()
    options = wishing(model, reply.replace("'", '<|"|>'))
    [call] = model.chat(HI, template=template, tools=tools, tool_choice=choice, **options).tool_calls
    assert call.arguments == {"headers": {"Accept": "a", "X-Id": "1"}, "more": [1, "b", None, {"c": None}]}


def test_a_python_call_may_have_pythons_literals(model):
    template = (
        TAGGED.replace("<call={{ c.function.name }}>", "<call>{{ c.function.name }}(")
        .replace("<arg={{ k }}>{{ v }}</arg>", """{{ k }}={{ "'" + v + "'" if v is string else v }}""")
        .replace("{% endfor %}</call>", "{{ '' if loop.last else ', ' }}{% endfor %})</call>")
    )
    row = tool(
        "", title={"type": "string"}, is_new={"type": "boolean"}, code={"type": "string", "maxLength": 2}
    )
    row = row["function"]["parameters"]
    tools = [tool("f", text={"type": ["string", "null"]}, more={}, rows={"type": "array", "items": row})]
    for written, value in {"None": None, "'it's'": "it's"}.items():
        done = model.chat(
            HI, template=template, tools=tools, **wishing(model, f"<call>f(text={written})</call>")
        )
        assert done.tool_calls == (ToolCall("f", {"text": value}),)
    rows, more = [{"title": "it's", "is_new": True}, {"title": "a\n"}], {"a": [1, "b", None]}
    reply = f"<call>f(rows={rows}, more={more})</call>"
    done = model.chat(HI, template=template, tools=tools, **wishing(model, reply))
    assert done.tool_calls == (ToolCall("f", {"rows": rows, "more": more}),)
    reply = """<call>f(rows=[{'code': "abc"}])</call>"""
    [call] = model.chat(HI, template=template, tools=tools, **wishing(model, reply)).tool_calls
    assert call.arguments["rows"][0]["code"] == "ab"
