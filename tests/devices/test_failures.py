"""Workers that are absent, die, hang or are full."""

import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support.adapters import random_adapter
from support.corpus import relative_error
from support.generation import GREEDY, guessing_for_free
from support.models import TINY_LLAMA, random_checkpoint, random_ids
from support.rwkv import rwkv_folder  # noqa: F401
from support.workers import children, running_worker

import framework
from framework import list_devices


@contextlib.contextmanager
def frozen(worker):
    worker.send_signal(signal.SIGSTOP)
    os.waitpid(worker.pid, os.WUNTRACED)
    try:
        yield
    finally:
        worker.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def soon(action, *arguments):
    timer = threading.Timer(0.3, action, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def leave_free(worker, size):
    """Makes the worker's allocations fail beyond `size` more bytes, as a GPU's would."""
    in_use = int(re.search(r"VmSize:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) << 10
    limit = resource.RLIM_INFINITY if size is None else in_use + size
    resource.prlimit(worker.pid, resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))


def test_an_absent_worker(rpc_backend, tiny_folder):
    before = children()
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(framework.EngineError, match=f"cannot reach a worker at {address}"):
            framework.load(tiny_folder, rpc=[address])
    assert children() == before


def test_workers_need_the_backend(worker, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEWORK_BACKENDS", str(tmp_path))
    with pytest.raises(framework.EngineError, match="framework backends add rpc"):
        framework.load(tiny_folder, rpc=worker.address)


def test_a_worker_killed_in_mid_generation(worker, tiny_folder):
    with running_worker() as survivor:
        before = children()
        with framework.load(tiny_folder, rpc=[survivor.address, worker.address]) as model:
            stream = model.stream([1, 2, 3], max_tokens=900, ignore_eos=True)
            next(stream)
            worker.kill()
            worker.wait()
            with pytest.raises(framework.EngineError, match=f"lost the worker at {worker.address};"):
                list(stream)
            with pytest.raises(framework.EngineError, match="lost the worker"):
                model.logits([4])
            assert children() == before - {worker.pid}
        with framework.load(tiny_folder, rpc=[survivor.address]) as model:
            assert len(model.generate([1, 2, 3], **GREEDY).tokens) == 12


def test_a_hanging_worker(worker, tiny_folder):
    before = children()
    message = f"no answer from the worker at {worker.address} for 2 seconds"
    with framework.load(tiny_folder, rpc=worker.address, rpc_timeout=2) as model, frozen(worker):
        with pytest.raises(framework.EngineError, match=message):
            model.generate([1, 2, 3])
        with pytest.raises(framework.EngineError, match=message):
            framework.load(tiny_folder, rpc=worker.address, rpc_timeout=2)
    assert children() == before


@pytest.mark.parametrize("fixture", ["tiny_folder", "rwkv_folder"])
def test_nothing_has_to_wait_for_a_slow_worker(worker, fixture, request):
    """Were any of these to wait, it would end in the timeout's error."""
    folder, ids, before = request.getfixturevalue(fixture), random_ids(30), children()
    with framework.load(folder, rpc=worker.address, rpc_timeout=30) as model:
        engine = model.runner.engine
        untouched, stopped = engine.create(), engine.create()
        engine.step([(untouched, ids, 0)])
        engine.step([(stopped, ids, 0)])
        with frozen(worker), pytest.raises(framework.CancelledError):
            engine.step([(stopped, [5, 6], 1)], should_stop=lambda: True)
        with frozen(worker), pytest.raises(KeyboardInterrupt), soon(os.kill, os.getpid(), signal.SIGINT):
            engine.step([(stopped, [7], 1)])
        assert engine.length(stopped) == len(ids)
        assert np.array_equal(engine.step([(stopped, [9], 1)]), engine.step([(untouched, [9], 1)]))

        expected = model.generate(ids, **GREEDY).tokens
        stream = model.stream(ids, **GREEDY)
        with frozen(worker), soon(stream.cancel):
            assert stream.result().finish_reason == "cancelled"
        assert model.generate(ids, **GREEDY).tokens == expected
        with frozen(worker), pytest.raises(KeyboardInterrupt), soon(os.kill, os.getpid(), signal.SIGINT):
            model.generate(ids, **GREEDY)
        assert model.generate(ids, **GREEDY).tokens == expected
        with frozen(worker), pytest.raises(framework.EngineError, match="closed"), soon(model.close):
            model.generate(ids, **GREEDY)
    assert children() == before


def test_the_child_lives_as_long_as_its_last_model(worker, tiny_folder):
    before = children()
    first, second = (framework.load(tiny_folder, rpc=worker.address) for _ in range(2))
    assert len(children() - before) == 1
    first.close()
    assert [each.name for each in list_devices(worker.address)][-1] == "RPC0"
    if (pid := os.fork()) == 0:
        try:
            with pytest.raises(framework.EngineError, match="fork"):
                second.logits([1])
            second.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert np.isfinite(second.logits([1])).all()
    second.close()
    assert children() == before


def test_the_child_does_not_outlive_a_killed_program(worker, tiny_folder):
    script = "import framework, sys; m = framework.load(sys.argv[1], rpc=sys.argv[2]); print(flush=True); "
    script += "input(); m.logits([1])"
    arguments = [sys.executable, "-c", script, tiny_folder, worker.address]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tiny_folder
    ) as program:
        program.stdout.readline()
        [child] = children(program.pid)
        with frozen(worker):
            program.stdin.write(b"\n")
            program.stdin.flush()
            with soon(program.kill):
                program.wait()
            for _ in range(500):
                if not Path(f"/proc/{child}/exe").exists():
                    return
                time.sleep(0.02)
    pytest.fail("the child is still running")


def test_a_full_device(worker, tmp_path):
    """The worker claims its machine's memory, so each of these passes the plan and fails in allocating."""
    wide = {"hidden_size": 512, "intermediate_size": 16384, "num_hidden_layers": 1, "head_dim": 256}
    random_checkpoint(tmp_path, {**TINY_LLAMA, **wide, "max_position_embeddings": 1 << 16})
    full = rf"RPC0 \({worker.address}\) is full: it has no room for "
    leave_free(worker, 16 << 20)
    with pytest.raises(framework.EngineError, match=full + r"\d+ MiB of weights"):
        framework.load(tmp_path, rpc=worker.address)
    leave_free(worker, None)
    with framework.load(tmp_path, rpc=worker.address) as model:
        engine = model.runner.engine
        kept, other = engine.create(), engine.create()
        engine.step([(kept, [1, 2, 3], 0)])
        expected = engine.step([(engine.copy(kept), [4], 1)])
        leave_free(worker, 16 << 20)
        with pytest.raises(framework.EngineError, match=full + "a batch of 900 tokens"):
            engine.step([(other, random_ids(900), 1)])
        with pytest.raises(framework.EngineError, match=full + r"a cache of \d+ tokens"):
            engine.restore(200_000, [])
        assert np.array_equal(engine.step([(kept, [4], 1)]), expected)


def test_a_matrix_that_finds_no_room_stays_on_the_cpu(worker, tmp_path, caplog):
    """It is larger than the 64 MiB that the worker's malloc may have in reserve."""
    wide = {"hidden_size": 512, "intermediate_size": 36864, "num_hidden_layers": 1}
    random_checkpoint(tmp_path, {**TINY_LLAMA, **wide})
    with framework.load(tmp_path, rpc=worker.address, gpu_layers=1, offload_batch=8, threads=1) as model:
        leave_free(worker, 16 << 20)
        found = model.logits(random_ids(8))
        assert "failed to allocate" in caplog.text
    with framework.load(tmp_path, device="cpu", threads=1) as local:
        assert relative_error(found, local.logits(random_ids(8))) < 1e-4


def test_a_context_that_cannot_fit_is_refused_before_loading(worker, tiny_folder):
    with pytest.raises(framework.EngineError, match=r"only 0 of 3 layers fit in RPC0.*gpu_layers=0"):
        framework.load(tiny_folder, rpc=worker.address, context_length=2**31 - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "CUDA0"}, "no device 'CUDA0', only CPU.*backends add"),
        ({"tensor_devices": {"ffn": "vulkan"}}, "no device 'vulkan'"),
        ({"gpu_layers": 1}, "no GPU"),
        ({"tensor_split": [1]}, "no GPU"),
        ({"main_device": "CUDA0"}, "no GPU"),
    ],
)
def test_what_is_missing_is_never_replaced_by_the_cpu(tiny_folder, tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("FRAMEWORK_BACKENDS", str(tmp_path))
    with pytest.raises(framework.EngineError, match=message):
        framework.load(tiny_folder, **options)


def test_a_model_comes_back_with_its_adapter_and_sessions(worker, tmp_path):
    random_adapter(tmp_path / "lora", random_checkpoint(tmp_path / "base", TINY_LLAMA))
    with framework.load(tmp_path / "base", rpc=worker.address, lora=tmp_path / "lora") as model:
        session = model.session()
        expected = session.logits(random_ids(20))
        model.check()
        worker.kill()
        worker.wait()
        for call in model.check, model.check, session.logits:
            with pytest.raises(framework.EngineError, match=worker.address):
                call()
        with running_worker(int(worker.address.rpartition(":")[2])):
            model.check()
            assert np.array_equal(session.logits(), expected)


def test_a_model_comes_back_with_its_draft(worker, tiny_folder):
    options = {"seed": 1, "ignore_eos": True, "max_tokens": 12}
    with (
        framework.load(tiny_folder, rpc=worker.address, device="RPC0", draft=tiny_folder) as model,
        guessing_for_free(),
    ):
        expected = model.generate([1], **options)
        stream = model.stream([1], **options)
        next(stream)
        worker.kill()
        worker.wait()
        for call in stream.result, model.check:
            with pytest.raises(framework.EngineError, match=worker.address):
                call()
        with running_worker(int(worker.address.rpartition(":")[2])):
            model.check()
            done = model.generate([1], **options)
    assert done.tokens == expected.tokens
    assert done.timings.accepted_tokens > 0
