import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.cli import run_cli

import framework
from framework.runtime.devices import backends, building
from framework.runtime.devices import worker as serving


def using(folder):
    return {**os.environ, "FRAMEWORK_BACKENDS": str(folder)}


def test_listing_and_removing_a_backend(backends_folder, tmp_path):
    env = using(shutil.copytree(backends_folder, tmp_path / "copy"))
    assert [each.name for each in tmp_path.glob("copy/*/*")] == ["libggml-rpc.so"]
    listed = run_cli("backends", "list", env=env).stdout
    assert listed.startswith("rpc ") and "unavailable" not in listed
    assert run_cli("backends", "remove", "rpc", env=env).returncode == 0
    assert "there are none" in run_cli("backends", env=env).stderr
    assert "cannot remove" in run_cli("backends", "remove", "rpc", env=env).stderr
    assert "backends add rpc" in run_cli("worker", "--port", 0, env=env).stderr
    assert "expected one of" in run_cli("backends", "add", "../cuda", env=env).stderr


def test_a_failed_build_keeps_the_backend_that_was_there(backends_folder, tmp_path):
    env = using(shutil.copytree(backends_folder, tmp_path / "copy"))
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    done = run_cli("backends", "add", "rpc", env=env)
    assert done.returncode == 1 and "pip must be able to reach its index" in done.stderr
    assert [each.name for each in tmp_path.glob("copy/*/*")] == ["libggml-rpc.so"]


@pytest.mark.parametrize(
    ("name", "settings", "missing"),
    [
        ("vulkan", ["Vulkan_GLSLC_EXECUTABLE=/nowhere"], ["glslc", "1.3.272 or newer"]),
        ("cuda", ["CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"], ["nvcc"]),
    ],
)
def test_a_missing_toolchain_is_named_before_anything_is_fetched(
    name, settings, missing, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAMEWORK_BACKENDS", str(tmp_path))
    monkeypatch.setattr(building, "_fetch_source", None)
    (tmp_path / "vulkan").mkdir()
    for header in "vulkan_core.h", "vulkan.hpp":
        (tmp_path / "vulkan" / header).write_text("#define VK_HEADER_VERSION 239\n")
    with pytest.raises(building.BuildError) as refusal:
        building.add(name, [*settings, f"Vulkan_INCLUDE_DIR={tmp_path}"])
    assert all(each in str(refusal.value) for each in missing)


def test_a_missing_compiler_is_named(tmp_path):
    env = {"FRAMEWORK_BACKENDS": str(tmp_path), "PATH": str(tmp_path)}
    assert "a C++ compiler" in run_cli("backends", "add", "rpc", env=env).stderr


@pytest.mark.parametrize(
    ("cause", "blames_memory"),
    [
        ("a.cpp:7:3: error: 'LayerSettingEXT' is not a member of 'vk'", False),
        ("c++: fatal error: Killed signal terminated program cc1plus", True),
    ],
)
def test_a_failed_build_shows_its_first_error(cause, blames_memory, tmp_path):
    progress = "[ 50%] Building CXX object\n" * 100
    script = "import sys; print(sys.argv[1]); sys.exit(2)"
    output = f"{progress}{cause}\n{progress}gmake: *** [all] Error 2"
    with pytest.raises(building.BuildError) as failure:
        building._run("compiling", [sys.executable, "-c", script, output], tmp_path)
    assert cause in str(failure.value)
    assert ("memory" in str(failure.value)) == blames_memory


def test_a_broken_backend_is_reported_and_the_cpu_still_works(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEWORK_BACKENDS", str(tmp_path))
    backends.folder().mkdir()
    backends.path_of("cuda").write_text("not a library")
    assert "unavailable" in run_cli("backends").stdout
    done = run_cli("run", tiny_folder, "-p", "a", "-n", 1)
    assert done.returncode == 0 and "the cuda backend does not load" in done.stderr
    assert run_cli("run", tiny_folder, "-p", "a", "-n", 1, "-ngl", 1, "--device", "cuda").returncode == 1


def test_no_backend_is_loaded_unasked_or_from_the_current_directory(rpc_backend, tiny_folder, tmp_path):
    script = """
import pathlib, sys, framework
framework.load(sys.argv[1]).logits([1])
framework.list_devices()
assert "libggml-rpc" not in pathlib.Path("/proc/self/maps").read_text()
assert "framework.runtime.devices.placement" not in sys.modules
"""
    shutil.copy(backends.path_of("rpc"), tmp_path)
    subprocess.run([sys.executable, "-c", script, tiny_folder], check=True, cwd=tmp_path)


def test_a_relative_data_folder_is_ignored(monkeypatch, tmp_path):
    monkeypatch.delenv("FRAMEWORK_BACKENDS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "here")
    assert backends.folder().parent == tmp_path / ".local/share/framework/backends"


def test_listing_devices(workers):
    lines = [line.split() for line in run_cli("devices", "--rpc", ",".join(workers)).stdout.splitlines()]
    assert [line[:2] for line in lines] == [["CPU", "cpu"], ["RPC0", "worker"], ["RPC1", "worker"]]
    assert [line[-1] for line in lines[1:]] == workers
    assert all(float(line[2]) > 0 for line in lines)


def test_running_on_workers(workers, tiny_folder):
    common = ["run", tiny_folder, "-p", "Hello", "-n", 12, "--temp", 0, "--cache-type", "f32", "-t", 1]
    flags = ["--rpc", workers[0], "--rpc", workers[1], "-ngl", "all", "-ts", "1,2", "-ot", "ffn_down=CPU"]
    flags += ["-ot", r"blk\.\d{1,2}\.ffn_up=CPU,attn_q=RPC0"]
    flags += ["-cmoe", "-ncmoe", 1, "--offload-batch", 2]
    done = run_cli(*common, *flags, "-dev", "RPC1,RPC0", "--main-device", "rpc1")
    assert (done.returncode, done.stdout) == (0, run_cli(*common, "--device", "cpu").stdout)


@pytest.mark.parametrize(("host", "warns"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_a_worker_beyond_loopback_warns(host, warns, monkeypatch, caplog, tmp_path):
    """Nothing listens here: the sockets and ggml's server are replaced."""
    monkeypatch.setenv("FRAMEWORK_BACKENDS", str(tmp_path))
    monkeypatch.setattr(serving, "_claim", lambda *address: address)
    monkeypatch.setattr(serving, "_listens", lambda *_: False)
    monkeypatch.setattr(serving.native, "serve_devices", lambda *_: None)
    with pytest.raises(framework.EngineError, match="cannot go on serving"):
        serving.serve(host, 1, (), 1, print)
    assert ("no authentication" in caplog.text) == warns


def test_a_worker_is_on_loopback_keeps_its_port_and_ends_at_ctrl_c(worker):
    host, port = worker.address.split(":")
    assert host == "127.0.0.1"
    assert "cannot listen" in run_cli("worker", "--port", port).stderr
    worker.send_signal(signal.SIGINT)
    assert worker.wait() == 130
