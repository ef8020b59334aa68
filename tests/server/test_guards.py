"""Who may ask, what they may send, and how requests and the server end."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys

import anthropic
import httpx
import openai
import pytest
from support.chat import WEATHER, user
from support.cli import run_cli
from support.server import ENDLESS, events, eventually, serving

SHORT = {"prompt": "a", "input": "a", "messages": [user("a")], "max_tokens": 2, "max_length": 2}
SHORT |= {"options": {"num_predict": 2}}
TEXT, CHAT, EMBED, KOBOLD = "/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/api/v1/generate"
RESPONSES, MESSAGES, OLLAMA, LLAMA = "/v1/responses", "/v1/messages", "/api/chat", "/completion"


def body_for(path, body):
    """In a request for a response, `prompt` is the name of a stored one."""
    return {name: value for name, value in body.items() if (path, name) != (RESPONSES, "prompt")}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_only_this_machines_own_pages_and_programs_are_served(server, headers, status):
    response = server.post(TEXT, json=SHORT, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_key_a_host_an_origin_and_a_template_can_be_set(tiny_folder):
    flags = (
        "--allow-host",
        "Proxy.example",
        "--allow-origin",
        "https://app.example/",
        "--template",
        "rwkv",
        "-v",
    )
    with serving(tiny_folder, *flags, env=os.environ | {"FRAMEWORK_API_KEY": "sesame"}) as server:
        with pytest.raises(openai.AuthenticationError):
            server.openai("wrong").models.list()
        done = server.openai("sesame").chat.completions.create(
            model="", messages=[user("private")], max_tokens=1
        )
        assert done.usage.prompt_tokens == len("User: private\n\nAssistant:")
        for path in KOBOLD, "/api/extra/abort", "/api/extra/tokencount", "/api/extra/generate/check":
            assert server.post(path).json()["detail"]["type"] == "unauthorized"
        assert server.post(RESPONSES).json()["error"]["code"] == "invalid_api_key"
        assert server.post(LLAMA).json()["error"]["code"] == 401
        assert "API key" in server.get("/api/tags").json()["error"]
        assert server.ollama(authorization="Bearer sesame").list().models
        with pytest.raises(anthropic.AuthenticationError, match="x-api-key"):
            server.anthropic("wrong").models.list()
        assert server.anthropic("sesame").messages.create(model="", messages=[user("a")], max_tokens=1)
        assert server.get("/metrics").status_code == 401
        for path in "/", "/health", "/api/version", "/api/extra/perf", "/api/v1/config/max_length":
            assert server.get(path, headers={"host": "proxy.example:443"}).status_code == 200
        assert server.get("/api/extra/version").json()["protected"]
        assert tiny_folder.name not in server.get("/api/v1/model").text

        asking = {"origin": "https://app.example", "access-control-request-method": "POST"}
        assert server.options(CHAT, headers=asking).headers["access-control-allow-origin"] == asking["origin"]
        assert server.get("/health", headers={"origin": "https://app.example"}).status_code == 200
        assert server.get("/health", headers={"origin": "https://other.example"}).status_code == 403

        server.get("/private?prompt=private")
        eventually(lambda: "other 401" in server.log)
        assert f"{CHAT} 200" in server.log
        assert "private" not in server.log and "sesame" not in server.log


def test_the_command_says_why_it_cannot_start(tiny_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for arguments, cause in [
            ((), "already in use"),
            (("--host", "0.0.0.0"), "--api-key"),
            (("--api-key", ""), "API key must be"),
            ((tiny_folder,), "two models"),
        ]:
            done = run_cli("serve", tiny_folder, "--port", port, *arguments, timeout=120)
            assert done.returncode and cause in done.stderr


def test_without_the_extra_the_command_says_how_to_get_it():
    code = "import sys; sys.modules['starlette'] = None; from framework.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "serve", "model.gguf"], capture_output=True, text=True)
    assert done.returncode == 1 and "pip install '.[server]'" in done.stderr


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (TEXT, b"\xff{", "not JSON"),
        (TEXT, b"[" * 100_000, "not JSON"),
        (TEXT, b'{"temperature": NaN}', "NaN"),
        (CHAT, b'{"tools": [{"name": "f", "parameters": {"maximum": 1e999}}]}', "too large"),
        (TEXT, b'{"prompt": "a", "unknown": [' + b"0," * 100_000 + b"-1E+400]}", "too large"),
        (TEXT, b'{"prompt": "\\"", "unknown": [' + b"[]," * 300_000 + b"0]}", "lists and objects"),
        (TEXT, {"grammar": '{"maximum": 1e999}'}, "json_schema cannot be used"),
        (TEXT, b"[]", "must be a JSON object"),
        (TEXT, b"", "prompt must be"),
        (TEXT, b'{"prompt": "\\ud800"}', "surrogate"),
        (TEXT, {"prompt": [300]}, "out of range"),
        (TEXT, {"prompt": ["a"] * 9, "n": 16}, "1 to 8"),
        (TEXT, {"n": 17}, "n must be an integer from 1 to 16"),
        (TEXT, {"temperature": -1}, "temperature"),
        (TEXT, {"logprobs": 21}, "0 to 20"),
        (TEXT, {"grammar": "root ::= " + "'a' " * 100_000}, "limit is 262,144"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
        (CHAT, {"json_schema": {"description": "a" * 300_000}}, "limit is 262,144"),
        (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": "a.png"}}])]}, "only text"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities[1]"),
        (CHAT, {"web_search_options": {}}, "cannot search the web"),
        (CHAT, {"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_lazy is not implemented"),
        (EMBED, {"input": ["a"] * 2049}, "2048"),
        (CHAT, {"messages": [user("")] * 1025}, "1025 messages"),
        (EMBED, {"dimensions": 3000}, "dimensions must be at most"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_its_cause(server, path, body, cause):
    response = (
        server.post(path, content=body) if isinstance(body, bytes) else server.post(path, json=SHORT | body)
    )
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("path", [TEXT, CHAT])
def test_minus_one_is_no_limit_and_no_seed(server, path):
    request = SHORT | {"max_tokens": -1, "seed": -1, "ignore_eos": True}
    assert server.post(path, json=request).json()["usage"]["total_tokens"] >= 1024


def test_a_large_body_is_refused_whether_or_not_it_announces_its_size(server):
    megabyte = b" " * (1 << 20)
    for content in megabyte * 9, iter([megabyte] * 9):
        assert server.post(TEXT, content=content).status_code == 413


def test_brackets_in_a_text_are_no_lists(server):
    text = '\\"[{' * 150_000
    assert server.post("/api/extra/tokencount", json={"prompt": text}).json()["value"] == len(text)


def test_a_body_may_start_with_a_byte_order_mark(server):
    assert server.post(TEXT, content='{\r\n"prompt": "é"}'.encode("utf-8-sig")).status_code == 200


def test_unknown_routes_and_methods(server):
    for path, is_misplaced in ("/responses", True), ("/v1/v1/messages", True), ("/api/delete", False):
        assert ("address with /v1" in server.post(path).text) == is_misplaced
    assert "/v1" in server.post("/chat/completions").json()["error"]["message"]
    assert server.get(TEXT).status_code == 405


def test_a_request_cannot_bring_a_template_or_a_file(server):
    request = SHORT | {"temperature": 0}
    named = dict.fromkeys(("template", "chat_template", "draft", "lora", "samplers", "model"), "a.gguf")
    plain, other = (server.post(CHAT, json=body).json() for body in (request, request | named))
    assert plain["choices"] == other["choices"]
    assert plain["usage"]["prompt_tokens"] == other["usage"]["prompt_tokens"]


FIELDS = """model prompt input messages n stream stream_options max_tokens max_length max_context_length
memory seed sampler_seed stop stop_sequence logprobs top_logprobs echo suffix best_of temperature top_k top_p
min_p rep_pen rep_pen_range rep_pen_slope logit_bias custom_token_bans banned_tokens sampler_order nsigma
mirostat dry_multiplier dry_sequence_breakers dry_base smoothing_factor dynatemp_range dynatemp_exponent
grammar regex json_schema response_format tools tool_choice genkey trim_stop chat_template_kwargs
parallel_tool_calls encoding_format dimensions pooling ids special instructions previous_response_id
reasoning text include truncation metadata system thinking output_config stop_sequences options format think
keep_alive raw context truncate shift n_predict n_probs n_indent samplers response_fields content tokens
with_pieces input_extra"""
VALUES = [None, True, 0, 1, -1, 2.5, 10**40, 10**400, 1e-300, "", "x", "[", "²"]
VALUES += [[], [[]], [None], [1, "x"], [{}], [WEATHER], [user([1])], [user({})]]
VALUES += [{}, {"type": []}, {"1": 10**400}, {"²": 1}, {"messages": 1}]
VALUES += ["\ud800", [{"type": "\ud800"}], [{"type": []}], [user("\ud800")], {"\ud800": 1}, {"type": "tool"}]
VALUES += [[{"id": "msg_1_0"}], [[1, False]], {"num_ctx": 1}, [{"role": "assistant", "content": []}]]


def test_no_field_of_any_type_makes_the_server_fail(server):
    rng = random.Random(0)
    paths = TEXT, CHAT, EMBED, KOBOLD, "/api/extra/tokencount", "/api/extra/detokenize", "/api/extra/abort"
    paths += (
        RESPONSES,
        MESSAGES,
        f"{MESSAGES}/count_tokens",
        OLLAMA,
        "/api/generate",
        "/api/embed",
        "/api/show",
    )
    paths += LLAMA, "/tokenize", "/detokenize"
    for _ in range(800):
        changes = {name: rng.choice(VALUES) for name in rng.sample(FIELDS.split(), rng.randint(1, 3))}
        response = server.post(path := rng.choice(paths), content=json.dumps(body_for(path, SHORT) | changes))
        assert response.status_code in (200, 400), (path, changes, response.text)
        assert "server_error" not in response.text, (path, changes)


@pytest.mark.parametrize(
    ("path", "stream"),
    [(path, True) for path in (TEXT, CHAT, RESPONSES, OLLAMA)]
    + [(path, False) for path in (TEXT, KOBOLD, EMBED, MESSAGES, LLAMA)],
)
def test_a_disconnect_frees_the_place(roomy, path, stream):
    before = roomy.metric("generations")
    request = roomy.build_request(
        "POST",
        path,
        json=body_for(path, SHORT | ENDLESS)
        | {"stream": stream, "input": "a" * (130_000 if path == EMBED else 1)},
    )
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(request.content)}\r\n\r\n"
    with socket.create_connection((request.url.host, request.url.port)) as connection:
        connection.sendall(head.encode() + request.content)
        eventually(lambda: roomy.metric("running") == 1)
    roomy.wait_until_idle()
    eventually(lambda: roomy.metric("generations") == before + (path != EMBED))


def test_requests_share_the_batch_until_the_queue_is_full(roomy):
    with contextlib.ExitStack() as stack:
        streams = []
        for _ in range(3):
            assert roomy.post(TEXT, json=SHORT).status_code == 200
            response = stack.enter_context(roomy.stream("POST", TEXT, json=ENDLESS | {"stream": True}))
            streams.append(events(response))
            next(streams[-1])
        refused = roomy.post(CHAT, json=SHORT)
        assert (refused.status_code, refused.json()["error"]["code"]) == (503, "queue_full")
        assert roomy.post(KOBOLD, json=SHORT).json()["detail"]["type"] == "service_unavailable"
        assert roomy.post(MESSAGES, json=SHORT).json()["error"]["type"] == "overloaded_error"
        for path in RESPONSES, OLLAMA, LLAMA:
            assert roomy.post(path, json=body_for(path, SHORT)).headers["retry-after"] == "1"
        assert roomy.post("/api/extra/tokencount", json=SHORT).json()["value"] == 1
        assert roomy.get("/health").json() == {"status": "ok"}
    roomy.wait_until_idle()
    assert roomy.post(TEXT, json=SHORT).status_code == 200


def test_metrics_count_what_was_done(server):
    counted = f'requests_total{{route="{TEXT}",status="200"}}'
    names = "generated_tokens_total", "first_token_seconds_count", counted
    before = [server.metric(name) for name in names]
    server.post(TEXT, json=SHORT | {"ignore_eos": True, "n": 3})
    assert [server.metric(name) - was for name, was in zip(names, before, strict=True)] == [6, 3, 1]


@pytest.mark.parametrize(("seconds", "length"), [(600, 3000), (0.2, 100_000)], ids=["in time", "too late"])
def test_sigterm_lets_requests_finish_within_a_bound(tiny_folder, seconds, length):
    request = ENDLESS | {"max_tokens": length, "stream": True, "stream_options": {"include_usage": True}}
    with serving(tiny_folder, "-c", 131072, "--shutdown-seconds", seconds) as server:
        with server.stream("POST", TEXT, json=request) as response:
            next(stream := events(response))
            server.process.send_signal(signal.SIGTERM)
            *_, last, totals = stream
        assert last["choices"][0]["finish_reason"] == "length"
        assert (totals["usage"]["completion_tokens"] == length) == (seconds == 600)
        assert server.process.wait(60) == 0
        with pytest.raises(httpx.ConnectError):
            server.get("/health")
