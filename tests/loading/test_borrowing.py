"""A model that does not fit in memory."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import memory_sweep
from support.corpus import relative_error
from support.models import SMOLLM2, TINY_LLAMA, random_checkpoint, random_ids

import framework
from framework.runtime import borrowing
from framework.testing import small_config

IDS = random_ids(20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    random_checkpoint(folder, {**TINY_LLAMA, "hidden_size": 512, "intermediate_size": 1024})
    return folder


@pytest.fixture
def path(folder, tmp_path):
    return framework.convert(folder, tmp_path / "model.gguf", "q8_0")


@pytest.fixture
def cramped(monkeypatch):
    """Loads with room for this share of the weights."""

    def load(path, share, **options):
        with monkeypatch.context() as patch:
            patch.setattr(
                borrowing, "available_bytes", lambda: int(share * framework.sniff(path).weight_bytes)
            )
            patch.setattr(borrowing, "free_swap", lambda: 0)
            return framework.load(path, **options)

    return load


def mapped_bytes(path):
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line]
    return sum(int(end, 16) - int(start, 16) for start, end in (line.split()[0].split("-") for line in lines))


@pytest.mark.parametrize("kernels", [None, "ggml"])
@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_only_what_has_no_room_is_borrowed(folder, path, cramped, kernels, is_checkpoint):
    source = folder if is_checkpoint else path
    size = framework.sniff(source).weight_bytes
    with cramped(source, 2, kernels=kernels) as model:
        expected = model.logits(IDS)
        assert mapped_bytes(source) == 0
    with cramped(source, 0.8, kernels=kernels) as model:
        assert 0.4 * size < mapped_bytes(source) < 0.7 * size
        assert relative_error(model.logits(IDS), expected) < (0.002 if is_checkpoint else 0.05)
    assert mapped_bytes(source) == 0
    with cramped(source, 0.8, mmap=False):
        assert mapped_bytes(source) == 0


def test_experts_run_from_the_file(tmp_path, cramped):
    random_checkpoint(tmp_path, small_config("mixtral") | {"num_local_experts": 4, "intermediate_size": 1024})
    path = framework.convert(tmp_path, tmp_path / "model.gguf")
    with framework.load(path) as whole, cramped(path, 0.5) as model:
        assert mapped_bytes(path) > 0.6 * whole.info.weight_bytes
        assert relative_error(model.logits(IDS), whole.logits(IDS)) < 0.002


def test_what_cannot_be_borrowed_is_refused(folder, cramped):
    with pytest.raises(framework.OutOfMemoryError, match="must be in memory"):
        cramped(folder, 0.1, quantize="f16")


def test_a_replaced_file_does_no_harm_and_an_overwritten_one_raises(path, cramped, tmp_path):
    with cramped(path, 0.3) as model:
        shutil.copy(path, tmp_path / "twin")
        (tmp_path / "twin").replace(path)
        with cramped(path, 0.3) as newer:
            expected = newer.logits(IDS)
            with path.open("r+b") as file:
                file.write(b"GGUF")
            with pytest.raises(framework.NotFoundError, match="has changed"):
                newer.logits(IDS[1:])
        assert np.array_equal(model.logits(IDS), expected)


CUT_DURING_A_PASS = """
import faulthandler, mmap, os, sys, framework
from framework.runtime import borrowing

path, kernels = sys.argv[1:]
borrowing.available_bytes = lambda: 1 << 20
model = framework.load(path, kernels=kernels or None, threads=2)
faulthandler.enable()
checks = borrowing.Borrower._require_unchanged

def check_then_cut(self):
    checks(self)
    os.truncate(path, 0)

borrowing.Borrower._require_unchanged = check_then_cut
with open(path, "rb") as file:
    theirs = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
for _ in range(2):
    try:
        model.logits(range(20))
    except framework.NotFoundError:
        print("refused", flush=True)
theirs[-1]
"""


@pytest.mark.parametrize("kernels", ["", "ggml"])
def test_a_cut_during_a_pass_raises_and_other_faults_stay_fatal(path, kernels):
    command = [sys.executable, "-c", CUT_DURING_A_PASS, path, kernels]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=path.parent)
    assert (done.stdout.split(), done.returncode) == (["refused"] * 2, -signal.SIGBUS)
    assert done.stderr.count("Fatal Python error") == 1


@pytest.mark.limits_memory
def test_a_real_model_under_a_real_limit(tmp_path):
    path = framework.convert(SMOLLM2, tmp_path / "model.gguf", "f16")
    job = (
        f"model = framework.load({str(path)!r}, threads=1)\n"
        "assert model.generate('1 2 3 4', max_tokens=2, temperature=0).text == ' 5'"
    )
    spare = path.stat().st_size * 0.7 / 2**20
    command = [sys.executable, memory_sweep.__file__, "RLIMIT_DATA", "framework.load", job, str(spare)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, "read from the disk" in done.stderr) == ("done\n", True)
