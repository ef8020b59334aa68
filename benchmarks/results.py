"""Runs a row's passes, and turns the best figures into ratios."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from .engines import BASELINE, OURS, Engine, EngineError, Figures
from .given import GivenFile
from .layouts import weight_bytes_per_token
from .rows import Row

RATES = ("prompt", "generation")
"""Figures in tokens per second. For seconds and bytes, less is better."""
MEMORY_ALLOWANCE = 1.15
MOST_PASSES, ENOUGH_SECONDS = 3, 15


@attrs.define
class Result:
    row: Row
    file_size: int
    passes: int = 0
    figures: dict[str, Figures] = attrs.field(factory=dict)
    errors: dict[str, str] = attrs.field(factory=dict)

    def value(self, engine: str, figure: str) -> float | None:
        return self.figures.get(engine, {}).get(figure)

    def record(self, engine: str, figures: Figures) -> None:
        best = self.figures.setdefault(engine, {})
        for figure, value in figures.items():
            best[figure] = (max if figure in (*RATES, "ceiling") else min)(value, best.get(figure, value))

    def ratio(self, figure: str, peer: str = BASELINE) -> float | None:
        """How many times as fast as the peer we are."""
        ours, theirs = self.value(OURS, figure), self.value(peer, figure)
        if ours is None or theirs is None:
            return None
        return ours / theirs if figure in RATES else theirs / ours

    def bytes_per_second(self, engine: str) -> float | None:
        """The weights and cache that generation reads."""
        rate = self.value(engine, "generation")
        if rate is None:
            return None
        shape, work = self.row.shape, self.row.work
        if isinstance(shape, GivenFile):
            return rate * shape.weight_bytes_per_token
        weights = weight_bytes_per_token(shape, self.row.quantization) / work["sequences"]
        return rate * (weights + shape.cache_bytes_per_token * (work["depth"] + work["generate"] / 2))

    def share_of_ceiling(self, engine: str) -> float | None:
        reads, ceiling = self.bytes_per_second(engine), self.value(OURS, "ceiling")
        return reads / ceiling if reads and ceiling else None

    def memory_limit(self) -> float | None:
        interpreter, cache = self.value(OURS, "interpreter"), self.value(OURS, "cache")
        if interpreter is None or cache is None:
            return None
        return MEMORY_ALLOWANCE * self.file_size + cache + interpreter


def run_row(row: Row, path: Path, engines: Sequence[Engine], threads: int, passes: int | None) -> Result:
    """Engines take turns, so that a slow spell of the machine falls on all of them."""
    result = Result(row, path.stat().st_size)
    seen: list[tuple[Engine, Figures]] = []
    deadline = time.monotonic() + ENOUGH_SECONDS
    while result.passes < (passes or MOST_PASSES) and (passes or time.monotonic() < deadline):
        result.passes += 1
        for engine in engines:
            read_into_page_cache(path)
            try:
                with busy_process() if row.busy else contextlib.nullcontext():
                    figures = engine.measure(path, row, threads)
            except EngineError as error:
                result.errors[engine.name] = str(error)
                continue
            result.record(engine.name, figures)
            seen.append((engine, figures))
        # Only a setting that holds one of its program's best figures is worth another pass.
        engines = [
            engine
            for engine in engines
            if any(
                figures[figure] == result.value(engine.name, figure)
                for owner, figures in seen
                for figure in row.targets.keys() & figures
                if owner is engine
            )
        ]
    return result


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def read_into_page_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
