"""What each feature of the library costs, as ratios within one run: `python -m benchmarks.features MODEL`."""

import argparse
import asyncio
import pydoc_data.topics
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import framework
from framework.chat import render

Row = tuple[str, str]

# Python's own manual: English with some code, on every machine.
TEXT = "\n".join(dict.fromkeys(pydoc_data.topics.topics.values()))
STORY = "Once upon a time, in a village by the sea,"
LONG: dict[str, Any] = {"max_tokens": 128, "ignore_eos": True, "seed": 1}
UNCUT = {"top_k": 0, "top_p": 1, "temperature": 1}
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "about": {"type": "string"}},
    "required": ["name", "age", "about"],
    "additionalProperties": False,
}
SAMPLERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "default": {},
    "whole vocabulary": UNCUT,
    "top_k=2000": {**UNCUT, "top_k": 2000},
    "top_p": {**UNCUT, "top_p": 0.95},
    "min_p": {**UNCUT, "min_p": 0.05},
    "typical_p": {**UNCUT, "typical_p": 0.9},
    "top_a": {**UNCUT, "top_a": 0.2},
    "tfs_z": {**UNCUT, "tfs_z": 0.95},
    "xtc": {**UNCUT, "xtc_probability": 1},
    "mirostat 1": {"mirostat": 1},
    "mirostat 2": {"mirostat": 2},
    "dry": {"dry_multiplier": 0.8},
    "penalties": {"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1},
    "logit_bias": {"logit_bias": dict.fromkeys(range(100), 0.1)},
    "logprobs": {"logprobs": 5},
    "json_schema": {"json_schema": {"type": "array", "items": PERSON, "minItems": 50}},
    "regex": {"regex": "([A-Za-z]+[,.]? )+"},
    "grammar": {"grammar": 'root ::= (" " [A-Za-z]+ [,.]?)+'},
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(a: Callable[[], object], b: Callable[[], object], rounds: int = 5) -> float:
    """The time of `a` over that of `b`, run in turn so that both meet the same disturbances."""
    return statistics.median(seconds(a) / seconds(b) for _ in range(rounds))


def samplers(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    """All that happens between two forward passes of a stream, as a share of a pass."""
    engine: Any = model.runner.engine
    step, times = engine.step, []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        results = step(*arguments)
        times.append((start, time.perf_counter()))
        return results

    engine.step = timed
    for name, options in SAMPLERS.items():
        shares = []
        for seed in range(3):
            times.clear()
            list(model.stream(STORY, max_tokens=96, seed=seed, **options))
            inside = sum(end - start for start, end in times[1:])
            shares += [(times[-1][1] - times[1][0]) / inside - 1] if inside else []
        yield name, f"{statistics.median(shares):.1%} of a token"
    del engine.step


def streaming(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    async def read(prompt: str) -> None:
        async for _ in model.astream(prompt, **LONG):
            pass

    async def read_all(prompts: list[str]) -> None:
        await asyncio.gather(*map(read, prompts))

    whole = partial(model.generate, STORY, **LONG)
    yield "stream", f"{ratio(whole, lambda: list(model.stream(STORY, **LONG))):.2f}x generate's speed"
    yield "astream", f"{ratio(whole, lambda: asyncio.run(read(STORY))):.2f}x generate's speed"
    prompts = [f"{number}. {STORY}" for number in range(32)]
    share = ratio(partial(model.generate_batch, prompts, **LONG), lambda: asyncio.run(read_all(prompts)), 1)
    yield "32 astreams", f"{share:.2f}x generate_batch's speed"


def chat(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    messages: list[dict[str, Any]] = []
    for turn in range(19):
        messages.append({"role": "user", "content": f"Tell me fact number {turn} about the sea, briefly."})
        messages.append(model.chat(messages, max_tokens=12, temperature=0).message)
    shares: list[float] = []
    for opening in "Now", "Finally", "Please", "And", "So":
        asked = [*messages, {"role": "user", "content": f"{opening} tell me the last fact, briefly."}]
        start = time.perf_counter()
        timings = model.chat(asked, max_tokens=1).timings
        waited = time.perf_counter() - start
        # As many other tokens at the same positions, with no template and no tokenising.
        ids = render(model, asked).ids[: timings.cached_tokens] + [100 + len(shares)] * timings.prompt_tokens
        shares.append(waited / seconds(partial(model.logits, ids)))
    yield "20th turn", f"{statistics.median(shares):.2f}x the time of its {timings.prompt_tokens} new tokens"


def tokenising(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    text = TEXT * (10**7 // len(TEXT) + 1)
    large, small = partial(model.tokenize, text[: 10**7]), partial(model.tokenize, text[: 10**6])
    small()
    yield "10 MB", f"{ratio(large, small, 1):.1f}x the time of 1 MB"


def sessions(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    session = model.session()
    evaluating = seconds(partial(session.append, model.tokenize(TEXT[:8000])[:1000]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "session")
        works: dict[str, Callable[[], object]] = {
            "fork": session.fork,
            "first save": partial(session.save, path),
            "save": partial(session.save, path),
            "restore": partial(model.restore_session, path),
        }
        for name, work in works.items():
            yield name, f"{seconds(work) / evaluating:.2%} of evaluating its {len(session.tokens)} tokens"


def embedding(model: framework.Model, _: argparse.Namespace) -> Iterator[Row]:
    texts = [TEXT[start : start + 50] for start in range(0, 3200, 50)]
    gain = ratio(lambda: list(map(model.embed, texts)), partial(model.embed, texts), 3)
    yield f"{len(texts)} texts together", f"{gain:.2f}x the speed of one at a time"


def perplexity(model: framework.Model, arguments: argparse.Namespace) -> Iterator[Row]:
    text = TEXT[:20_000].strip()
    start = time.perf_counter()
    with framework.load(arguments.model, threads=model.threads) as loaded:
        ours = loaded.perplexity(text, context_length=512)
    elapsed = time.perf_counter() - start
    yield "perplexity", f"{ours:.4f}"
    if not arguments.llama_perplexity:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "text")
        path.write_text(text, "utf-8")
        command = [arguments.llama_perplexity, "-m", arguments.model, "-f", path, "-c", "512"]
        start = time.perf_counter()
        peer = subprocess.run(
            [*command, "-t", str(model.threads), "--no-escape"], capture_output=True, check=True
        )
    share = elapsed / (time.perf_counter() - start)
    theirs = float(re.findall(rb"PPL = ([\d.]+)", peer.stdout + peer.stderr)[-1])
    yield "beside llama.cpp", f"{ours / theirs - 1:+.2%} from its {theirs}, in {share:.2f}x its time"


PARTS = {
    each.__name__: each for each in (samplers, streaming, chat, tokenising, sessions, embedding, perplexity)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model with real weights and a context of 2048 tokens or more")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--llama-perplexity", help="the path of llama.cpp's program, to compare with")
    arguments = parser.parse_args()
    with framework.load(arguments.model, threads=arguments.threads, draft=None) as model:
        model.generate(STORY, max_tokens=8)
        for part in arguments.only:
            print(part)
            for name, result in PARTS[part](model, arguments):
                print(f"  {name:<22}{result}", flush=True)


if __name__ == "__main__":
    main()
