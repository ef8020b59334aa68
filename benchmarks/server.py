"""Times the server: one client of each API against the library, and eight against `llama-server -np 8`.

python -m benchmarks.server MODEL.gguf --llama-server PATH
"""

import contextlib
import http.client
import json
import random
import shlex
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs
import click

import framework

CLIENTS = 8
PROMPT_TOKENS = 64
_HEADERS = {"content-type": "application/json"}
# Cooler text after a random prompt repeats itself, and the times would be those of lucky guesses.
_SAMPLING = {"temperature": 5, "top_k": 40, "top_p": 0.95, "seed": 1, "ignore_eos": True}


@attrs.frozen
class Timed:
    started: float
    first_text: float
    ended: float
    tokens: int


def fresh_prompt(n_vocab: int) -> list[int]:
    """Ids, so that every program reads as many, and random, so that no cache has seen them."""
    return random.choices(range(n_vocab // 10, n_vocab // 2), k=PROMPT_TOKENS)


def connect(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600))


def is_ready(port: int) -> bool:
    with contextlib.suppress(OSError), connect(port) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextlib.contextmanager
def started(*command: str) -> Iterator[int]:
    """Gives the server's port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise click.ClickException(f"this did not start; run it to see why: {shlex.join(line)}")
                time.sleep(0.01)
            yield port
        finally:
            process.kill()


def over_http(
    port: int, prompt: str | list[int], count: int, sampling: Mapping[str, object] = _SAMPLING
) -> Timed:
    request = {
        "prompt": prompt,
        "max_tokens": count,
        "stream": True,
        "stream_options": {"include_usage": True},
        **sampling,
    }
    began, first_text, tokens = time.perf_counter(), 0.0, 0
    with connect(port) as connection:
        connection.request("POST", "/v1/completions", json.dumps(request), _HEADERS)
        for line in connection.getresponse():
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if not first_text and any(choice["text"] for choice in event.get("choices", ())):
                    first_text = time.perf_counter()
                tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
    if tokens != count:
        raise click.ClickException(f"a server wrote {tokens} tokens, not {count}; do they fit its context?")
    if not first_text:
        raise click.ClickException("a server's tokens had no text")
    return Timed(began, first_text, time.perf_counter(), tokens)


@attrs.frozen
class Route:
    """How to ask one API for a stream, and where that tells the number of tokens."""

    path: str
    count_key: str
    is_chat: bool = True

    def request(self, text: str, count: int) -> dict[str, Any]:
        sampling = {"max_tokens": count, **_SAMPLING}
        if self.path == "/v1/responses":
            return {"input": text, "stream": True, **sampling}
        given = {"messages": [{"role": "user", "content": text}]} if self.is_chat else {"prompt": text}
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        return {**given, **streaming, **sampling, "options": sampling, "max_length": count, "raw": True}

    def seconds(self, port: int, text: str, count: int) -> float:
        began, last = time.perf_counter(), b""
        with connect(port) as connection:
            connection.request("POST", self.path, json.dumps(self.request(text, count)), _HEADERS)
            for line in connection.getresponse():
                if line.startswith((b"data: {", b"{")):
                    json.loads(line.removeprefix(b"data: "))  # as any client would
                    last = line if self.count_key.encode() in line else last
        seconds = time.perf_counter() - began
        ending = f'"{self.count_key}":{count},' if self.count_key != "finish_reason" else '"length"'
        if ending.encode() not in last:
            raise click.ClickException(f"{self.path} did not write {count} tokens: {last[-300:]!r}")
        return seconds

    def library_seconds(self, model: framework.Model, text: str, count: int) -> float:
        began, options = time.perf_counter(), {"max_tokens": count, **_SAMPLING}
        messages = [{"role": "user", "content": text}]
        for _ in model.stream_chat(messages, **options) if self.is_chat else model.stream(text, **options):
            pass
        return time.perf_counter() - began


ROUTES = (
    Route("/v1/completions", "completion_tokens", is_chat=False),
    Route("/v1/chat/completions", "completion_tokens"),
    Route("/v1/responses", "output_tokens"),
    Route("/v1/messages", "output_tokens"),
    Route("/api/chat", "eval_count"),
    Route("/api/generate", "eval_count", is_chat=False),
    Route("/completion", "tokens_predicted", is_chat=False),
    Route("/api/extra/generate/stream", "finish_reason", is_chat=False),
)


def alone(model: framework.Model, port: int, route: Route, count: int, passes: int) -> tuple[float, float]:
    """Tokens per second, and the share of the library's: medians, over pairs of runs on one new prompt."""
    pairs = []
    for index in range(passes + 1):  # the first pair warms both up
        text = model.detokenize(fresh_prompt(model.info.n_vocab))
        length = count if index else 2
        pairs.append((route.library_seconds(model, text, length), route.seconds(port, text, length)))
    return (
        statistics.median(count / served for _, served in pairs[1:]),
        statistics.median(library / served for library, served in pairs[1:]),
    )


def together(port: int, n_clients: int, n_vocab: int, count: int) -> tuple[float, float]:
    """Tokens per second in all, from the first request to the last byte, and the median wait for text."""
    with ThreadPoolExecutor(n_clients) as pool:
        times = list(pool.map(lambda _: over_http(port, fresh_prompt(n_vocab), count), range(n_clients)))
    seconds = max(each.ended for each in times) - min(each.started for each in times)
    waits = (each.first_text - each.started for each in times)
    return sum(each.tokens for each in times) / seconds, statistics.median(waits)


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--llama-server", type=click.Path(exists=True, dir_okay=False), help="The program to compare with."
)
@click.option("--threads", type=click.IntRange(1), help="[default: the cores available]")
@click.option("--tokens", type=click.IntRange(2), default=128, show_default=True, help="For each request.")
@click.option("--passes", type=click.IntRange(1), default=3, show_default=True, help="Of each measurement.")
@click.option("--route", "only", multiple=True, metavar="PATH", help="Time only one client, on this route.")
def main(
    path: str, llama_server: str | None, threads: int | None, tokens: int, passes: int, only: tuple[str, ...]
) -> None:
    with framework.load(path, threads=threads) as model, contextlib.ExitStack() as stack:
        n_vocab, threading = model.info.n_vocab, ("-t", str(model.threads))
        ours = stack.enter_context(started(sys.executable, "-m", "framework", "serve", path, *threading))
        ports = {"framework serve": ours}
        if llama_server:
            slots = "-np", str(CLIENTS), "-c", str(CLIENTS * (PROMPT_TOKENS + tokens + 256))
            theirs = started(llama_server, "-m", path, *slots, *threading)
            ports[f"llama-server -np {CLIENTS}"] = stack.enter_context(theirs)

        click.echo(f"~{PROMPT_TOKENS} prompt tokens and {tokens} new, on {model.threads} threads\n")
        click.echo("| One client | Tokens/s | Of the library's |\n|---|---|---|")
        for route in ROUTES:
            if route.path in only or not only:
                speed, share = alone(model, ours, route, tokens, passes)
                click.echo(f"| `{route.path}` | {speed:.1f} | {share:.1%} |")
        if only:
            return
        for port in ports.values():
            over_http(port, fresh_prompt(n_vocab), 2)
        crowds: dict[str, list[tuple[float, float]]] = {name: [] for name in ports}
        for _ in range(passes):
            for name, port in ports.items():
                crowds[name].append(together(port, CLIENTS, n_vocab, tokens))

    click.echo(f"\n| {CLIENTS} clients | Tokens/s in all | Ratio | Median time to the first token |")
    click.echo("|---|---|---|---|")
    best = {name: (max(s for s, _ in runs), min(wait for _, wait in runs)) for name, runs in crowds.items()}
    baseline, _ = [*best.values()][-1]
    for name, (speed, wait) in best.items():
        click.echo(f"| {name} | {speed:.1f} | {speed / baseline:.2f} | {wait:.2f} s |")


if __name__ == "__main__":
    main()
