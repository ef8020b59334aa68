"""Times starting, sampling and converting through Python, the command line and HTTP.

Each program chooses its own threads and context.

python -m benchmarks.interfaces MODEL.gguf --llama-server PATH --convert CHECKPOINT
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from . import report
from .engines import EngineError, failure, output_of
from .server import Timed, over_http, started
from .turns import read_into_page_cache
from .worker import TEXT_PROMPT

Options = Mapping[str, float]

PROGRAM = sys.executable, "-m", "framework"
SAMPLERS: dict[str, Options] = {
    "top_k and top_p": {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0},
    "top_p alone": {"temperature": 0.8, "top_k": 0, "top_p": 0.95, "min_p": 0},
}
STREAM = """
import json, sys, framework
for chunk in framework.load(sys.argv[1], draft=None).stream(sys.argv[2], **json.loads(sys.argv[3])):
    print(chunk.text, end="", flush=True)
"""
CONVERT = "import sys, framework; framework.convert(sys.argv[1], sys.argv[2], type='q8_0')"


def printing(command: Sequence[str], count: int) -> Timed:
    """Until the first and the last text that the command prints."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        began, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=log) as process:
            assert process.stdout
            times = [time.perf_counter() for _ in iter(partial(process.stdout.read, 1), b"")]
        if process.returncode:
            log.seek(0)
            raise failure(process.returncode, log.read())
    if len(times) < count:
        raise EngineError(f"{count} tokens gave {len(times)} bytes of text, which is too little to time")
    return Timed(began, times[0], times[-1], count)


def in_python(path: str, count: int, sampling: Options) -> Timed:
    options = json.dumps({"max_tokens": count, "ignore_eos": True, "seed": 1, **sampling})
    return printing((sys.executable, "-c", STREAM, path, TEXT_PROMPT, options), count)


def on_the_command_line(path: str, count: int, sampling: Options) -> Timed:
    flags = "-n", str(count), "--ignore-eos", "-s", "1", "--draft", "none"
    samplers = (f"--{name}={value}" for name, value in sampling.items())
    return printing((*PROGRAM, "run", path, "-p", TEXT_PROMPT, *flags, *samplers), count)


def from_a_server(command: Sequence[str], path: str, count: int, sampling: Options) -> Timed:
    began = time.perf_counter()
    with started(*command, "-m", path) as port:
        reply = over_http(port, TEXT_PROMPT, count, {"ignore_eos": True, "seed": 1, **sampling})
    return Timed(began, reply.first_text, reply.ended, count)


def generating(ways: Mapping[str, Callable[[Options], Timed]], rounds: int) -> str:
    runs: dict[str, dict[str, list[Timed]]] = {way: {name: [] for name in SAMPLERS} for way in ways}
    for _ in range(rounds):
        for way, run in ways.items():
            for name, sampling in SAMPLERS.items():
                runs[way][name].append(run(sampling))
    lines = []
    for way, own in runs.items():
        waits = [each.first_text - each.started for times in own.values() for each in times]
        line = {"Through": way, "Launch to first token, s": summary(waits)}
        for name, times in own.items():
            speeds = [(each.tokens - 1) / (each.ended - each.first_text) for each in times]
            line[f"Tokens/s, {name}"] = summary(speeds)
        lines.append(line)
    return report.table("Generating", lines)


def converting(source: str, rounds: int) -> str:
    commands = {
        "Python": (sys.executable, "-c", CONVERT),
        "Command line": (*PROGRAM, "convert", "--type", "q8_0"),
    }
    seconds: dict[str, list[float]] = {way: [] for way in commands}
    for _ in range(rounds + 1):  # the first round brings the source into memory
        for way, command in commands.items():
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                output_of(*command, source, Path(folder, "model.gguf"))
                seconds[way].append(time.perf_counter() - began)
    lines = [{"Through": way, "Seconds": summary(own[1:])} for way, own in seconds.items()]
    return report.table("Converting to Q8_0", lines)


def summary(values: list[float]) -> str:
    """The median, and the range."""
    middle, least, most = map(report.number, (statistics.median(values), min(values), max(values)))
    return f"{middle} ({least} to {most})"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--llama-server", type=click.Path(exists=True, dir_okay=False), help="A program to compare with."
)
@click.option("--convert", "source", metavar="MODEL", help="A checkpoint or a file to convert.")
@click.option("--tokens", type=click.IntRange(8), default=48, help="For each run.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Of runs, each in a new process.")
def main(path: str, llama_server: str | None, source: str | None, tokens: int, rounds: int) -> None:
    ways = {
        "Python": partial(in_python, path, tokens),
        "Command line": partial(on_the_command_line, path, tokens),
        "HTTP": partial(from_a_server, (*PROGRAM, "serve", "--draft", "none"), path, tokens),
    }
    if llama_server:
        ways["llama-server"] = partial(from_a_server, (llama_server,), path, tokens)
    try:
        if source:
            click.echo(converting(source, rounds) + "\n")
        read_into_page_cache(Path(path))
        click.echo(generating(ways, rounds))
    except EngineError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
