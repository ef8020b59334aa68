"""Times the server: one client against the library, and eight against llama.cpp's `llama-server -np 8`.

python -m benchmarks.server MODEL.gguf --llama-server PATH
"""

import contextlib
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import attrs
import click

import framework

CLIENTS = 8
PROMPT_TOKENS = 64
_SAMPLING = {"temperature": 0, "ignore_eos": True}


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
                    raise click.ClickException(f"this did not start; run it to see why: {' '.join(line)}")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def over_http(port: int, prompt: list[int], count: int) -> Timed:
    request = {
        "prompt": prompt,
        "max_tokens": count,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    began, first_text, tokens = time.perf_counter(), 0.0, 0
    with connect(port) as connection:
        headers = {"content-type": "application/json"}
        connection.request("POST", "/v1/completions", json.dumps(request | _SAMPLING), headers)
        for line in connection.getresponse():
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if not first_text and any(choice["text"] for choice in event.get("choices", ())):
                    first_text = time.perf_counter()
                tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
    if tokens != count:
        raise click.ClickException(f"the server on port {port} wrote {tokens} tokens, not {count}")
    return Timed(began, first_text, time.perf_counter(), tokens)


def in_library(model: framework.Model, prompt: list[int], count: int) -> float:
    began = time.perf_counter()
    return sum(len(chunk.tokens) for chunk in model.stream(prompt, max_tokens=count, **_SAMPLING)) / (
        time.perf_counter() - began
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
@click.option("--passes", type=click.IntRange(1), default=3, show_default=True, help="The best one counts.")
def main(path: str, llama_server: str | None, threads: int | None, tokens: int, passes: int) -> None:
    with framework.load(path, threads=threads) as model, contextlib.ExitStack() as stack:
        n_vocab, threading = model.info.n_vocab, ("-t", str(model.threads))
        ours = stack.enter_context(started(sys.executable, "-m", "framework", "serve", path, *threading))
        ports = {"framework serve": ours}
        if llama_server:
            slots = "-np", str(CLIENTS), "-c", str(CLIENTS * (PROMPT_TOKENS + tokens + 256))
            theirs = started(llama_server, "-m", path, *slots, *threading)
            ports[f"llama-server -np {CLIENTS}"] = stack.enter_context(theirs)
        in_library(model, fresh_prompt(n_vocab), 2)
        for port in ports.values():
            over_http(port, fresh_prompt(n_vocab), 2)

        library = alone = 0.0
        crowds: dict[str, list[tuple[float, float]]] = {name: [] for name in ports}
        for _ in range(passes):
            library = max(library, in_library(model, fresh_prompt(n_vocab), tokens))
            alone = max(alone, together(ours, 1, n_vocab, tokens)[0])
            for name, port in ports.items():
                crowds[name].append(together(port, CLIENTS, n_vocab, tokens))

    click.echo(f"{PROMPT_TOKENS} prompt tokens and {tokens} new ones a request, on {model.threads} threads\n")
    click.echo("| One client | Tokens/s | Of the library's |\n|---|---|---|")
    click.echo(
        f"| The library | {library:.1f} | |\n| framework serve | {alone:.1f} | {alone / library:.1%} |\n"
    )
    click.echo(
        f"| {CLIENTS} clients | Tokens/s in all | Ratio | Median time to the first token |\n|---|---|---|---|"
    )
    best = {name: (max(s for s, _ in runs), min(wait for _, wait in runs)) for name, runs in crowds.items()}
    baseline, _ = [*best.values()][-1]
    for name, (speed, wait) in best.items():
        click.echo(f"| {name} | {speed:.1f} | {speed / baseline:.2f} | {wait:.2f} s |")


if __name__ == "__main__":
    main()
