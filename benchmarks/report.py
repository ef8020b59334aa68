"""Results as Markdown tables and as JSON."""

import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from .engines import BASELINE, OURS
from .results import MEMORY_ALLOWANCE, Result, median
from .worker import Figure

TITLES: dict[Figure, str] = {
    "prompt": "Prompt, tokens per second",
    "generation": "Generation, tokens per second",
    "load": "From loading to the first token after a 128-token prompt, seconds",
    "start": "From process start to the first token of a text prompt, seconds",
}


def describe_machine(threads: int) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {threads} threads on {os.cpu_count()} cores"


def number(value: float | None, unit: float = 1, suffix: str = "") -> str:
    if value is None:
        return ""
    value /= unit
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}{suffix}"


def table(title: str, lines: list[dict[str, str]]) -> str:
    """Leaves out the columns that are empty throughout."""
    columns = [column for column in lines[0] if any(line[column] for line in lines)]
    widths = {column: max(len(column), *(len(line[column]) for line in lines)) for column in columns}

    def render(line: dict[str, str]) -> str:
        cells = (
            format(line[column], f"{'>' if i else '<'}{widths[column]}") for i, column in enumerate(columns)
        )
        return f"| {' | '.join(cells)} |"

    rule = {column: "-" * (widths[column] - 1) + (":" if i else "-") for i, column in enumerate(columns)}
    header = {column: column for column in columns}
    return "\n".join([f"**{title}**", "", *map(render, [header, rule, *lines])])


def verdict(met: bool) -> str:
    return "yes" if met else "NO"


def speed_line(result: Result, figure: Figure, engines: Sequence[str]) -> dict[str, str]:
    line = {"Model": result.row.label, **{engine: number(result.value(engine, figure)) for engine in engines}}
    if figure == "generation":
        line["Ceiling, GB/s"] = number(median(result.ceilings), 1e9)
        line |= {f"{name} %": number(result.share_of_ceiling(name), 0.01) for name in (OURS, BASELINE)}
    for peer in engines:
        if peer != OURS:
            line[f"vs {peer}"] = number(result.ratio(figure, peer), suffix="x")
        if peer == BASELINE:
            line["Spread"] = " to ".join(map(number, result.spread(figure) or ()))
    is_met = result.is_met(figure)
    return line | {
        "Target": f"{result.row.targets[figure]:g}x",
        "Met": "" if is_met is None else verdict(is_met),
    }


def memory_line(result: Result, engines: Sequence[str]) -> dict[str, str]:
    peak, limit = result.size(OURS, "memory"), result.memory_limit()
    return {
        "Model": result.row.label,
        "File": number(result.file_size, 2**20),
        **{engine: number(result.size(engine, "memory"), 2**20) for engine in engines},
        "Limit": number(limit, 2**20),
        "Met": verdict(peak <= limit) if peak and limit else "",
    }


def tables(results: Sequence[Result], engines: Sequence[str]) -> Iterator[str]:
    for figure, title in TITLES.items():
        if lines := [speed_line(each, figure, engines) for each in results if figure in each.row.targets]:
            yield table(title, lines)
    if measured := [each for each in results if any(each.size(engine, "memory") for engine in engines)]:
        title = f"Peak memory, MiB (limit: {MEMORY_ALLOWANCE}x the file + the cache in use + the interpreter)"
        yield table(title, [memory_line(each, engines) for each in measured])


def as_json(result: Result) -> dict[str, object]:
    row = result.row
    return {
        "name": row.name,
        "label": row.label,
        "work": attrs.asdict(row.work),
        "file_size": result.file_size,
        "turns": {
            engine: {figure: attrs.asdict(series) for figure, series in own.items()}
            for engine, own in result.series.items()
        },
        "sizes": result.sizes,
        "ceilings": result.ceilings,
        "share_of_ceiling": {engine: result.share_of_ceiling(engine) for engine in result.series},
        "ratios": {
            peer: {figure: result.ratio(figure, peer) for figure in row.targets}
            for peer in result.series
            if peer != OURS
        },
        "spreads": {figure: result.spread(figure) for figure in row.targets},
        "targets": row.targets,
        "memory_limit": result.memory_limit(),
        "errors": result.errors,
    }
