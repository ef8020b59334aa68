"""Reasoning: apart from the text, back in the history, and under the caller's control."""

import random

import attrs
import pytest
from support.chat import WEATHER, assistant, byte_tokenizer, call, dictating, read, user
from support.corpus import MODERN, needs_modern
from support.scripted import scripted_checkpoint

import framework
from framework.chat import render
from framework.plugin import CallForm, hookimpl

HI = [user("Hi")]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
OSLO = [("weather", {"city": "Oslo"})]
OPENING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)
GRADED = "{% if reasoning_effort in ['low', 'high'] %}Effort: {{ reasoning_effort }}{% endif %}" + OPENING


def real(name):
    return (MODERN / f"templates/{name}.jinja").read_text()


def test_reasoning_is_apart_in_chunks_result_and_message(smollm2):
    reply = f"<think>\nPerhaps {CALL % 'Rome'} No.\n</think>\n\nLet me look.\n{CALL % 'Oslo'}"
    stream = smollm2.stream_chat(HI, tools=[WEATHER], samplers=[dictating(smollm2, reply)])
    chunks, done = list(stream), stream.result()
    assert "".join(chunk.reasoning for chunk in chunks) == done.reasoning == f"Perhaps {CALL % 'Rome'} No."
    assert (done.text, done.message["reasoning_content"]) == ("Let me look.", done.reasoning)
    assert [(each.name, each.arguments) for each in done.tool_calls] == OSLO
    assert sum(bool(chunk.tool_call_deltas) for chunk in chunks) > 3


@pytest.mark.parametrize(
    ("messages", "template", "reply", "reasoning", "text"),
    [
        (HI, None, "Write <think>a</think> so", "", "Write <think>a</think> so"),
        (HI, None, "\n<think>\n\n</think>\n\n  code", "", "  code"),
        (HI, None, "<think>cut o", "cut o", ""),
        (HI, OPENING, "a\n</think>\n\nb</think>", "a", "b</think>"),
        (HI, OPENING, "<think>\na</think> b", "a", "b"),
        ([user("<think>")], None, "a", "", "a"),
        ([*HI, assistant("So")], OPENING, " be it", "", " be it"),
        ([*HI, assistant("<think>\nLet me ")], OPENING, "see.</think>b", "see.", "b"),
        ([*HI, assistant("", reasoning_content="Let me")], None, " see.</think>b", " see.", "b"),
        ([*HI, assistant("<think>\n\n</think>\n\n")], OPENING, "b", "", "b"),
        ([*HI, assistant("{")], None, '"a": 1}', "", '"a": 1}'),
    ],
)
def test_where_reasoning_begins_and_ends(tokenizer, messages, template, reply, reasoning, text):
    prompt = render(tokenizer, messages, template=template, tools=[WEATHER])
    assert prompt.text.count("<think>") <= 1
    assert read(prompt, tokenizer, reply, random.Random(0)) == (reasoning, text, [])


def test_it_is_turned_off_where_the_template_has_no_switch(tokenizer):
    for off in {"reasoning": False}, {"reasoning_effort": "none"}:
        prompt = render(tokenizer, HI, template=OPENING, **off)
        assert prompt.text.endswith("<think>\n</think>")
        assert read(prompt, tokenizer, "\n\nYes") == ("", "Yes", [])
    assert render(tokenizer, HI, reasoning=False).text == render(tokenizer, HI).text


@needs_modern
@pytest.mark.parametrize(
    ("name", "option", "variables"),
    [
        ("Qwen-Qwen3-0.6B", {"reasoning": False}, {"enable_thinking": False}),
        ("GLM-4.7-Flash", {"reasoning_effort": "none"}, {"enable_thinking": False}),
        ("google-gemma-4-31B-it", {"reasoning": True}, {"enable_thinking": True}),
        ("deepseek-ai-DeepSeek-V3.1", {"reasoning": True}, {"thinking": True}),
        ("ibm-granite-granite-3.3-2B-Instruct", {"reasoning": True}, {"thinking": True}),
        ("openai-gpt-oss-120b", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
    ],
)
def test_an_option_becomes_the_templates_variable(tokenizer, name, option, variables):
    plain, asked, given = (
        render(tokenizer, HI, template=real(name), **each).text
        for each in ({}, option, {"template_variables": variables})
    )
    assert plain != asked == given


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reasoning": True}, "knows of none"),
        ({"reasoning_effort": "high"}, "knows of none"),
        ({"reasoning_effort": "lots"}, "must be one of"),
        ({"reasoning": False, "reasoning_effort": "low"}, "contradicts"),
        ({"reasoning": True, "reasoning_budget": 0}, "contradicts"),
        (
            {
                "template": GRADED,
                "reasoning_effort": "low",
                "template_variables": {"reasoning_effort": "high"},
            },
            "against",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(tokenizer, options, cause):
    with pytest.raises(framework.OptionError, match=cause):
        render(tokenizer, HI, **options)


@needs_modern
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("Qwen-Qwen3-0.6B", "<think>\nNewer\n</think>"),
        ("openai-gpt-oss-120b", "analysis<|message|>Newer"),
        ("google-gemma-4-31B-it", "<|channel>thought\nNewer"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "[THINK]Newer[/THINK]"),
        ("Apertus-8B-Instruct", "<|inner_prefix|>Newer"),
    ],
)
def test_it_goes_back_as_the_template_wants(tokenizer, name, written):
    calling = assistant("Wait.", reasoning_content="Newer", tool_calls=[call("weather", "{}")])
    messages = [*HI, assistant("Yes", reasoning="Older"), *HI, calling, {"role": "tool", "content": "3"}]
    text = render(tokenizer, messages, template=real(name), tools=[WEATHER]).text
    assert written in text
    assert "Wait." in text
    assert ("Older" in text) == name.startswith(("mistral", "Apertus"))


HARMONY = ["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|call|>", "<|return|>"]
NEXT, ARGUMENTS = "<|end|><|start|>assistant", '<|message|>{"city":"Oslo"}'


@needs_modern
@pytest.mark.parametrize("controls", [[], HARMONY])
@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        (f"<|channel|>commentary to=functions.weather <|constrain|>json{ARGUMENTS}", "", OSLO),
        (f"<|channel|>analysis to=functions.weather code{ARGUMENTS}", "", OSLO),
        (f" to=functions.weather<|channel|>commentary{ARGUMENTS}", "", OSLO),
        (
            f"<|channel|>commentary<|message|>So.{NEXT}<|channel|>commentary to=functions.weather{ARGUMENTS}",
            "So.",
            OSLO,
        ),
        ("<|channel|>final <|constrain|>JSON<|message|>[1]", "[1]", []),
    ],
)
def test_channels_are_read_as_models_write_them(tmp_path, controls, reply, text, calls):
    tokenizer = byte_tokenizer(tmp_path, controls)
    prompt = render(tokenizer, HI, template=real("openai-gpt-oss-120b"), tools=[WEATHER])
    assert "<|end|>" not in prompt.ends
    reply = f"<|channel|>analysis<|message|>Hm.{NEXT}{reply}"
    assert read(prompt, tokenizer, reply, random.Random(0)) == ("Hm.", text, calls)


def test_a_plugin_tells_a_form_that_cannot_be_learnt(tmp_path):
    def arguments(text):
        return dict(pair.split("=") for pair in text.split("&"))

    class Plugin:
        @hookimpl
        def reply_form(self, learnt):
            form = CallForm(before_name="GET /", after_name="?", arguments=arguments, closing="#")
            return attrs.evolve(learnt, calls=(form,))

    registry = framework.Registry.installed()
    registry.register(Plugin(), "urls")
    with framework.load(scripted_checkpoint(tmp_path, []), registry=registry) as model:
        prompt = render(model, HI, tools=[WEATHER])
        reply = "So GET /weather?city=Oslo&days=2# or GET /weather?x"
        calls = [("weather", {"city": "Oslo", "days": 2})]
        assert read(prompt, model.tokenizer, reply, random.Random(0)) == ("", "So or GET /weather?x", calls)
