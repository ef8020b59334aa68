"""The Responses API through OpenAI's client and its Agents SDK."""

import asyncio
import re

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseItem, ResponseStreamEvent
from support.chat import WEATHER, assistant, call, system, tool, user
from support.server import events
from support.thinkers import REASONING, THOUGHT

from framework.server.apis.openai.responses import store
from framework.server.wire.errors import RequestError

TOOLS = [{"type": "function", **each["function"]} for each in (WEATHER, tool("time"))]
ANSWER = "Yes indeed!"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


class Answer(pydantic.BaseModel):
    answer: int


@pytest.fixture(params=["whole", "streamed"])
def ask(request, thinkers):
    """Holds each object and event to the client's own types, and a stream's pieces to its last event."""

    def create(model, input="Hi", server=thinkers, **fields):
        body = {"model": model, "input": input, "temperature": 0, **fields}
        if request.param == "whole":
            return Response.model_validate(server.openai().responses.create(extra_body=body).to_dict())
        stream = server.openai().responses.create(extra_body=body, stream=True)
        seen = [EVENT.validate_python(each.to_dict()) for each in stream]
        assert [each.sequence_number for each in seen] == [*range(len(seen))]
        done = seen[-1].response
        assert [each.item for each in seen if each.type == "response.output_item.done"] == done.output
        for item in done.output:
            pieces = [each.delta for each in seen if each.type.endswith(".delta") and each.item_id == item.id]
            assert "".join(pieces) == text_of(item)
        return done

    return create


def text_of(item):
    if item.type.endswith("call"):
        return item.arguments if item.type == "function_call" else item.input
    return "".join(each.text for each in item.content)


def said(done):
    return [(each.type, text_of(each)) for each in done.output]


def test_reasoning_and_text(ask):
    done = ask("talker", metadata={"a": "b"})
    assert said(done) == [("reasoning", REASONING), ("message", ANSWER)]
    assert (done.status, done.output_text, done.metadata) == ("completed", ANSWER, {"a": "b"})
    assert done.usage.output_tokens_details.reasoning_tokens == len(["<think>", *THOUGHT])
    assert said(ask("talker", reasoning={"effort": "none"})) == [("message", ANSWER)]
    assert ask("talker", reasoning={"summary": "auto"}).output[0].summary[0].text == REASONING
    scores = ask("talker", top_logprobs=2).output[1].content[0].logprobs
    assert "".join(each.token for each in scores).endswith(ANSWER) and len(scores[0].top_logprobs) == 2


def test_items_give_the_librarys_reply(ask, server, tiny):
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "b"}]},
        user("c"),
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "d"}]},
        *({"type": "function_call", "call_id": at, "name": "time", "arguments": "{}"} for at in "xy"),
        *({"type": "function_call_output", "call_id": at, "output": at * 2} for at in "yx"),
    ]
    messages = [system("a"), system("b"), user("c")]
    messages += [assistant("d", tool_calls=[call("time", {}, at) for at in "xy"])]
    messages += [{"role": "tool", "tool_call_id": at, "content": at * 2} for at in "yx"]
    options = {"temperature": 1, "seed": 3, "ignore_eos": True}
    expected = tiny.chat(messages, tools=[tool("time")], max_tokens=30, **options)
    request = {"instructions": "a", "tools": TOOLS[1:]}
    done = ask("any", items, server, max_output_tokens=30, reasoning={"effort": "low"}, **request, **options)
    assert (done.output_text, done.usage.input_tokens) == (expected.text, expected.prompt_tokens)
    assert (done.status, done.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert done.output[-1].status == "incomplete"
    counted = server.openai().responses.input_tokens.count(input=items, **request)
    assert counted.input_tokens == expected.prompt_tokens


def test_every_way_of_going_on_gives_one_prompt(ask):
    first = ask("talker", instructions="Not kept.", include=["reasoning.encrypted_content"])
    thought, message = [each.to_dict() for each in first.output]
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": thought["encrypted_content"]}
    references = [{"type": "item_reference", "id": thought["id"]}, {"id": message["id"]}]
    sizes = [
        ask("talker", [user("Hi"), *earlier, user("Hi")]).usage.input_tokens
        for earlier in ([thought, message], [sealed, message], references, [message])
    ]
    chained = ask("talker", previous_response_id=first.id).usage.input_tokens
    assert sizes == [chained] * 3 + [chained - len(THOUGHT) - 2]
    without = ask("talker", previous_response_id=first.id, reasoning={"context": "current_turn"})
    assert without.usage.input_tokens == sizes[-1]


def test_a_response_is_kept_unless_told_otherwise(ask, thinkers):
    responses, done = thinkers.openai().responses, ask("talker")
    assert said(responses.retrieve(done.id)) == said(done)
    with pytest.raises(openai.BadRequestError, match="events are not kept"):
        responses.retrieve(done.id, stream=True)
    responses.delete(done.id)
    for gone in done.id, ask("talker", store=False).id:
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(gone)
        with pytest.raises(openai.BadRequestError) as caught:
            ask("talker", previous_response_id=gone)
        assert caught.value.code == "previous_response_not_found"


def test_the_input_items_are_listed(thinkers):
    responses = thinkers.openai().responses
    given = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Hi", "id": "same"},
        {"type": "reasoning", "summary": "Hm.", "id": "same"},
        {"type": "function_call", "call_id": "a", "name": "time", "arguments": "{}", "id": "same"},
        {"type": "function_call_output", "call_id": "a", "output": "Noon"},
        {"type": "custom_tool_call", "call_id": "b", "name": "run", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "a.txt"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    ]
    first = responses.create(model="talker", input=given, instructions="Not an item.", temperature=0)
    second = responses.create(model="talker", input="Again", previous_response_id=first.id, temperature=0)

    def listed(done, **paging):
        found = responses.input_items.list(done.id, **paging)
        return [pydantic.TypeAdapter(ResponseItem).validate_python(each.to_dict()) for each in found]

    items = listed(first, order="asc", limit=2)
    assert [each.type for each in items] == [each.get("type", "message") for each in given]
    assert (items[0].role, items[1].id, items[4].output, items[5].input) == (
        "developer",
        "same",
        "Noon",
        "ls",
    )
    *earlier, thought, answer, last = listed(second, limit=4)[::-1]
    assert (earlier, [thought, answer], text_of(last)) == (items, first.output, "Again")

    referring = responses.create(model="talker", input=[{"id": last.id}], max_output_tokens=1)
    assert listed(referring) == [last]
    for wrong in {"limit": 0}, {"limit": "x"}, {"order": "up"}, {"after": "nothing"}:
        with pytest.raises(openai.BadRequestError, match=f"{next(iter(wrong))} must"):
            listed(first, **wrong)
    responses.delete(first.id)
    assert listed(second) == [last]
    with pytest.raises(openai.NotFoundError):
        listed(first)


def test_the_oldest_responses_make_room():
    kept = store.Store()
    for name, size in zip("abcdef", (7, 7, 7, 7, 7, 32), strict=True):
        kept.add({"id": name}, "x" * (size << 20), "[]")
    assert kept.get("b")
    for gone in "af":
        with pytest.raises(RequestError):
            kept.get(gone)


def test_an_item_is_referred_to_only_once(thinkers):
    create = thinkers.openai().responses.create
    reference = {"id": create(model="talker", input="Hi").output[0].id}
    with pytest.raises(openai.BadRequestError, match="more than once"):
        create(model="talker", input=[reference] * 2)


def test_an_id_from_a_client_names_no_item(thinkers):
    responses = thinkers.openai().responses

    def create(*items):
        done = responses.create(model="talker", input=items, max_output_tokens=1)
        return list(responses.input_items.list(done.id, order="asc"))

    [first] = create(user("Hi"))
    *_, last = create(user("Edited") | {"id": first.id}, user("Mine") | {"id": "msg_mine"}, user("Last"))
    assert create({"id": first.id}, {"id": last.id}) == [first, last]
    with pytest.raises(openai.BadRequestError, match=r"msg_mine.* is not kept"):
        create({"id": "msg_mine"})


@pytest.mark.parametrize(
    ("query", "said"), [("limit=x", "limit must be an integer, not 'x'"), ("before=a", "before is not")]
)
def test_a_bad_page_is_refused(thinkers, query, said):
    assert said in thinkers.get(f"/v1/responses/resp_0/input_items?{query}").json()["error"]["message"]


def test_verbosity_is_an_instruction(server):
    def size(**fields):
        return server.openai().responses.input_tokens.count(input="a", **fields).input_tokens

    brief = size(instructions="Keep your answers brief.")
    assert size(text={"verbosity": "low"}) == brief > size(text={"verbosity": "medium"}) == size()
    chat = server.openai().chat.completions.create(
        model="", messages=[user("a")], verbosity="low", max_tokens=1
    )
    assert chat.usage.prompt_tokens == brief


@pytest.mark.parametrize(
    ("syntax", "definition"),
    [
        ("regex", r'(\+"[ab]"\n){2}É|(\+"[ab]"\n){2}é'),
        ("lark", 'start: line~2 "é"i\nline: "+\\"" /[ab]"/ "\\n"'),
    ],
)
def test_a_custom_tool_is_held_to_its_grammar(ask, server, syntax, definition):
    tools = [
        {
            "type": "custom",
            "name": "f",
            "format": {"type": "grammar", "syntax": syntax, "definition": definition},
        }
    ]
    [item] = ask("any", "a", server, tools=tools, tool_choice="required").output
    assert re.fullmatch(r'(\+"[ab]"\n){2}[éÉ]', item.input)


def test_calls(ask):
    done = ask("caller", tools=TOOLS)
    assert said(done)[1:] == [("function_call", '{"city": "Oslo"}'), ("function_call", "{}")]
    assert [each.name for each in done.output[1:]] == [each.name for each in done.tools]
    assert len(ask("caller", tools=TOOLS, parallel_tool_calls=False).output) == 2
    forced = ask("caller", tools=TOOLS, tool_choice={"type": "function", "name": "weather"})
    assert said(forced) == said(done)[:2]
    cut = ask("caller", tools=TOOLS, max_output_tokens=14)
    assert all(each.status == "incomplete" for each in cut.output if each.type == "function_call")
    assert cut.output_text.startswith('<tool_call>{"name": "weather"')


def test_what_codex_sends(ask):
    patch = {"type": "custom", "name": "patch"}
    patch["format"] = {"type": "grammar", "syntax": "lark", "definition": "start: /(?s:.+)/"}
    tools = [{"type": "namespace", "name": "edit", "description": "", "tools": [patch]}]
    request = {"tools": [*tools, {"type": "web_search", "external_web_access": False}], "store": False}
    done = ask("patcher", **request, prompt_cache_key="a", text={"verbosity": "low"})
    _, item = done.output
    assert (item.type, item.namespace, item.name, item.input) == (
        "custom_tool_call",
        "edit",
        "patch",
        "+a\n-b",
    )
    assert [each.type for each in done.tools] == ["namespace"]
    result = {"type": "custom_tool_call_output", "call_id": item.call_id, "output": "Done"}
    unasked = {"type": "function_call_output", "name": "goal", "namespace": "agent", "output": "Go on"}
    assert ask("talker", [user("Hi"), item.to_dict(), result, unasked], **request).output_text == ANSWER


def test_the_clients_helpers_parse_a_format(thinkers):
    responses, request = thinkers.openai().responses, {"model": "filler", "input": "Hi", "temperature": 0}
    assert responses.parse(**request, text_format=Answer).output_parsed == Answer(answer=42)
    with responses.stream(**request, text_format=Answer) as stream:
        assert stream.get_final_response().output_parsed == Answer(answer=42)


def test_only_truncation_drops_the_oldest_turns(ask, server):
    turns = [each for at in range(20) for each in (user(f"{at:50}"), assistant("a" * 50))]
    request = {"input": [system("s"), *turns, user("b")], "server": server, "max_output_tokens": 1}
    with pytest.raises(openai.BadRequestError, match="context holds"):
        ask("any", **request)
    n_kept = (cut := ask("any", **request, truncation="auto")).usage.input_tokens
    later = ask("any", "c", server, max_output_tokens=1, previous_response_id=cut.id)
    assert later.usage.input_tokens > n_kept
    request["input"] = [system("s"), *turns[-8:], user("b")]
    assert n_kept == ask("any", **request).usage.input_tokens < 768


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"tools": [{"type": "web_search", "external_web_access": True}]}, "tools[0]"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        ({"tools": [{"type": "file_search"}]}, "tools[0]"),
        ({"input": [user([{"type": "input_image", "image_url": "a"}])]}, "input[0].content[0]"),
        ({"input": [user([{"type": "text", "text": 1}])]}, "input[0].content[0].text"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
    ],
)
def test_what_cannot_be_honoured_is_refused(thinkers, fields, param):
    error = thinkers.post("/v1/responses", json={"input": "Hi"} | fields).json()["error"]
    assert error["param"] == param and error["message"].startswith(param)


def test_a_failure_after_the_headers_ends_the_response(server, tiny):
    request = {"input": "a", "stream": True, "regex": "yx", "logit_bias": {tiny.tokenize("x")[0]: -100}}
    *_, error, failed = events(server.post("/v1/responses", json=request))
    assert "no token is left" in error["message"] and failed["response"]["status"] == "failed"


@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_runs_its_tool(thinkers, streams):
    import agents

    agents.set_tracing_disabled(True)
    asked = []

    @agents.function_tool
    def weather(city: str) -> str:
        asked.append(city)
        return "Snow"

    async def run(name, **given):
        async with openai.AsyncOpenAI(base_url=f"{thinkers.url}/v1", api_key="unused") as client:
            model, settings = agents.OpenAIResponsesModel(name, client), agents.ModelSettings(temperature=0)
            agent = agents.Agent(name, instructions="Help.", model=model, model_settings=settings, **given)
            if not streams:
                return (await agents.Runner.run(agent, "Hi")).final_output
            async for _ in (result := agents.Runner.run_streamed(agent, "Hi")).stream_events():
                pass
            return result.final_output

    assert (asyncio.run(run("agent", tools=[weather])), asked) == ("OK", ["Oslo"])
    assert asyncio.run(run("filler", output_type=Answer)) == Answer(answer=42)
