"""Reasoning and calls through OpenAI's own client, whole and streamed."""

import json

import openai
import pydantic
import pytest
from support.chat import WEATHER, assistant, tool, user
from support.server import serving
from support.thinkers import REASONING, THOUGHT

import framework
from framework.chat import ToolCallDelta
from framework.server.apis.common.following import FirstCall
from framework.server.generation.conversation import Conversation
from framework.server.generation.request import GenerationRequest

HI = [user("Hi")]
TOOLS = [WEATHER, tool("time")]
CALLS = [("weather", {"city": "Oslo"}), ("time", {})]
ANSWER = "Yes indeed!"


class Answer(pydantic.BaseModel):
    answer: int


@pytest.fixture(params=["whole", "streamed"])
def ask(request, thinkers):
    def complete(model, messages=HI, server=thinkers, response_format=openai.omit, **fields):
        chat = server.openai().chat.completions
        given = {"model": model, "messages": messages, "temperature": 0, "extra_body": fields}
        if request.param == "whole":
            return chat.parse(**given, response_format=response_format)
        usage = {"include_usage": True}
        with chat.stream(**given, response_format=response_format, stream_options=usage) as stream:
            return stream.get_final_completion()

    return complete


def said(done):
    message = done.choices[0].message
    calls = [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()]
    return getattr(message, "reasoning_content", None), message.content or "", calls


def test_reasoning_is_apart_and_counted(ask):
    done = ask("talker", n=2)
    assert said(done) == (REASONING, ANSWER, [])
    assert done.usage.completion_tokens_details.reasoning_tokens == 2 * len(["<think>", *THOUGHT])
    assert said(ask("talker", logprobs=True)) == (REASONING, ANSWER, [])
    assert said(ask("talker", include_reasoning=False)) == (None, ANSWER, [])


def test_reasoning_goes_back_into_the_prompt(ask):
    def size(reply):
        return ask("talker", [*HI, reply, *HI]).usage.prompt_tokens

    expected = size(assistant(ANSWER)) + len(THOUGHT) + 2
    assert size(ask("talker").choices[0].message) == size(assistant(ANSWER, reasoning=REASONING)) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"chat_template_kwargs": {"thinking": False}, "reasoning_effort": "high"},
        {"enable_thinking": False},
        {"reasoning": False},
        {"reasoning": {"enabled": False}},
        {"reasoning": {"effort": "none"}},
        {"thinking": {"type": "disabled"}},
        {"thinking_budget_tokens": 0},
    ],
    ids=json.dumps,
)
def test_reasoning_is_turned_off(ask, fields):
    done = ask("talker", **fields)
    assert said(done) == (None, ANSWER, [])
    assert (done.usage.completion_tokens, done.usage.completion_tokens_details.reasoning_tokens) == (3, 0)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_budget_tokens": 2},
        {"thinking_token_budget": 2},
        {"reasoning": {"max_tokens": 2}},
        {"thinking": {"type": "enabled", "budget_tokens": 2}},
    ],
    ids=json.dumps,
)
def test_reasoning_is_bounded(ask, fields):
    reasoning, text, _ = said(ask("talker", **fields))
    assert reasoning in ("Let", "Let me")
    assert text == ANSWER


def test_a_request_overrules_the_flags(ask, folders):
    with serving(folders["talker"], "--no-reasoning") as server:
        assert said(ask("talker", server=server))[0] is None
        for fields in {"reasoning_effort": "low"}, {"chat_template_kwargs": {"enable_thinking": True}}:
            assert said(ask("talker", server=server, **fields))[0] == REASONING


@pytest.mark.parametrize(
    ("name", "value"),
    [("reasoning_effort", "some"), ("thinking_budget", -2), ("reasoning_format", "none"), ("thinking", 1)],
)
def test_what_cannot_be_honoured_is_refused(ask, name, value):
    with pytest.raises(openai.BadRequestError) as caught:
        ask("talker", **{name: value})
    assert caught.value.param == name


def test_a_model_that_cannot_reason_refuses_an_effort_but_not_a_variable(server):
    body = {"messages": HI, "max_tokens": 1}
    for more, status in (
        ({"reasoning_effort": "low"}, 400),
        ({"chat_template_kwargs": {"thinking": True}}, 200),
    ):
        assert server.post("/v1/chat/completions", json=body | more).status_code == status


def test_a_last_message_of_the_assistants_is_continued(ask):
    begun = [*HI, assistant("Yes")]
    assert said(ask("talker", begun)) == (None, " indeed!", [])
    assert (
        said(ask("talker", begun, continue_final_message=True, add_generation_prompt=False))[1] == " indeed!"
    )
    assert said(ask("talker", begun, continue_final_message=False)) == (REASONING, ANSWER, [])


def test_calls(ask):
    done = ask("caller", tools=TOOLS)
    assert (said(done), done.choices[0].finish_reason) == ((REASONING, "", CALLS), "tool_calls")
    message = done.choices[0].message
    assert len({each.id for each in message.tool_calls}) == 2
    results = [{"role": "tool", "tool_call_id": each.id, "content": "Snow"} for each in message.tool_calls]
    assert said(ask("talker", [*HI, message, *results], tools=TOOLS))[1] == ANSWER
    assert said(ask("caller", tools=TOOLS, parallel_tool_calls=False)) == (REASONING, "", CALLS[:1])


def test_arguments_come_as_they_are_written(thinkers):
    chunks = thinkers.openai().chat.completions.create(
        model="caller", messages=HI, tools=TOOLS, temperature=0, stream=True
    )
    first, *rest = [
        call for each in chunks for call in each.choices[0].delta.tool_calls or () if not call.index
    ]
    assert (first.function.name, first.type, len(first.id)) == ("weather", "function", 9)
    assert all(each.id is each.function.name is None for each in rest)
    assert any(each.function.arguments.endswith("Os") for each in rest)


def test_a_call_that_broke_off_is_not_the_one_call():
    deltas = [ToolCallDelta(at, text, "f", "id") for at, text in enumerate(['{"a', "{}", "{}"])]
    assert FirstCall().keep(deltas) == deltas[:2]


def test_only_allowed_tools_are_called(ask):
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "weather"}}]}
    done = ask("caller", tools=TOOLS, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert said(done) == (REASONING, "", CALLS[:1])


def test_a_strict_tool_is_enforced_or_refused(ask):
    lists = tool("sort", numbers={"type": "array", "uniqueItems": True})
    assert said(ask("talker", tools=[lists]))[1] == ANSWER
    lists["function"]["strict"] = True
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        ask("talker", tools=[lists])


def test_tools_beside_a_format_allow_a_call_or_the_answer(ask):
    assert said(ask("caller", tools=TOOLS, response_format=Answer))[2][0] == CALLS[0]
    done = ask("filler", tools=TOOLS, response_format=Answer)
    assert (said(done)[0], done.choices[0].message.parsed) == (REASONING, Answer(answer=42))


def test_the_library_parses_after_reasoning_and_beside_tools(folders):
    with framework.load(folders["filler"], threads=1) as model:
        for tools in None, TOOLS:
            done = model.chat(HI, tools=tools, json_schema=Answer, temperature=0)
            assert (done.reasoning, done.parsed) == (REASONING, Answer(answer=42))
    with framework.load(folders["caller"], threads=1) as model:
        done = model.chat(HI, tools=TOOLS, json_schema=Answer, temperature=0)
        assert (done.tool_calls[0].name, done.parsed) == ("weather", None)


@pytest.mark.parametrize(("choice", "is_slow"), [(None, True), ("required", True), ("none", False)])
def test_tools_take_the_lane_for_slow_work(choice, is_slow):
    asked = GenerationRequest([Conversation(HI, TOOLS, choice)], {})
    assert asked.may_compile_slowly == is_slow
