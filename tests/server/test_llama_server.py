"""llama-server's own routes, as its editors' plugins call them."""

import random
import re

import pytest
from support.server import events

from framework.server.apis.llama_server.lines import LineLimits

OPTIONS = {"seed": 4, "temperature": 1.5, "ignore_eos": True}
FILLING = "a\n  b\n  c\nd"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def complete(request):
    def post(server, path="/completion", **fields):
        response = server.post(path, json=fields | {"stream": request.param, "return_tokens": True})
        assert response.status_code == 200, response.text
        if not request.param:
            return response.json()
        *pieces, last = events(response)
        assert not any(each["stop"] for each in pieces)
        assert all(each["tokens_evaluated"] == last["tokens_evaluated"] for each in pieces)
        for name in "content", "tokens", "completion_probabilities":
            for each in pieces:
                last[name] = last.get(name, []) + each.get(name, [])
        return last

    return post


def test_a_completion_is_the_librarys(complete, server, tiny):
    expected = tiny.generate("abc", max_tokens=20, **OPTIONS)
    for prompt in "abc", tiny.tokenize("abc"), ["a", *tiny.tokenize("b"), "c"]:
        done = complete(server, prompt=prompt, n_predict=20, n_probs=2, **OPTIONS)
        assert (done["content"], done["tokens"], done["stop_type"]) == (
            expected.text,
            expected.tokens,
            "limit",
        )
        assert [each["id"] for each in done["completion_probabilities"]] == expected.tokens
        assert (done["stop"], done["tokens_evaluated"], done["timings"]["predicted_n"]) == (True, 3, 20)
    stopped = complete(server, prompt="a", logit_bias=[["x", 100]], stop=["xx"], n_predict=-1, seed=-1)
    assert (stopped["stop_type"], stopped["stopping_word"]) == ("word", "xx")


def test_only_the_listed_samplers_run(complete, server, tiny):
    request = OPTIONS | {"top_k": 1, "top_p": 0.5, "samplers": ["temperature", "top_p"]}
    expected = tiny.generate("a", max_tokens=20, **request | {"top_k": 0})
    for samplers in request.pop("samplers"), ["temp", "Top-P"], "tp":
        assert (
            complete(server, prompt="a", n_predict=20, samplers=samplers, **request)["tokens"]
            == expected.tokens
        )


def test_several_prompts_give_a_list(server):
    found = server.post("/completion", json={"prompt": ["a", [1, 2]], "n_cmpl": 2, "n_predict": 1}).json()
    assert [(each["index"], each["tokens_evaluated"]) for each in found] == [(0, 1), (1, 1), (2, 2), (3, 2)]


def test_infill(complete, thinkers):
    def fill(**fields):
        return complete(thinkers, "/infill", model="coder", input_prefix="x", input_suffix="y", **fields)

    plain = fill()
    assert (plain["content"], plain["stop_type"], plain["truncated"]) == (FILLING, "eos", False)
    indented = fill(n_indent=2, temperature=0)
    assert (indented["content"], indented["stop_type"]) == (FILLING[:-1], "limit")
    assert fill(prompt="zz")["tokens_evaluated"] == plain["tokens_evaluated"] + 2
    crowded = fill(input_extra=[{"filename": "f", "text": "z" * 400}] * 3, n_predict=9)
    assert crowded["truncated"] and 800 < crowded["tokens_evaluated"] < 900


def test_what_llama_vim_sends(thinkers):
    request = {"model": "coder", "id_slot": 0, "input_prefix": "", "input_suffix": "", "prompt": ""}
    request |= {"input_extra": [{"text": "z" * 99, "time": [1, 2], "filename": "f"}], "cache_prompt": True}
    warming = {"n_predict": 0, "samplers": [], "t_max_predict_ms": 1, "response_fields": [""]}
    assert thinkers.post("/infill", json=request | warming).json() == {}
    wanted = ["content", "timings/cache_n", "timings/truncated"]
    # At a temperature of 0, the sampler would take a whole vocabulary for a reason to end.
    asking = {"samplers": ["top_k", "top_p", "infill", "temperature"], "temperature": 0}
    asking |= {"n_indent": 0, "stop": [], "response_fields": wanted}
    done = thinkers.post("/infill", json=request | asking).json()
    assert done.pop("timings/cache_n") > 99 and done == {"content": FILLING}


@pytest.mark.parametrize("seed", range(20))
def test_a_line_limit_does_not_depend_on_the_pieces(seed):
    rng = random.Random(seed)
    pieces = ["".join(rng.choices("\n  \t a", k=rng.randrange(4))) for _ in range(30)]
    limits, kept, text = LineLimits(2, 0), "", "".join(pieces)
    for piece in pieces:
        kept += "" if limits.is_reached else limits.kept(piece)
    shallow = re.search(r"\n[ \t]?(?=[^ \t])", text)
    assert kept == (text[: shallow.end()] if shallow else text)


def test_a_time_limit_waits_for_a_line_break(monkeypatch):
    limits = LineLimits(0, 1)
    for now, text, is_reached in (1, "a\n", False), (5, "b", False), (6, "\n", True):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        assert (limits.kept(text), limits.is_reached) == (text, is_reached)


def test_tokens(server, tiny):
    def tokens(content, **fields):
        return server.post("/tokenize", json={"content": content, **fields}).json()["tokens"]

    text = "é<|endoftext|>"
    assert tokens(text) == tiny.tokenize(text, False, True) != tokens(text, parse_special=False)
    assert [each["piece"] for each in tokens(text, with_pieces=True)] == [[0xC3], [0xA9], "<|endoftext|>"]
    assert server.post("/detokenize", json={"tokens": tokens(text)}).json() == {"content": text}


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/completion", {"prompt": "a" * 2000}, "context holds"),
        ("/completion", {"prompt": {"prompt_string": "a"}}, "prompt must be"),
        ("/completion", {"prompt": "a", "post_sampling_probs": True}, "not implemented"),
        ("/completion", {"prompt": "a", "samplers": ["plugin"]}, "samplers[0] must be one of"),
        ("/completion", {"prompt": "a", "samplers": ["infill"]}, "for /infill"),
        (
            "/completion",
            {"prompt": "a", "samplers": ["adaptive_p"], "adaptive_target": 0.5},
            "not implemented",
        ),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, "cannot fill in"),
        ("/tokenize", {"content": [999], "with_pieces": True}, "999"),
        ("/detokenize", {"tokens": [-1]}, "-1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_its_cause(server, path, fields, cause):
    error = server.post(path, json=fields).json()["error"]
    assert error["code"] == 400 and cause in error["message"]
