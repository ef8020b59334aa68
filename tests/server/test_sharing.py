"""One request does not hold up the others. The server runs in this process, so that its work can be held."""

import ast
import asyncio
import contextlib
import gc
import json
import random
import socket
import threading
import tracemalloc
from pathlib import Path

import httpx
import pytest
from support.server import ENDLESS, eventually

import framework
import framework.chat
from framework.generation.groups import current_group
from framework.server import Settings, create_app
from framework.server.wire import rendering, sending

TEXT = "/v1/completions"
SMALL = {"prompt": "a", "max_tokens": 2}


def client_of(model, **settings):
    transport = httpx.ASGITransport(create_app({"tiny": model}, Settings(**settings)))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


@pytest.mark.parametrize(
    ("path", "body", "method", "is_slow"),
    [
        ("/api/extra/tokencount", {"prompt": "a" * 600_000}, "tokenize", lambda *_, **__: True),
        (TEXT, SMALL | {"json_schema": {"anyOf": [{}]}}, "stream", lambda _, **given: "anyOf" in str(given)),
        (TEXT, SMALL | {"grammar": 'root ::= "a"'}, "stream", lambda _, **given: "grammar" in given),
    ],
    ids=["tokenising", "schemas", "grammars"],
)
def test_a_small_request_passes_any_number_of_slow_ones(tiny, monkeypatch, path, body, method, is_slow):
    real, held, go_on = getattr(tiny, method), [], threading.Event()

    def holding(*arguments, **given):
        if is_slow(*arguments, **given):
            held.append(1)
            go_on.wait()
            raise framework.OptionError("held")
        return real(*arguments, **given)

    async def scene():
        async with client_of(tiny) as client:
            slow = [asyncio.create_task(client.post(path, json=body)) for _ in range(48)]
            try:
                await asyncio.to_thread(eventually, lambda: held)
                small = SMALL | {"response_format": {"type": "json_object"}}
                assert (await asyncio.wait_for(client.post(TEXT, json=small), 60)).status_code == 200
                assert len(held) <= 2
            finally:
                go_on.set()
            assert {each.status_code for each in await asyncio.gather(*slow)} == {400}

    monkeypatch.setattr(tiny, method, holding)
    asyncio.run(scene())


def test_large_bodies_wait_for_room_and_small_ones_pass(tiny, monkeypatch):
    real, held, go_on, n_read = tiny.tokenize, [], threading.Event(), [0]
    piece, n_pieces, n_bodies = b" " * (1 << 16), 31, 12

    def holding(*arguments):
        held.append(1)
        go_on.wait()
        return real(*arguments)

    async def body():
        for _ in range(n_pieces):
            n_read[0] += 1
            yield piece
        yield b'{"prompt": "a"}'

    async def scene():
        async with client_of(tiny, max_body_bytes=2 << 20) as client:
            posts = (client.post("/api/extra/tokencount", content=body()) for _ in range(n_bodies))
            large = [*map(asyncio.create_task, posts)]
            try:
                await asyncio.to_thread(eventually, lambda: held)
                assert (await asyncio.wait_for(client.post(TEXT, json=SMALL), 60)).status_code == 200
                # Two bodies' worth, and the start of each.
                assert n_read[0] <= 2 * n_pieces + 6 * n_bodies
            finally:
                go_on.set()
            assert [each.json()["value"] for each in await asyncio.gather(*large)] == [1] * n_bodies

    monkeypatch.setattr(tiny, "tokenize", holding)
    asyncio.run(scene())


def test_a_refused_body_is_freed_without_the_collector(tiny):
    body = json.dumps({"prompt": [1000] * 50_000})

    async def scene():
        async with client_of(tiny) as client:
            await client.post(TEXT, content=body)  # builds what stays
            tracemalloc.start()
            for _ in range(4):
                assert (await client.post(TEXT, content=body)).status_code == 400
            return tracemalloc.get_traced_memory()[0]

    gc.disable()
    try:
        assert asyncio.run(scene()) < 20 * len(body)  # parsed, each takes six times its size
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_silent_stream_gives_signs_of_life(monkeypatch):
    monkeypatch.setattr(sending, "_LONGEST_SILENCE", 0.001)
    sent = []

    async def scene():
        was_heard = asyncio.Event()

        async def produce(emit):
            await was_heard.wait()
            await emit("end")

        async def send(message):
            sent.append(message.get("body", b""))
            if sent[-1]:
                was_heard.set()

        await sending.FrameStream("text/plain", produce, str, lambda: "ping ")({}, None, send)

    asyncio.run(scene())
    assert b"".join(sent).endswith(b"ping end")


def test_each_request_is_one_call_group(tiny, monkeypatch):
    real, groups = tiny.stream, []
    monkeypatch.setattr(tiny, "stream", lambda *a, **k: groups.append(current_group.get()) or real(*a, **k))

    async def scene():
        async with client_of(tiny) as client:
            for _ in range(2):
                await client.post(TEXT, json=SMALL | {"n": 2})

    asyncio.run(scene())
    assert None not in groups and groups[0] is groups[1] is not groups[2] is groups[3]


def test_a_large_answer_never_exists_as_a_whole(tiny):
    body = json.dumps({"prompt": "ab" * 300, "n": 16, "echo": True, "logprobs": 20, "max_tokens": 1}).encode()
    scope = {"type": "http", "method": "POST", "path": TEXT, "query_string": b""}
    scope["headers"] = [(b"host", b"localhost")]
    app, sizes, peaks = create_app({"tiny": tiny}), [], []

    async def send(message):
        sizes.append(len(message.get("body", b"")))
        peaks.append(tracemalloc.get_traced_memory()[0])

    async def scene():
        (messages := asyncio.Queue()).put_nowait({"type": "http.request", "body": body})
        await app(scope, messages.get, send)

    tracemalloc.start()
    try:
        asyncio.run(scene())
    finally:
        tracemalloc.stop()
    assert sum(sizes) > 4_000_000 and max(sizes) < 2 * rendering.SLICE
    assert max(peaks) < sum(sizes) / 2


@pytest.mark.parametrize("seed", range(20))
def test_slices_join_to_the_json(seed):
    def made(rng, lazily, depth=0):
        kind = rng.randrange(1 if not depth else 4) if depth < 4 else 3
        if kind == 0:
            return {f'"{key}': made(rng, lazily, depth + 1) for key in range(rng.randrange(4))}
        if kind == 1:
            return [made(rng, lazily, depth + 1) for _ in range(rng.randrange(4))]
        if kind == 2:
            items = [{"é": [index]} for index in range(rng.choice([0, 1, 6000]))]
            return iter(items) if lazily else items
        return rng.choice([None, 1.5, "\n" * rng.choice([1, 70_000])])

    async def written():
        return "".join([text async for text in rendering.slices(made(random.Random(seed), True))])

    assert json.loads(asyncio.run(written())) == made(random.Random(seed), False)


@pytest.mark.parametrize("path", [TEXT, "/api/extra/generate/stream", "/api/generate"])
def test_a_stream_that_nobody_reads_stops_and_goes_on_later(roomy, path):
    before = roomy.metric("generated_tokens")
    request = roomy.build_request("POST", path, json=ENDLESS | {"stream": True})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(request.content)}\r\n\r\n"
    with contextlib.closing(socket.socket()) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
        connection.settimeout(60)
        connection.connect((request.url.host, request.url.port))
        connection.sendall(head.encode() + request.content)
        for _ in range(2):
            for _ in range(50):
                assert connection.recv(4096)
            eventually(lambda: not any(roomy.metric("running") for _ in range(30)))
            assert roomy.metric("queue") == 1
        assert roomy.post(TEXT, json=SMALL).status_code == 200
    roomy.wait_until_idle()
    eventually(lambda: roomy.metric("generated_tokens") > before + 2)
    assert roomy.metric("generated_tokens") - before < 15_000


@pytest.mark.parametrize(
    ("error", "status", "advice"),
    [
        (framework.OutOfMemoryError("the device is full"), 503, "the device is full"),
        (MemoryError(), 503, "out of memory"),
        (RuntimeError("can't start new thread"), 503, "another thread"),
        (framework.ContextOverflowError("it needs more", "load", "cache"), 400, "--cache-bytes"),
        (framework.ContextOverflowError("it has 9; 8 fit", "pass"), 400, "--context-length"),
    ],
)
def test_a_lack_of_room_has_its_status_and_advice(tiny, monkeypatch, error, status, advice):
    def failing(*_, **__):
        raise error

    async def scene():
        async with client_of(tiny) as client:
            return await client.post(TEXT, json=SMALL), await client.get("/health")

    monkeypatch.setattr(tiny, "stream", failing)
    response, health = asyncio.run(scene())
    assert (response.status_code, health.status_code) == (status, 200)
    assert response.json()["error"]["message"].endswith(advice)


def test_the_server_needs_only_public_names():
    for file in Path(framework.server.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            assert not (isinstance(node, ast.Attribute) and node.attr == "runner"), file
            if isinstance(node, ast.ImportFrom) and node.module in ("framework", "framework.chat"):
                exported = (framework if node.module == "framework" else framework.chat).__all__
                assert {each.name for each in node.names} <= set(exported), file
