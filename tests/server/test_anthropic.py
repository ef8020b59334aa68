"""The Messages API through Anthropic's client."""

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from support.chat import WEATHER, assistant, call, system, tool, user
from support.server import events
from support.thinkers import REASONING, THOUGHT

HI = [user("Hi")]
TOOLS = [
    {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
    for each in (WEATHER["function"], tool("time")["function"])
]
CALLS = [("weather", {"city": "Oslo"}), ("time", {})]
ANSWER = "Yes indeed!"
CACHED = {"cache_control": {"type": "ephemeral"}}


class Answer(pydantic.BaseModel):
    answer: int


@pytest.fixture(params=["whole", "streamed"])
def ask(request, thinkers):
    def create(model, messages=HI, server=thinkers, max_tokens=100, **fields):
        client = server.anthropic().messages
        given = {"model": model, "messages": messages, "max_tokens": max_tokens}
        given["extra_body"] = {"temperature": 0, **fields}
        if request.param == "whole":
            return Message.model_validate(client.create(**given).to_dict())
        with client.stream(**given) as stream:
            return stream.get_final_message()

    return create


def text(words, **more):
    return {"type": "text", "text": words, **more}


def said(done):
    return [
        (each.name, each.input) if each.type == "tool_use" else getattr(each, each.type)
        for each in done.content
    ]


def test_thinking_and_text(ask):
    done = ask("talker", thinking={"type": "enabled", "budget_tokens": 1024})
    assert (said(done), done.stop_reason) == ([REASONING, ANSWER], "end_turn")
    assert done.content[0].signature
    assert done.usage.output_tokens_details.thinking_tokens == len(["<think>", *THOUGHT])
    assert said(ask("talker", thinking={"type": "disabled"}, output_config={"effort": "high"})) == [ANSWER]
    assert said(ask("talker", thinking={"type": "enabled", "budget_tokens": 2}))[0] in ("Let", "Let me")
    assert said(ask("talker", [*HI, assistant("Yes")])) == [" indeed!"]


def test_thinking_comes_back_also_where_it_was_not_shown(ask):
    def size(content):
        return ask("talker", [*HI, assistant(content), *HI]).usage.input_tokens

    hidden = ask("talker", thinking={"type": "adaptive", "display": "omitted"})
    assert said(hidden) == ["", ANSWER]
    assert size(hidden.content) == size(ask("talker").content) == size(ANSWER) + len(THOUGHT) + 2
    foreign = {"type": "thinking", "thinking": "", "signature": "EqQB"}
    assert size([foreign, {"type": "redacted_thinking", "data": "a"}, text(ANSWER)]) == size(ANSWER)


def test_the_events_are_the_clients_own_types(thinkers):
    request = {"model": "caller", "messages": HI, "tools": TOOLS, "max_tokens": 99, "temperature": 0}
    response = thinkers.post("/v1/messages?beta=true", json=request | {"stream": True})
    seen = [each for each in events(response) if each["type"] != "ping"]
    pydantic.TypeAdapter(list[RawMessageStreamEvent]).validate_python(seen)
    edges = [(each["type"].rpartition("_")[2], each.get("index")) for each in seen if "delta" not in each]
    blocks = [(edge, index) for index in range(3) for edge in ("start", "stop")]
    assert edges == [("start", None), *blocks, ("stop", None)]
    assert seen[0]["message"]["usage"]["input_tokens"] == seen[-2]["usage"]["input_tokens"] > 0


def test_blocks_give_the_librarys_reply(ask, server, tiny):
    uses = [{"type": "tool_use", "id": at, "name": "time", "input": {}} for at in "xy"]
    results = [
        {"type": "tool_result", "tool_use_id": "y", "content": [text("no")], "is_error": True},
        {"type": "tool_result", "tool_use_id": "x", "content": "noon"},
    ]
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "c"}}
    blocks = [user([document]), assistant([text("d"), *uses]), user([*results, text("e")])]
    messages = [system("a\nb"), user("c"), assistant("d", tool_calls=[call("time", {}, at) for at in "xy"])]
    messages += [
        {"role": "tool", "tool_call_id": at, "content": got}
        for at, got in [("y", "Error: no"), ("x", "noon")]
    ]
    options = {"temperature": 1, "top_k": 5, "seed": 3, "ignore_eos": True, "max_tokens": 30}
    expected = tiny.chat([*messages, user("e")], tools=[tool("time")], **options)
    request = {"system": [text("a"), text("b")], "tools": TOOLS[1:]}
    done = ask("any", blocks, server, **request, **options)
    assert (said(done), done.stop_reason) == ([expected.text], "max_tokens")
    counted = server.anthropic().messages.count_tokens(model="any", messages=blocks, **request)
    assert counted.input_tokens == done.usage.input_tokens == expected.prompt_tokens


def test_calls(ask):
    done = ask("caller", tools=TOOLS)
    assert (said(done), done.stop_reason) == ([REASONING, *CALLS], "tool_use")
    for choice in {"type": "auto", "disable_parallel_tool_use": True}, {"type": "tool", "name": "weather"}:
        assert said(ask("caller", tools=TOOLS, tool_choice=choice))[1:] == CALLS[:1]
    assert ask("caller", tools=TOOLS, tool_choice={"type": "any"}).stop_reason == "tool_use"
    assert ask("caller", tools=TOOLS, tool_choice={"type": "none"}).stop_reason == "end_turn"


def test_a_call_that_broke_off_is_only_text(ask):
    done = ask("caller", tools=TOOLS, max_tokens=14)
    assert ([each.type for each in done.content], done.stop_reason) == (["thinking", "text"], "max_tokens")


def test_why_a_message_ended(ask, server):
    done = ask("talker", stop_sequences=["deed"])
    assert (said(done)[1], done.stop_reason, done.stop_sequence) == ("Yes in", "stop_sequence", "deed")
    full = ask("any", [user("a" * 960)], server, ignore_eos=True)
    assert full.stop_reason == "model_context_window_exceeded"


def test_the_client_parses_a_format(thinkers):
    done = thinkers.anthropic().messages.parse(
        model="filler", messages=HI, max_tokens=99, output_format=Answer, extra_body={"temperature": 0}
    )
    assert done.parsed_output == Answer(answer=42)


def test_what_claude_code_sends(ask, server):
    def send(billing, messages=HI):
        request = {
            "system": [text(f"x-anthropic-billing-header: cch={billing};"), text("Help. " * 30, **CACHED)],
            "tools": [TOOLS[0] | {"defer_loading": True}, TOOLS[1]],
            "thinking": {"type": "adaptive", "display": "omitted"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "metadata": {"user_id": "a"},
        }
        usage = ask("any", messages, server, max_tokens=1, **request).usage
        return usage.input_tokens, usage.input_tokens + usage.cache_read_input_tokens

    _, size = send(1)
    n_new, again = send(12345)
    assert n_new <= 1 and again == size
    added = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "weather"}}
    assert send(1, [*HI, system([added])])[1] > size + len(str(WEATHER["function"]["parameters"]))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [user([{"type": "image", "source": {}}])]}, r"messages\[0\].content\[0\] .* 'image'"),
        ({"messages": [user("a" * 2000)]}, r"prompt is too long: 20\d\d tokens > 1024 maximum"),
        ({"messages": [user("a" * 200_000)]}, "prompt is too long"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, r"tools\[0\].type"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers is not implemented"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "context_management"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_honoured_is_refused(server, fields, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as caught:
        server.anthropic().messages.create(model="any", messages=HI, max_tokens=1, extra_body=fields)
    assert caught.value.body["error"]["type"] == "invalid_request_error"


def test_models_and_their_errors(thinkers, folders):
    client = thinkers.anthropic()
    assert [each.display_name for each in client.models.list()] == [*folders]
    with pytest.raises(anthropic.NotFoundError) as caught:
        client.models.retrieve("other")
    assert caught.value.body["error"]["type"] == "not_found_error"


def test_a_failure_after_the_headers_is_an_event(server, tiny):
    more = {"regex": "yx", "logit_bias": {tiny.tokenize("x")[0]: -100}}
    stream = server.anthropic().messages.create(
        model="a", messages=HI, max_tokens=9, stream=True, extra_body=more
    )
    with pytest.raises(anthropic.APIStatusError, match="no token is left"):
        list(stream)
