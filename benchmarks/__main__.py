"""The command line."""

import json
import os
import shlex
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import click

from . import report
from .chart import chart
from .engines import BASELINE, OURS, PEER_BUILDS, Engine, EngineError, LlamaBench, PythonEngine, install_peer
from .given import GivenFile
from .random_model import model_file
from .results import Result
from .rows import MOST_ROUNDS, ROWS, Row, row_for
from .turns import run_row

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "framework" / "benchmarks"
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
COUNT = click.IntRange(min=1)


def select_rows(patterns: tuple[str, ...]) -> list[Row]:
    chosen: dict[str, Row] = {}
    for pattern in patterns or ("*",):
        matches = {row.name: row for row in ROWS if fnmatchcase(row.name, pattern.lower())}
        if not matches and Path(pattern).is_file():
            matches = {pattern: row_for(Path(pattern))}
        if not matches:
            raise click.UsageError(f"{pattern} is neither a row nor a file. --help lists the rows.")
        chosen |= matches
    return list(chosen.values())


def parse_llama_bench(option: str) -> LlamaBench:
    name, _, rest = option.partition("=")
    command = shlex.split(rest)
    if name in ("", OURS, BASELINE) or not command or not shutil.which(command[0]):
        raise click.UsageError(
            f"--llama-bench takes a new name, '=' and the path of a program, not {option}."
        )
    return LlamaBench(name, tuple(command))


def select_engines(
    only: tuple[str, ...], peer_python: Path | None, benches: tuple[str, ...], kernels: str | None
) -> list[Engine]:
    further = [parse_llama_bench(option) for option in benches]
    names = [OURS, BASELINE, *(engine.name for engine in further)]
    if unknown := set(only).difference(names):
        raise click.UsageError(f"No engine is called {unknown.pop()}. Choose from {', '.join(names)}.")
    engines: list[Engine] = [PythonEngine(OURS, Path(sys.executable), kernels)]
    if BASELINE in (only or names):
        try:
            python = peer_python or install_peer(CACHE / "peer", kernels)
        except EngineError as error:
            raise click.ClickException(f"Cannot install llama-cpp-python: {error}") from error
        engines.append(PythonEngine(BASELINE, python))
    return [engine for engine in (*engines, *further) if engine.name in (only or names)]


def show_progress(result: Result) -> None:
    cells = [
        f"{engine} {' / '.join(report.number(result.value(engine, figure)) for figure in result.row.targets)}"
        for engine in result.series
    ]
    cells += (f"{engine} failed ({error})" for engine, error in result.errors.items())
    click.echo(", ".join(cells), err=True)


@click.command(epilog=f"Rows: {' '.join(row.name for row in ROWS)}", context_settings={"show_default": True})
@click.argument("rows", nargs=-1)
@click.option("--threads", type=COUNT, default=CORES)
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    default=5.0,
    help=f"The time for each figure of a row. It gets from 2 to {MOST_ROUNDS} rounds of turns.",
)
@click.option(
    "--kernels",
    type=click.Choice(list(PEER_BUILDS)),
    help="Narrower kernels than this CPU's best. The llama.cpp that is set up gets the same instructions.",
)
@click.option("--only", multiple=True, metavar="ENGINE", help=f"{OURS}, {BASELINE} or a further peer's name.")
@click.option(
    "--models",
    type=click.Path(file_okay=False, path_type=Path),
    default=CACHE / "models",
    help="Where model files are written and kept (50 GB for all rows).",
)
@click.option(
    "--peer-python",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="An interpreter that has llama-cpp-python. Without it, one is set up.",
)
@click.option("--llama-bench", multiple=True, metavar="'NAME=PATH [ARGS]'", help="A further peer.")
@click.option("--json", "json_path", type=FILE, help="Write every figure to this file.")
@click.option("--chart", "chart_path", type=FILE, help="Write an SVG chart of the ratios to this file.")
def main(
    rows: tuple[str, ...],
    threads: int,
    seconds: float,
    kernels: str | None,
    only: tuple[str, ...],
    models: Path,
    peer_python: Path | None,
    llama_bench: tuple[str, ...],
    json_path: Path | None,
    chart_path: Path | None,
) -> None:
    """Time the installed framework beside llama.cpp, on random-weight models of real shapes.

    ROWS are names, or patterns such as 'q4_0*', or GGUF files of your own; by default all named rows run.
    Tables go to stdout, as Markdown.
    """
    chosen, engines = select_rows(rows), select_engines(only, peer_python, llama_bench, kernels)
    for path in filter(None, (json_path, chart_path)):
        path.parent.mkdir(parents=True, exist_ok=True)
    machine = report.describe_machine(threads) + (f", {kernels} kernels" if kernels else "")

    results = []
    for row in chosen:
        click.echo(f"{row.name}: ", nl=False, err=True)
        shape = row.shape
        path = shape.path if isinstance(shape, GivenFile) else model_file(models, shape, row.quantization)
        results.append(run_row(row, path, engines, threads, seconds))
        show_progress(results[-1])
        if json_path:  # After every row, so that an interrupted run keeps what it has measured.
            document = {"machine": machine, "rows": [report.as_json(result) for result in results]}
            json_path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")

    names = list(dict.fromkeys(engine.name for engine in engines))
    click.echo("\n\n".join([machine, *report.tables(results, names)]))
    if chart_path:
        chart_path.write_text(chart(results, machine), encoding="utf-8")
    # A further peer may lack an architecture; the two main engines have to run every row.
    sys.exit(any(OURS in result.errors or BASELINE in result.errors for result in results))


if __name__ == "__main__":
    main()
