"""Starts the programs that are compared, one fresh process for each pass."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Protocol

import attrs

from . import worker
from .rows import Row
from .worker import Job

OURS = "framework"
BASELINE = "llama.cpp"
PEER_REQUIREMENT = "llama-cpp-python==0.3.38"

Figures = dict[str, float]


class EngineError(Exception):
    pass


class Engine(Protocol):
    """One program at one setting. Those that share a name are reported as one, by the best of each figure."""

    @property
    def name(self) -> str: ...

    def measure(self, path: Path, row: Row, threads: int) -> Figures: ...


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        last_lines = " / ".join(done.stderr.strip().splitlines()[-3:])
        raise EngineError(f"exit status {done.returncode}: {last_lines}")
    return done.stdout


@attrs.frozen
class PythonEngine:
    name: str
    python: Path
    flash_attention: bool = True
    repack: bool = True

    def measure(self, path: Path, row: Row, threads: int) -> Figures:
        if not self.repack and row.quantization and "_K" not in row.quantization:
            return {}  # Only K-quants have a kernel that can beat the repacked one.
        job = Job(
            engine=self.name,
            path=str(path),
            threads=threads,
            flash_attention=self.flash_attention,
            repack=self.repack,
            work=row.work,
            launched=time.time(),
        )
        return dict(json.loads(output_of(self.python, worker.__file__, json.dumps(job))))


@attrs.frozen
class LlamaBench:
    name: str
    command: tuple[str, ...]

    def measure(self, path: Path, row: Row, threads: int) -> Figures:
        work = row.work
        if work["kind"] != "speed":
            return {}
        command = (*self.command, "-m", str(path), "-t", str(threads), "-o", "json")
        depth, steps = str(work["depth"]), str(work["generate"])
        if "--n-depth" in output_of(self.command[0], "--help"):
            generation = ("-n", steps, "-d", depth)
        else:
            generation = ("-n", "0", "-gp", f"{depth},{steps}")  # ik_llama.cpp's spelling
        repeats = 1 if work["depth"] == work["prompt"] else worker.GENERATION_REPEATS
        prompt_seconds = self._seconds(*command, "-p", str(work["prompt"]), "-n", "0", "-r", "1")
        generation_seconds = self._seconds(*command, "-p", "0", *generation, "-r", str(repeats))
        return {
            "prompt": work["prompt"] / prompt_seconds,
            "generation": work["generate"] / generation_seconds,
        }

    @staticmethod
    def _seconds(*command: str) -> float:
        tests = json.loads(output_of(*command))
        return float(min(sample for test in tests for sample in test["samples_ns"])) / 1e9


def install_peer(environment: Path) -> Path:
    """The interpreter of an environment that holds llama-cpp-python, which pip compiles for this CPU."""
    python, marker = environment / "bin" / "python", environment / PEER_REQUIREMENT
    if not marker.exists():
        print(f"Installing {PEER_REQUIREMENT} into {environment}; this takes minutes, once.", file=sys.stderr)
        output_of(sys.executable, "-m", "venv", environment)
        output_of(python, "-m", "pip", "install", "--no-binary", "llama-cpp-python", PEER_REQUIREMENT)
        marker.touch()
    return python
