"""Through the clients of KoboldAI's API, and on the wire where they are particular about it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from koboldapi import KoboldAPI
from support.server import ENDLESS, events, eventually

GREEDY = {"temperature": 0, "max_length": 12, "ban_eos_token": True}


def generate(server, **request):
    response = server.post("/api/v1/generate", json=GREEDY | request)
    assert response.status_code == 200, response.text
    return response.json()["results"][0]


def test_langchain(real, server):
    from langchain_community.llms import KoboldApiLLM

    text = KoboldApiLLM(endpoint=real.url, temperature=0).invoke("Monday, Tuesday, Wednesday,", stop=[","])
    assert text == "Thursday"
    # Its defaults ask for more context than this model has.
    before = server.metric("generations")
    KoboldApiLLM(endpoint=f"{server.url}/api", top_p=None).invoke("word " * 400)
    assert server.metric("generations") == before + 1


def test_koboldapi(server, tiny, tiny_folder):
    api = KoboldAPI(server.url)
    expected = tiny.generate("Hello", temperature=0, max_tokens=12, ignore_eos=True).text
    assert api.generate_sync("Hello", **GREEDY) == expected
    assert api.generate("Hello", logprobs=True, **GREEDY) == api.check_generation() == expected
    assert len(api.get_last_logprobs()["content"]) == 12
    assert api.count_tokens("Hé") == {"count": 3, "tokens": tiny.tokenize("Hé")}
    assert api.detokenize(api.tokenize("Hé<|endoftext|>")) == "Hé<|endoftext|>"
    assert (api.get_model(), api.get_max_context_length()) == (tiny_folder.name, 1024)
    assert api.get_version()["result"] == "KoboldCpp"
    stats = api.get_performance_stats()
    assert [stats[name] for name in ("last_token_count", "last_input_count", "stop_reason")] == [12, 5, 0]


def test_polling_and_abort_go_by_the_key(roomy):
    mine, theirs = KoboldAPI(roomy.url), KoboldAPI(roomy.url)
    mine.genkey, theirs.genkey = "mine", "theirs"
    with ThreadPoolExecutor() as pool:
        texts = [pool.submit(api.generate, **ENDLESS) for api in (mine, theirs)]
        try:
            so_far = eventually(mine.check_generation)
            eventually(theirs.check_generation)
            assert roomy.get("/api/extra/generate/check").json() == {"results": [{"text": ""}]}
            for body in None, {"genkey": "nobody's"}:
                assert roomy.post("/api/extra/abort", json=body).json() == {
                    "success": "false",
                    "done": "false",
                }
        finally:
            assert mine.abort_generation() == "true"
            assert texts[0].result().startswith(so_far)
            assert not texts[1].done()
            assert roomy.post("/api/extra/abort").json() == {"success": "true", "done": "true"}
    roomy.wait_until_idle()


def test_a_bodyless_abort_reaches_a_lone_openai_stream(roomy):
    with roomy.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as response:
        next(stream := events(response))
        roomy.post("/api/extra/abort")
        assert [*stream][-1]["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("trims", [True, False])
def test_the_stream_on_the_wire(real, trims):
    request = {"prompt": "Monday, Tuesday,", "stop_sequence": ["", None, "day, Th"], "trim_stop": trims}
    response = real.post("/api/extra/generate/stream/", json=GREEDY | request)
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, last, end = response.text.split("\n\n")
    assert (last, end) == ('event: message\ndata: {"token": "", "finish_reason": "stop"}', "")
    text = "".join(json.loads(frame.removeprefix("event: message\ndata: "))["token"] for frame in frames)
    assert text == generate(real, **request)["text"] == (" Wednes" if trims else " Wednesday, Th")
    assert real.get("/api/extra/perf").json()["stop_reason"] == 2


def test_a_long_prompt_is_cut_and_the_memory_kept(server, tiny):
    story = "".join(f"{number} " for number in range(5000))
    done = generate(server, prompt=story, memory="Remember: ", max_context_length=200)
    assert 20 < done["prompt_tokens"] <= 188
    read = "Remember: " + story[10 - done["prompt_tokens"] :]
    assert done["text"] == tiny.generate(read, temperature=0, max_tokens=12, ignore_eos=True).text

    # The next turn is cut at the same place, so that what was computed still holds.
    before = server.metric("cached_tokens")
    later = generate(server, prompt=story + "and on", memory="Remember: ", max_context_length=200)
    assert later["prompt_tokens"] == done["prompt_tokens"] + 6
    assert server.metric("cached_tokens") - before >= done["prompt_tokens"]


@pytest.mark.parametrize("length", [None, 12, 800])
@pytest.mark.parametrize("size", [650, 1024])
def test_a_prompt_that_fits_is_read_whole(server, size, length):
    story = "".join(f"{number} " for number in range(1000))
    generate(server, prompt=story)  # another client's cut
    done = generate(server, prompt=story[-size:], max_length=length)
    assert (done["prompt_tokens"], done["completion_tokens"]) == (size, length or 820)


def test_polling_without_a_key_never_gives_an_earlier_text(roomy):
    def polled(**headers):
        return roomy.get("/api/extra/generate/check", headers=headers).json()["results"][0]["text"]

    assert generate(roomy, prompt="a", logprobs=True)["text"]
    assert not polled()
    assert roomy.get("/api/extra/last_logprobs").json() == {"logprobs": None}
    with ThreadPoolExecutor() as pool:
        pool.submit(generate, roomy, **ENDLESS)
        try:
            eventually(polled)
            assert not polled(**{"x-forwarded-for": "another"})
            generate(roomy, prompt="b")
            eventually(lambda: roomy.metric("queue") == 1)
            assert not polled()
        finally:
            roomy.post("/api/extra/abort")
    roomy.wait_until_idle()


@pytest.mark.parametrize("budget", [1, 10, 100])
def test_any_budget_leaves_room_for_some_input(server, budget):
    done = generate(server, prompt="p" * 300, memory="m" * 300, max_length=500, max_context_length=budget)
    assert done["prompt_tokens"] > 0 < done["completion_tokens"]
    assert done["prompt_tokens"] + done["completion_tokens"] <= max(budget, 8)


def test_samplers_reach_the_library_under_their_own_names(server, tiny):
    asked = {"temperature": 1.5, "top_k": 0, "top_a": 0.1, "tfs": 0.99, "typical": 0.9, "rep_pen": 1.3}
    asked |= {"repeat_penalty": 1.1, "sampler_seed": 9, "sampler_order": [5, 6, 0, 1, 3, 4, 2]}
    options = {"temperature": 1.5, "top_k": 0, "top_a": 0.1, "tfs_z": 0.99, "typical_p": 0.9, "top_p": 0.92}
    options |= {"repetition_penalty": 1.3, "repetition_window": 320, "seed": 9, "ignore_eos": True}
    order = ["temperature", "penalties", "top_k", "top_a", "tfs", "typical", "top_p", "min_p"]
    expected = tiny.generate("Hi", max_tokens=60, samplers=order, **options).text
    assert generate(server, prompt="Hi", max_length=60, **asked)["text"] == expected
    narrow = generate(server, prompt="Hi", temperature=2, nsigma=1e-6)
    assert narrow["text"] == generate(server, prompt="Hi", temperature=-1)["text"]


@pytest.mark.parametrize(
    ("field", "option", "value"),
    [
        ("smoothing_factor", "smoothing_factor", 2),
        ("dynatemp_range", "dynatemp_range", 0.9),
        ("rep_pen_slope", "repetition_slope", 0.1),
        ("nsigma", "top_n_sigma", 1),
        ("repeat_last_n", "repetition_window", 3),
        ("banned_tokens", "banned_strings", list("abcdefghijklm")),
    ],
)
def test_a_field_is_the_librarys_option(server, tiny, field, option, value):
    request = {"prompt": "Hi", "max_length": 100, "temperature": 1, "rep_pen": 2, "sampler_seed": 1}
    options = {"max_tokens": 100, "temperature": 1, "repetition_penalty": 2, "seed": 1, "ignore_eos": True}
    options |= {"top_k": 100, "top_p": 0.92, "repetition_window": 320, option: value}
    text = generate(server, **request, **{field: value})["text"]
    assert text == tiny.generate("Hi", **options).text != generate(server, **request)["text"]


def test_grammars_and_bans(server, real):
    free = {"ban_eos_token": False}
    assert generate(server, grammar='root ::= "yes" | "no"', **free)["text"] in ("yes", "no")
    assert generate(server, grammar='{"enum": [1, 2]}', **free)["text"] in ("1", "2")
    days = {"prompt": "Monday, Tuesday,", "max_length": 4}
    assert generate(real, **days)["text"] == " Wednesday, Thursday,"
    for phrase in "WEDNES", "day, thurs":
        assert phrase.lower() not in generate(real, banned_tokens=[phrase], **days)["text"].lower()


def test_what_sillytavern_sends(server):
    request = {"prompt": "Hi", "max_tokens": 4, "seed": -1, "stop": [], "grammar": "", "rep_pen": 1.1}
    request |= {"dry_multiplier": 0.8, "dry_sequence_breakers": '["\\n", ":"]', "dry_penalty_last_n": 0}
    request |= {"custom_token_bans": "", "banned_strings": [], "mirostat_mode": 2, "use_story": False}
    for path in "/v1/completions", "/api/latest/generate":
        assert server.post(path, json=request | {"max_length": 4}).status_code == 200
    assert server.get("/api/v1/info/version").json() == {"result": "1.2.5"}
    assert server.get("/props").json()["chat_template"] == ""
    assert server.get("/api/v1/config/max_context_length").json() == {"value": 1024}
    assert server.get("/api/v1/config/max_length").json() == {"value": 820}
    assert server.get("/api/v1/config/soft_prompt").json() == {"value": ""}
    assert server.get("/api/v1/config/soft_prompts_list").json() == {"values": []}
    assert server.post("/api/extra/embeddings", json={"input": ["a", "b"]}).json()["data"][1]["index"] == 1


def test_errors_have_kobolds_shape(server):
    response = server.post("/api/v1/generate", content="{")
    assert (response.status_code, response.json()["detail"]["type"]) == (400, "bad_input")
    assert server.post("/api/extra/tokencount", json={"prompt": 1}).json()["value"] == -1
    assert server.post("/api/extra/detokenize", json={"ids": [-1]}).json()["success"] is False


@pytest.mark.parametrize(
    ("name", "off", "on"),
    [("adaptive_target", -0.01, 0.5), ("render_special", False, True), ("grammar_retain_state", False, True)],
)
def test_what_would_change_the_text_is_not_ignored(server, name, off, on):
    request = {"prompt": "a", "max_length": 1, "grammar": 'root ::= "b"'}
    assert server.post("/api/v1/generate", json=request | {name: off}).status_code == 200
    refused = server.post("/api/v1/generate", json=request | {name: on})
    assert refused.status_code == 400 and name in refused.text
