"""Through Ollama's client."""

import asyncio
import math
import time

import httpx
import numpy as np
import ollama
import pytest
from support.chat import WEATHER, assistant, system, tool, user
from support.thinkers import REASONING

from framework.server import Offer, create_app
from framework.server.apis.ollama.fields import RunningFields

HI = [user("Hi")]
TOOLS = [WEATHER, tool("time")]
ANSWER = "Yes indeed!"
GREEDY = {"temperature": 0}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def pieces(request):
    def call(method, model, *arguments, options=GREEDY, **fields):
        found = method(model, *arguments, options=options, stream=request.param, **fields)
        found = list(found) if request.param else [found]
        assert [each.done for each in found] == [False] * (len(found) - 1) + [True]
        return found

    return call


def joined(objects, name):
    return "".join(each[name] or "" for each in objects if each.get(name))


def said(found):
    messages = [each.message for each in found]
    calls = [
        (call.function.name, call.function.arguments) for each in messages for call in each.tool_calls or ()
    ]
    return joined(messages, "thinking"), joined(messages, "content"), calls


def test_chat(pieces, thinkers):
    chat = thinkers.ollama().chat
    for think in None, True, "low":
        assert said(pieces(chat, "talker", HI, think=think)) == (REASONING, ANSWER, [])
    assert said(pieces(chat, "talker", HI, think=False)) == ("", ANSWER, [])
    assert said(pieces(chat, "caller", HI, tools=TOOLS))[2] == [("weather", {"city": "Oslo"}), ("time", {})]
    for form in "json", {"type": "object", "properties": {"answer": {"type": "integer"}}}:
        assert said(pieces(chat, "filler", HI, format=form)) == (REASONING, '{"answer": 42}', [])
    assert said(pieces(chat, "talker", HI, format={"const": 7}, think=False))[1] == "7"


def test_a_tools_result_is_read(thinkers):
    client = thinkers.ollama()
    message = client.chat("agent", HI, tools=TOOLS, options=GREEDY).message
    result = {"role": "tool", "tool_name": "weather", "content": "Snow"}
    assert client.chat("agent", [*HI, message, result], tools=TOOLS, options=GREEDY).message.content == "OK"


def test_options_give_the_librarys_reply(pieces, server, tiny):
    options = {
        "seed": 0,
        "temperature": 1.5,
        "top_k": 9,
        "repeat_penalty": 1.5,
        "repeat_last_n": 4,
        "num_gpu": 9,
    }
    options |= {"num_predict": 30, "num_ctx": 10**6, "ignore_eos": True}
    own = {"seed": 0, "temperature": 1.5, "top_k": 9, "repetition_penalty": 1.5, "repetition_window": 4}
    own |= {"max_tokens": 30, "ignore_eos": True}
    client, expected = server.ollama(), tiny.chat([system("a"), *HI], **own)
    found = pieces(client.chat, "any", [system("a"), *HI], options=options, logprobs=True, top_logprobs=2)
    assert said(found)[1] == expected.text
    assert [len(score.top_logprobs) for each in found for score in each.logprobs or ()] == [2] * 30
    last = found[-1]
    assert (last.done_reason, last.eval_count, last.prompt_eval_count) == (
        "length",
        30,
        expected.prompt_tokens,
    )
    assert last.total_duration > last.eval_duration > 0
    assert (
        joined(pieces(client.generate, "any", "Hi", system="a", options=options), "response") == expected.text
    )
    for plain in {}, {"raw": True}, {"template": "{{ .Prompt }}"}:  # the model has no chat template
        found = pieces(client.generate, "any", "Hi", options=options, **plain)
        assert joined(found, "response") == tiny.generate("Hi", **own).text


def test_generate(pieces, thinkers):
    client = thinkers.ollama()
    found = pieces(client.generate, "talker", "Hi")
    assert (joined(found, "thinking"), joined(found, "response")) == (REASONING, ANSWER)
    later = pieces(client.generate, "talker", "Hi", context=found[-1].context)[-1]
    assert later.prompt_eval_count == client.chat("talker", [*HI, assistant(ANSWER), *HI]).prompt_eval_count
    assert joined(pieces(client.generate, "coder", "x", suffix="y"), "response") == "a\n  b\n  c\nd"


def test_nothing_is_cut_unless_that_is_asked_for(server):
    def post(path, **fields):
        options = {"num_ctx": 200, "num_predict": -1, "ignore_eos": True}
        return server.post(f"/api/{path}", json={"stream": False, "options": options} | fields).json()

    assert post("chat", messages=HI)["eval_count"] < 200 < post("chat", messages=HI, shift=True)["eval_count"]
    messages = [user("a" * 300), assistant("b"), *HI]
    assert "context holds 200" in post("chat", messages=messages)["error"]
    kept = post("chat", messages=messages, truncate=True)
    assert kept["prompt_eval_count"] == post("chat", messages=HI)["prompt_eval_count"]
    first = post("generate", system="s", prompt="a" * 80)
    second = post("generate", prompt="b" * 80, context=first["context"], truncate=True)
    assert b"a" * 80 not in bytes(second["context"])
    assert "context holds 200" in post("embed", input="a" * 300)["error"]
    assert post("embed", input="a" * 300, truncate=True)["prompt_eval_count"] == 200


def test_embeddings(server, tiny):
    client, texts = server.ollama(), ["one", "another"]
    done = client.embed("any", texts)
    np.testing.assert_allclose(done.embeddings, tiny.embed(texts), atol=1e-5)
    assert done.prompt_eval_count == 10
    assert client.embed("any", "one").embeddings[0] == client.embeddings("any", "one").embedding
    assert client.embed("any").embeddings == []


def test_what_clients_ask_when_they_connect(thinkers, folders):
    client = thinkers.ollama()
    assert (
        [each.model for each in client.list().models]
        == [each.name for each in client.ps().models]
        == [*folders]
    )
    shown = client.show("talker")
    assert (shown.details.family, shown.modelinfo["llama.context_length"]) == ("llama", 4096)
    assert {"completion", "tools", "thinking"} <= {*shown.capabilities}
    assert "thinking" not in client.show("coder").capabilities
    assert client.ps().models[0].size_vram == 0
    assert client.pull("talker").status == "success"
    assert thinkers.head("/").status_code == 200 and thinkers.get("/api/version").json()["version"]
    for method in client.show, client.pull, client.chat, client.delete:
        with pytest.raises(ollama.ResponseError) as caught:
            method("other")
        assert caught.value.status_code == 404


def test_keep_alive_loads_and_unloads(tiny_folder):
    async def scene():
        transport = httpx.ASGITransport(create_app({"tiny": Offer(tiny_folder, options={"threads": 1})}))
        client = ollama.AsyncClient("http://localhost", transport=transport)
        assert not (await client.ps()).models
        loaded = await client.generate("tiny", keep_alive="2h")
        [running] = (await client.ps()).models
        assert loaded.done_reason == "load"
        assert running.expires_at.timestamp() - time.time() == pytest.approx(7200, abs=600)
        assert (await client.chat("tiny", keep_alive=0)).done_reason == "unload"
        assert not (await client.ps()).models

    asyncio.run(scene())


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (5, 5),
        ("0", 0),
        ("1h30m", 5400),
        ("1.5s500ms", 2),
        (-1, math.inf),
        ("-1m", math.inf),
        (10**400, math.inf),
    ],
    ids=lambda value: str(value)[:9],
)
def test_durations(given, seconds):
    assert RunningFields.checked({"keep_alive": given}).idle_seconds == seconds


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"images": ["YQ=="]}, "images is not implemented"),
        ({"template": "{{ .System }}"}, "template must be empty"),
        ({"context": [1000, 2000]}, "context must be one that this server gave"),
        ({"think": True, "system": "a"}, "reasoning cannot be turned on"),
        ({"options": {"top_k": "a"}}, "options.top_k must be an integer"),
        ({"keep_alive": "soon"}, "keep_alive must be"),
        ({"options": {"regex": "yx", "logit_bias": [["x", False]]}}, "no token is left"),
    ],
)
def test_a_refusal_names_its_cause(pieces, server, fields, cause):
    with pytest.raises(ollama.ResponseError, match=cause):
        pieces(server.ollama().generate, "any", "Hi", **fields)
