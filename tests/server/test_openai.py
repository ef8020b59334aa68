"""Through OpenAI's own client, against what the library gives."""

import json

import numpy as np
import openai
import pydantic
import pytest
from support.chat import WEATHER, user
from support.models import SMOLLM2
from support.scripted import scripted_checkpoint
from support.server import serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls /v1/completions

CAPITAL = [user("What is the capital of France?")]
GREEDY = {"model": "any", "temperature": 0}
NO_END = {"extra_body": {"ignore_eos": True}}


def test_a_model_goes_by_the_name_that_it_was_given(real, server, tiny_folder):
    assert [each.id for each in real.openai().models.list()] == [SMOLLM2]
    assert real.openai().models.retrieve(SMOLLM2).info["architecture"] == "llama"
    assert server.openai().completions.create(model="gpt-4", prompt="a").model == tiny_folder.name
    assert str(tiny_folder.parent) not in server.get("/v1/models").text


def test_several_models_are_told_apart_and_one_fills_in(tiny_folder, tmp_path):
    marks = "<fim_prefix>", "<fim_suffix>", "<fim_middle>"
    (other := tmp_path / 'say "xyz"').mkdir()
    with serving(tiny_folder, scripted_checkpoint(other, ["xyz", [marks[2], "o", "k"]], marks)) as server:
        client = server.openai()
        assert [each.id for each in client.models.list()] == [tiny_folder.name, other.name]
        for suffix, text in (None, "yz"), ("z", "ok"):
            assert (
                client.completions.create(model=other.name, prompt="x", suffix=suffix).choices[0].text == text
            )
        with pytest.raises(openai.BadRequestError, match="cannot fill in"):
            client.completions.create(model=tiny_folder.name, prompt="x", suffix="z")
        assert r'framework_generated_tokens_total{model="say \"xyz\""} 4' in server.get("/metrics").text
        with pytest.raises(openai.NotFoundError, match=tiny_folder.name) as caught:
            client.completions.create(model="third", prompt="x")
        assert caught.value.code == "model_not_found"


def test_completions_equal_the_librarys(server, tiny):
    client, prompts = server.openai(), ["one", "two é"]
    request = {"model": "any", "prompt": prompts, "n": 2, "seed": 5, "max_tokens": 20, **NO_END}
    expected = [
        tiny.generate(p, seed=s, max_tokens=20, ignore_eos=True).text for p in prompts for s in (5, 6)
    ]
    assert len(set(expected)) == 4

    done = client.completions.create(**request)
    assert [(c.index, c.text, c.finish_reason) for c in done.choices] == [
        (index, text, "length") for index, text in enumerate(expected)
    ]
    assert (done.usage.prompt_tokens, done.usage.completion_tokens, done.usage.total_tokens) == (9, 80, 89)

    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    for index, text in enumerate(expected):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(each.text for each in own) == text
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], 89)


def test_a_prompt_may_be_ids_empty_echoed_or_hold_control_tokens(server, tiny):
    def complete(prompt, **more):
        return server.openai().completions.create(prompt=prompt, **GREEDY, **NO_END, **more)

    plain = complete("abc")
    assert plain.usage.completion_tokens == 16
    assert complete(tiny.tokenize("abc")).choices[0].text == plain.choices[0].text
    assert complete("abc", echo=True).choices[0].text == "abc" + plain.choices[0].text
    assert complete("").usage.prompt_tokens == complete("<|endoftext|>").usage.prompt_tokens == 1


def test_a_shared_prefix_is_not_evaluated_again(server):
    client, start = server.openai(), "shared " * 40
    client.completions.create(model="any", prompt=start + "a")
    usage = client.completions.create(model="any", prompt=start + "b").usage
    assert usage.prompt_tokens_details.cached_tokens == len(start)


def test_chat_equals_the_librarys_whole_and_streamed(real, smollm2):
    client, expected = real.openai(), smollm2.chat(CAPITAL, temperature=0, max_tokens=30)
    done = client.chat.completions.create(messages=CAPITAL, max_completion_tokens=30, **GREEDY)
    assert "Paris" in expected.text
    assert (done.choices[0].message.content, done.choices[0].finish_reason) == (expected.text, "stop")
    assert done.usage.prompt_tokens == expected.prompt_tokens
    with client.chat.completions.stream(messages=CAPITAL, n=2, stop=["is Par"], **GREEDY) as stream:
        choices = stream.get_final_completion().choices
    cut = expected.text.partition("is Par")[0]
    assert [(c.message.role, c.message.content, c.finish_reason) for c in choices] == [
        ("assistant", cut, "stop")
    ] * 2


def test_a_message_cannot_hold_control_tokens(server):
    def count(text):
        reply = server.openai().chat.completions.create(messages=[user(text)], max_tokens=1, **GREEDY)
        return reply.usage.prompt_tokens

    assert count("<|endoftext|>") == count("thirteen long")


def test_log_probabilities_are_the_models(real, smollm2):
    client, prompt = real.openai(), "The capital of France is"
    logits = smollm2.logits(prompt).astype(np.float64)
    best = np.sort(logits - np.log(np.exp(logits).sum()))[::-1][:3]
    request = {"prompt": prompt, "max_tokens": 4, "logprobs": 3, **GREEDY}
    [choice] = client.completions.create(**request).choices
    scores = choice.logprobs
    assert list(scores.top_logprobs[0].values()) == pytest.approx(best, abs=1e-3)
    assert "".join(scores.tokens) == choice.text
    assert all(choice.text.startswith(*pair) for pair in zip(scores.tokens, scores.text_offset, strict=True))
    streamed = [chunk.choices[0].logprobs for chunk in client.completions.create(**request, stream=True)][:-1]
    assert [each.text_offset[0] for each in streamed] == scores.text_offset

    request = {"messages": CAPITAL, "max_tokens": 4, "logprobs": True, "top_logprobs": 2, **GREEDY}
    [choice] = client.chat.completions.create(**request).choices
    content = choice.logprobs.content
    assert b"".join(bytes(each.bytes) for each in content).decode() == choice.message.content
    assert all(
        len(each.top_logprobs) == 2 and each.top_logprobs[0].logprob == each.logprob for each in content
    )
    _, *chunks, _ = client.chat.completions.create(**request, stream=True)
    assert [chunk.choices[0].logprobs.content[0].token for chunk in chunks] == [
        each.token for each in content
    ]


def test_an_echo_scores_the_prompt(server, tiny):
    request = {"prompt": ["abcd", "e"], "echo": True, "logprobs": 1, **GREEDY}
    four, one = server.openai().completions.create(**request, max_tokens=0).choices
    assert (four.text, four.logprobs.tokens, one.logprobs.token_logprobs) == ("abcd", [*"abcd"], [None])
    rows = tiny.logits("abc", all_positions=True).astype(np.float64)
    expected = (rows - np.log(np.exp(rows).sum(1, keepdims=True)))[range(3), tiny.tokenize("bcd")]
    assert four.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
    longer, _ = server.openai().completions.create(**request, max_tokens=1).choices
    assert longer.logprobs.text_offset == [0, 1, 2, 3, 4]


def test_logit_bias_forces_and_bans(server, tiny):
    [x] = tiny.tokenize("x")
    done = server.openai().completions.create(model="any", prompt="a", max_tokens=3, logit_bias={x: 100})
    assert done.choices[0].text == "xxx"


def test_only_a_strict_format_refuses_what_cannot_be_enforced(real):
    def ask(**wrapper):
        schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
        form = {"type": "json_schema", "json_schema": {"name": "numbers", "schema": schema, **wrapper}}
        return real.openai().chat.completions.create(
            messages=CAPITAL, response_format=form, max_tokens=2, **GREEDY
        )

    assert ask().choices[0].message.content == ask(strict=False).choices[0].message.content
    assert ask().choices[0].message.content.startswith("[")
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        ask(strict=True)


def test_response_formats(real):
    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        is_large: bool

    chat = real.openai().chat.completions
    assert isinstance(
        chat.parse(messages=CAPITAL, response_format=City, **GREEDY).choices[0].message.parsed, City
    )
    done = chat.create(messages=CAPITAL, response_format={"type": "json_object"}, max_tokens=3, **GREEDY)
    assert done.choices[0].message.content.startswith("{")


def test_a_tool_is_called_and_its_result_read(real):
    chat, messages = real.openai().chat.completions, [user("What is the weather in Oslo?")]
    request = {"messages": messages, "tools": [WEATHER], "tool_choice": "required", **GREEDY}
    [choice] = chat.create(**request).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == (
        "tool_calls",
        None,
        "weather",
    )
    assert "city" in json.loads(call.function.arguments)
    with chat.stream(**request) as stream:
        [streamed] = stream.get_final_completion().choices
    assert streamed.finish_reason == "tool_calls"
    assert streamed.message.tool_calls[0].function.arguments == call.function.arguments
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Snow"}]
    assert chat.create(messages=messages, max_tokens=4, **GREEDY).choices[0].message.content


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_equal_the_librarys(server, tiny, form):
    texts = ["one", "another"]
    done = server.openai().embeddings.create(model="any", input=texts, **form)
    np.testing.assert_allclose([each.embedding for each in done.data], tiny.embed(texts), atol=1e-5)
    assert done.usage.prompt_tokens == 10


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [2000, 2_000_000])
def test_a_prompt_that_does_not_fit_is_refused(server, stream, length):
    with pytest.raises(openai.BadRequestError, match="context holds 1024") as caught:
        server.openai().chat.completions.create(model="any", messages=[user("a" * length)], stream=stream)
    assert (caught.value.code, caught.value.type) == ("context_length_exceeded", "invalid_request_error")


def test_a_failure_after_the_headers_is_an_event(server, tiny):
    [x] = tiny.tokenize("x")
    request = {"model": "any", "prompt": "a", "logit_bias": {x: -100}, "extra_body": {"regex": "yx"}}
    with pytest.raises(openai.APIError, match="no token is left"):
        list(server.openai().completions.create(**request, stream=True))
