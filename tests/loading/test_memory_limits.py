"""However little memory is left, a job is done or raises `OutOfMemoryError`, and works once there is more."""

import subprocess
import sys

import pytest
from support import memory_sweep
from support.models import PYTHIA

import framework

pytestmark = pytest.mark.limits_memory

WARM = "framework.load"
ENCODE = ".encode('1 a, 日本語 ' * 2000)"
JOBS = {
    "import": ("", "framework.sniff(gguf)", [1, 24, 64, 96, 128, 1 << 13]),
    "sniff": (WARM, "framework.sniff(gguf)", [0, 0.5, 1, 2, 3, 4, 64]),
    "gguf's tokenizer": (WARM, f"framework.load_tokenizer(gguf){ENCODE}", [4, 12, 16, 20, 24, 128]),
    "tokenizer.json": (WARM, f"framework.load_tokenizer(folder){ENCODE}", [8, 28, 36, 44, 52, 64, 160]),
    "load": (WARM, "framework.load(gguf, threads=2, mmap=False)", [4, 8, 12, 16, 24, 48, 96, 112, 512]),
    "convert": (WARM, "framework.convert(folder, 'out', 'q4_0', overwrite=True)", [8, 24, 48, 256]),
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    gguf = framework.convert(PYTHIA, tmp_path_factory.mktemp("limits") / "pythia.gguf", "q8_0")
    return f"gguf, folder = {str(gguf)!r}, {str(framework.sniff(PYTHIA).path)!r}\n"


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
@pytest.mark.parametrize("name", JOBS)
def test_any_limit(paths, tmp_path, name, limit):
    setup, job, sizes = JOBS[name]
    command = [sys.executable, memory_sweep.__file__, limit, paths + setup, job, *map(str, sizes)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    outcomes = done.stdout.splitlines()
    assert (set(outcomes), len(outcomes), done.stderr) == ({"refused", "done"}, len(sizes), "")
