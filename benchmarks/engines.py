"""The programs that are compared, each at each of its settings."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import attrs

from . import worker
from .rows import Row
from .worker import Job, Turn

OURS = "framework"
BASELINE = "llama.cpp"
PEER_REQUIREMENT = "llama-cpp-python==0.3.38"
_AVX2 = "-DGGML_NATIVE=OFF " + " ".join(
    f"-DGGML_{name}=ON" for name in ("AVX", "AVX2", "FMA", "F16C", "BMI2")
)
PEER_BUILDS = {"avx2": _AVX2, "avxvnni": f"{_AVX2} -DGGML_AVX_VNNI=ON"}
"""CMake's options for the instructions of each of our narrower kernels."""

Figures = dict[str, float]


class EngineError(Exception):
    pass


class Player(Protocol):
    """One program at one setting, on one row."""

    @property
    def name(self) -> str: ...

    @property
    def setting(self) -> str: ...

    def play(self, turn: Turn) -> Figures:
        """The turn's seconds, and what it knows of its memory."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def players(self, path: Path, row: Row, threads: int, stack: contextlib.ExitStack) -> list[Player]: ...


def failure(status: int, stderr: str) -> EngineError:
    return EngineError(f"exit status {status}: {' / '.join(stderr.strip().splitlines()[-3:])}")


def output_of(*command: str | Path, environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", check=False, env=environment
    )
    if done.returncode:
        raise failure(done.returncode, done.stderr)
    return done.stdout


class WorkerProcess:
    """Starts at its first turn, and stays loaded unless loading is what is timed."""

    def __init__(self, python: Path, job: Job) -> None:
        self.job = job
        self._python = python
        self._stack = contextlib.ExitStack()
        self._process: subprocess.Popen[str] | None = None

    def play(self, turn: Turn) -> Figures:
        if self._process is None:
            self._log = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            command = (str(self._python), worker.__file__, json.dumps(self.job | {"launched": time.time()}))
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, text=True)
            self._stack.enter_context(self._process)
            self._stack.callback(self._process.kill)
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), json.dumps(turn).encode() + b"\n")
        if not (line := process.stdout.readline()):
            self._log.seek(0)
            raise failure(process.wait(), self._log.read())
        if turn["figure"] in ("load", "start"):
            self.close()
        return dict(json.loads(line))

    def close(self) -> None:
        self._stack.close()
        self._process = None


@attrs.frozen
class WorkerPlayer:
    name: str
    process: WorkerProcess
    flash_attention: bool

    @property
    def setting(self) -> str:
        chosen = {"flash attention": self.flash_attention, "repacked": self.process.job["repack"]}
        return "" if self.name == OURS else ", ".join(key for key in chosen if chosen[key]) or "plain"

    def play(self, turn: Turn) -> Figures:
        return self.process.play({**turn, "flash_attention": self.flash_attention})


@attrs.frozen
class PythonEngine:
    name: str
    python: Path
    kernels: str | None = None

    def players(self, path: Path, row: Row, threads: int, stack: contextlib.ExitStack) -> list[Player]:
        is_peer = self.name != OURS
        # Only K-quants have a kernel that can beat the repacked one.
        may_not_repack = is_peer and (not row.quantization or "_K" in row.quantization)
        players: list[Player] = []
        for repack in (True, False) if may_not_repack else (True,):
            job = Job(
                engine=self.name,
                path=str(path),
                threads=threads,
                kernels=self.kernels,
                repack=repack,
                context_length=row.work.context_length,
                sequences=row.work.sequences,
                launched=0,
            )
            process = stack.enter_context(contextlib.closing(WorkerProcess(self.python, job)))
            players += (WorkerPlayer(self.name, process, flash) for flash in (True, False)[: 1 + is_peer])
        return players


@attrs.frozen
class BenchPlayer:
    name: str
    setting: str
    command: tuple[str, ...]

    def play(self, turn: Turn) -> Figures:
        prompt, steps = (turn["tokens"], 0) if turn["figure"] == "prompt" else (0, turn["tokens"])
        repeats = "1" if prompt else "5"
        tests = json.loads(output_of(*self.command, "-p", str(prompt), "-n", str(steps), "-r", repeats))
        samples = sorted(sample for test in tests for sample in test["samples_ns"])
        return {"seconds": samples[len(samples) // 2] / 1e9}


@attrs.frozen
class LlamaBench:
    """It loads the model for every turn, so it takes one for each figure, on short rows of one sequence."""

    name: str
    command: tuple[str, ...]

    def players(self, path: Path, row: Row, threads: int, stack: contextlib.ExitStack) -> list[Player]:
        if row.work.is_long or row.work.sequences > 1 or "generation" not in row.targets:
            return []
        command = (*self.command, "-m", str(path), "-t", str(threads), "-o", "json")
        return [BenchPlayer(self.name, " ".join(self.command[1:]), command)]


def install_peer(environment: Path, kernels: str | None = None) -> Path:
    """The interpreter of an environment with llama-cpp-python, compiled for this CPU or for `kernels`."""
    variables = dict(os.environ)
    if kernels in PEER_BUILDS:
        environment = environment.with_name(f"{environment.name}-{kernels}")
        variables["CMAKE_ARGS"] = PEER_BUILDS[kernels]
    python, marker = environment / "bin" / "python", environment / PEER_REQUIREMENT
    if not marker.exists():
        print(f"Installing {PEER_REQUIREMENT} into {environment}; this takes minutes, once.", file=sys.stderr)
        output_of(sys.executable, "-m", "venv", environment)
        # pip's cache would hand back a wheel that was built with other options.
        options = ("--no-cache-dir", "--no-binary", "llama-cpp-python")
        output_of(python, "-m", "pip", "install", *options, PEER_REQUIREMENT, environment=variables)
        marker.touch()
    return python
