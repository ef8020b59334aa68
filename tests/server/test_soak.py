"""Many clients at once, some of them careless. FRAMEWORK_SOAK=1 adds the full run; `-s` shows memory."""

import collections
import contextlib
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from support.chat import assistant, user
from support.server import events, serving

from framework.chat import render

CLIENTS, ROUNDS = 32, 10
TEXT, CHAT, KOBOLD = "/v1/completions", "/v1/chat/completions", "/api/v1/generate"
FULL = pytest.mark.skipif(
    not os.environ.get("FRAMEWORK_SOAK"), reason="set FRAMEWORK_SOAK=1 for the full soak"
)


class Client:
    """Has a prompt and a seed of its own, and must get what the library gives for those alone."""

    def __init__(self, server, model, number):
        self.server, self.model = server, model
        self.rng = rng = random.Random(number)
        self.prompt = "Shared start. " * rng.randrange(20) + f"Request {number}. " * rng.randint(1, 12)
        self.options = {"seed": number + 1, "max_tokens": rng.randint(4, 40), "ignore_eos": True}
        self.options |= {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
        self.body = self.options | {
            "prompt": self.prompt,
            "messages": [user(self.prompt)],
            "genkey": str(number),
        }
        self.body["max_length"] = self.options["max_tokens"]

    def post(self, path, status=200, **changes):
        response = self.server.post(path, json=self.body | changes)
        assert response.status_code == status, response.text
        return response

    def expected(self):
        return self.model.generate(self.prompt, **self.options).text

    def expected_reply(self):
        return self.model.chat([user(self.prompt)], **self.options).text

    def completion(self):
        assert self.post(TEXT, n=2, logprobs=2).json()["choices"][0]["text"] == self.expected()

    def chat_stream(self):
        deltas = (each["choices"][0]["delta"] for each in events(self.post(CHAT, stream=True)))
        text = "".join(delta.get("content", "") for delta in deltas)
        assert text == self.expected_reply()

    def kobold_stream(self):
        assert (
            "".join(each["token"] for each in events(self.post("/api/extra/generate/stream")))
            == self.expected()
        )

    def response(self):
        request = {"prompt": None, "input": self.prompt, "stream": True}
        *pieces, last = events(self.post("/v1/responses", **request))
        text = "".join(each["delta"] for each in pieces if each["type"] == "response.output_text.delta")
        assert text == self.expected_reply()
        # The next turn finds this client's conversation, and no other's.
        request |= {"input": "On", "previous_response_id": last["response"]["id"], "stream": False}
        messages = [user(self.prompt), assistant(text), user("On")]
        usage = self.post("/v1/responses", **request).json()["usage"]
        assert usage["input_tokens"] == len(render(self.model, messages).ids)

    def message(self):
        deltas = (each.get("delta", {}) for each in events(self.post("/v1/messages", stream=True)))
        assert "".join(delta.get("text", "") for delta in deltas) == self.expected_reply()

    def ollama_chat(self):
        lines = events(self.post("/api/chat", options=self.options))
        assert "".join(each["message"]["content"] for each in lines) == self.expected_reply()

    def ollama_generate(self):
        assert (
            self.post("/api/generate", options=self.options, stream=False).json()["response"]
            == self.expected()
        )

    def llama_completion(self):
        ids = self.post("/tokenize", content=self.prompt).json()["tokens"]
        pieces = events(self.post("/completion", prompt=ids, stream=True))
        assert "".join(each["content"] for each in pieces) == self.expected()

    def constrained(self):
        own = self.body["genkey"]
        reply = self.post(CHAT, json_schema={"const": own}, ignore_eos=False, max_tokens=20).json()
        assert reply["choices"][0]["message"]["content"] == f'"{own}"'

    def embedding(self):
        [found] = self.post("/v1/embeddings", input=self.prompt).json()["data"]
        np.testing.assert_allclose(found["embedding"], self.model.embed(self.prompt), atol=1e-4)

    def markdown(self):
        assert self.prompt.strip() in self.server.post("/page/markdown", content=self.prompt).text

    def leaving_a_stream(self):
        path = self.rng.choice([TEXT, "/v1/responses", "/v1/messages", "/api/chat", "/completion"])
        body = self.body | {"stream": True, "max_tokens": 500, "options": {"ignore_eos": True}}
        body |= {"prompt": None, "input": self.prompt} if path == "/v1/responses" else {}
        with self.server.stream("POST", path, json=body) as response:
            next(events(response))

    def leaving_early(self):
        patience = httpx.Timeout(120, read=self.rng.uniform(0.001, 0.05))
        with contextlib.suppress(httpx.ReadTimeout):
            body = self.body | {"max_length": 500}
            assert self.server.post(KOBOLD, json=body, timeout=patience).status_code == 200

    def malformed(self):
        whole = self.server.build_request("POST", CHAT, json=self.body).content
        path = self.rng.choice([CHAT, "/v1/responses", "/v1/messages", "/api/chat", "/completion"])
        assert self.server.post(path, content=whole[: self.rng.randrange(1, len(whole))]).status_code == 400

    def oversized(self):
        prompt = "long " * self.rng.choice([300, 3000, 100_000])
        path = self.rng.choice([TEXT, "/v1/messages", "/api/chat", "/api/generate", "/completion"])
        self.post(path, 400, prompt=prompt, messages=[user(prompt)])
        self.post(KOBOLD, prompt=prompt)


KINDS = Client.completion, Client.chat_stream, Client.kobold_stream, Client.response, Client.message
KINDS += Client.ollama_chat, Client.ollama_generate, Client.llama_completion, Client.markdown
KINDS += Client.constrained, Client.embedding, Client.malformed, Client.oversized
KINDS += Client.leaving_a_stream, Client.leaving_early


def resident_megabytes(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024


@pytest.mark.parametrize("count", [120, pytest.param(2000, marks=FULL)])
def test_mixed_requests(tiny_folder, tiny, count):
    with serving(tiny_folder) as server, ThreadPoolExecutor(CLIENTS) as pool:

        def ask(number):
            client = Client(server, tiny, number)
            (kind := client.rng.choice(KINDS))(client)
            return kind

        done, sizes = collections.Counter(), []
        for numbers in np.array_split(range(count), ROUNDS if count > 1000 else 1):
            done.update(pool.map(ask, numbers.tolist()))
            server.wait_until_idle()
            sizes.append(round(resident_megabytes(server.process)))
        assert set(done) == set(KINDS)
        assert 'status="5' not in server.get("/metrics").text
    print(f"\nresident MiB after each round: {sizes}")
    # The first rounds fill the prefix cache.
    assert sizes[-1] <= 1.1 * sizes[len(sizes) // 3]
