import json
import random
import statistics
from typing import Any

import click

from framework.cli import options
from framework.cli.terminal import note, progress_bar, write


@click.command("bench", cls=options.Sectioned)
@click.argument("model")
@click.option("-p", "--prompt-tokens", type=click.IntRange(1), default=512, show_default=True)
@click.option(
    "-n", "--generate", type=click.IntRange(1), default=64, show_default=True, help="Tokens to generate."
)
@click.option("-r", "--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@options.load_options
def command(model: str, prompt_tokens: int, generate: int, repeats: int, as_json: bool, **given: Any) -> None:
    """Measure tokens per second, for a prompt and for generation."""
    speeds: dict[str, list[float]] = {"prompt": [], "generation": []}
    # With no room to keep them, and another first token each time, no prompt is served from the cache.
    with (
        options.load_model(model, {**given, "prefix_cache_bytes": 0}) as loaded,
        progress_bar("Measuring") as report,
    ):
        counts = {
            "prompt": min(prompt_tokens, loaded.context_length),
            "generation": min(generate, loaded.context_length - 1),
        }
        note(f"{loaded.info.name}: {loaded.threads} threads, {loaded.kernels} kernels, median of {repeats}")
        ids = range(loaded.info.n_vocab)
        for repeat in range(repeats):
            prompt = [2 * repeat % len(ids), *random.Random(repeat).choices(ids, k=counts["prompt"] - 1)]
            speeds["prompt"].append(loaded.generate(prompt, max_tokens=1).timings.prompt_tokens_per_second)
            first = [(2 * repeat + 1) % len(ids)]
            done = loaded.generate(first, max_tokens=counts["generation"] + 1, temperature=0, ignore_eos=True)
            speeds["generation"].append(done.timings.tokens_per_second)
            report((repeat + 1) / repeats)
    figures = {
        name: {"tokens": counts[name], "tokens_per_second": statistics.median(found)}
        for name, found in speeds.items()
    }
    if as_json:
        write(json.dumps(figures, indent=2) + "\n")
        return
    for name, figure in figures.items():
        write(f"{name:<12}{figure['tokens']:>6} tokens {figure['tokens_per_second']:>10.1f} tokens/s\n")
