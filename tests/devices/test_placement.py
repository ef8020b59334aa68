"""The plan, for made-up GPUs."""

import os
import re
import subprocess
import sys

import attrs
import numpy as np
import pytest

import framework
from framework import Device, system
from framework.runtime.devices.options import DeviceOptions
from framework.runtime.devices.placement import Needs, place

# With its cache a block takes 100 bytes, as the output does.
SIZES = {"token_embd.weight": 100, "output.weight": 100}
SIZES |= {f"blk.{i}.{name}": size for i in range(7) for name, size in (("up.weight", 80), ("up.bias", 10))}
NEEDS = Needs(SIZES, n_layer=7, cache=10, workspace=50)


def machine(*free, kind="gpu"):
    gpus = [Device(f"CUDA{i}", kind, "a card", size, 10_000) for i, size in enumerate(free)]
    return [*gpus, Device("CPU", "cpu", "a processor", 0, 0)]


def layers(devices, **options):
    """A letter for each block and the output."""
    homes = place(NEEDS, DeviceOptions(**options), devices)
    assert homes["token_embd.weight"] == "CPU"
    assert all(homes[f"blk.{i}.up.weight"] == homes[f"blk.{i}.up.bias"] for i in range(7))
    return "".join(homes[name][-1] for name in [*(f"blk.{i}.up.bias" for i in range(7)), "output.weight"])


@pytest.mark.parametrize(
    ("free", "options", "expected"),
    [
        ([], {}, "UUUUUUUU"),
        ([850], {}, "00000000"),
        ([849], {}, "U0000000"),
        ([10], {}, "UUUUUUUU"),
        ([3000, 1000], {}, "00000011"),
        ([250, 350], {}, "UUU00111"),
        ([850], {"device": "cpu"}, "UUUUUUUU"),
        ([850], {"gpu_layers": 3}, "UUUUU000"),
        ([850], {"gpu_layers": 99}, "00000000"),
        ([850], {"gpu_layers": -1}, "00000000"),
        ([900, 900], {"device": "cuda1"}, "11111111"),
        ([900, 900], {"device": "cuda"}, "00001111"),
        ([900, 900], {"tensor_split": [1, 3]}, "00111111"),
        ([900, 900], {"tensor_split": [0, 1]}, "11111111"),
        ([900, 900], {"tensor_split": [1, 3], "main_device": "CUDA0"}, "11111100"),
        ([550, 900], {"main_device": "CUDA0"}, "11100000"),
        (
            [900, 900],
            {"device": "CUDA0", "tensor_devices": {r"\.1\.up.w": "CUDA1", r"[12]": "cpu"}},
            "01U00000",
        ),
        ([220], {"tensor_devices": {"blk": "cpu"}}, "UUUUUUU0"),
    ],
)
def test_layers(free, options, expected):
    assert layers(machine(*free), **options) == expected


def test_an_integrated_gpu_serves_only_alone():
    integrated = Device("Vulkan9", "integrated", "a chip", 9000, 9000)
    assert layers([integrated, *machine()]) == "99999999"
    assert layers([integrated, *machine(900)]) == "00000000"


def test_auto_says_what_it_leaves_on_the_cpu(caplog):
    layers(machine(450))
    assert "only 4 of 8 layers fit in CUDA0" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_auto_fills_the_devices_and_never_overfills_one(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        free = rng.integers(0, 700, rng.integers(1, 4)).tolist()
        found, room = layers(machine(*free)), [max(0, size - 50) // 100 for size in free]
        assert all(found.count(str(i)) <= most for i, most in enumerate(room))
        assert found.count("U") == max(0, 8 - sum(room))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "CUDA0"}, "only 4 of 8 layers fit in CUDA0.*gpu_layers=4"),
        ({"gpu_layers": 7}, "only 4 of 7"),
        ({"tensor_split": [1]}, "CUDA0 .* is full"),
        ({"tensor_devices": {"blk": "CUDA0"}}, "CUDA0 .* is full"),
        ({"device": "CUDA1"}, "no device 'CUDA1', only CUDA0, CPU"),
        ({"tensor_split": [1, 1]}, "a proportion for each of CUDA0"),
        ({"main_device": "cpu"}, "main_device must be one of CUDA0"),
        ({"device": "cpu", "gpu_layers": 2}, "names the CPU"),
        ({"tensor_devices": {"nothing": "cpu"}}, "no tensor's name matches 'nothing'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(framework.Error, match=message):
        layers(machine(450), **options)


# Each block has 200 bytes of experts besides.
SPARSE = attrs.evolve(
    NEEDS,
    tensors=SIZES | {f"blk.{i}.ffn_{name}_exps.weight": 100 for i in range(7) for name in ("up", "down")},
    offloaded=100,
)


def layers_and_experts(devices, **options):
    homes = place(SPARSE, DeviceOptions(**options), devices)
    assert all(
        homes[f"blk.{i}.ffn_up_exps.weight"] == homes[f"blk.{i}.ffn_down_exps.weight"] for i in range(7)
    )
    return " ".join(
        "".join(homes[f"blk.{i}.{name}.weight"][-1] for i in range(7)) for name in ("up", "ffn_up_exps")
    )


@pytest.mark.parametrize(
    ("free", "options", "expected"),
    [
        ([2250], {}, "0000000 0000000"),
        ([2149], {}, "0000000 UU00000"),  # and room for a matrix that a long prompt sends
        ([1150], {}, "0000000 UUUUUU0"),
        ([850], {}, "0000000 UUUUUUU"),
        ([550], {}, "UUUU000 UUUUUUU"),
        ([1150], {"device": "cuda"}, "0000000 UUUUUU0"),
        ([1150], {"gpu_layers": 99}, "0000000 UUUUUU0"),
        ([1150], {"gpu_layers": 5}, "UUU0000 UUUUU00"),
        ([950, 950], {}, "0000111 UU00U11"),
        ([950, 950], {"main_device": "CUDA0"}, "1111000 UU11U00"),
        ([950, 950], {"tensor_split": [1, 3]}, "0011111 00UUUU1"),
        ([9000], {"cpu_moe": True}, "0000000 UUUUUUU"),
        ([9000], {"n_cpu_moe": 2}, "0000000 UU00000"),
        ([9000], {"n_cpu_moe": 99, "gpu_layers": 3}, "UUUUU00 UUUUUUU"),
        ([1150], {"n_cpu_moe": 2}, "0000000 UUUUUU0"),
        ([9000], {"cpu_moe": True, "tensor_devices": {r"\.0\.ffn": "CUDA0"}}, "0000000 0UUUUUU"),
        ([], {"cpu_moe": True}, "UUUUUUU UUUUUUU"),
    ],
)
def test_experts_are_the_first_to_stay_on_the_cpu(free, options, expected):
    assert layers_and_experts(machine(*free), **options) == expected


@pytest.mark.parametrize("options", [{"gpu_layers": -1}, {"gpu_layers": 6}, {"device": "cuda"}], ids=str)
def test_a_refusal_says_how_many_experts_to_keep_back(options):
    options = options | {"n_cpu_moe": 1}
    with pytest.raises(framework.EngineError, match=r"n_cpu_moe=\d") as refusal:
        layers_and_experts(machine(1300), **options)
    enough = int(re.search(r"n_cpu_moe=(\d)", str(refusal.value))[1])
    assert layers_and_experts(machine(1300), **options | {"n_cpu_moe": enough}).endswith("0")
    with pytest.raises(framework.EngineError):
        layers_and_experts(machine(1300), **options | {"n_cpu_moe": enough - 1})


def test_a_refusal_counts_the_layers_that_fit_without_their_experts():
    with pytest.raises(framework.EngineError, match="gpu_layers=5"):
        layers_and_experts(machine(550), gpu_layers=99)
    assert layers_and_experts(machine(550), gpu_layers=5) == "UUU0000 UUUUUUU"


@pytest.mark.parametrize("seed", range(5))
def test_no_plan_with_experts_overfills_a_device(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        free = rng.integers(0, 2400, rng.integers(1, 4)).tolist()
        choices = {
            "gpu_layers": int(rng.integers(1, 10)),
            "n_cpu_moe": int(rng.integers(10)),
            "tensor_split": rng.integers(1, 4, len(free)).tolist(),
            "main_device": "CUDA0",
            "tensor_devices": {r"\.3\.ffn_up": "CUDA0"},
        }
        options = {name: value for name, value in choices.items() if rng.random() < 0.3}
        try:
            homes = place(SPARSE, DeviceOptions(**options), machine(*free))
        except framework.EngineError:
            assert options.keys() - {"n_cpu_moe"}
            continue
        for index, size in enumerate(free):
            own = [name for name, home in homes.items() if home == f"CUDA{index}"]
            load = sum(SPARSE.tensors[name] + SPARSE.cache * name.endswith(".up.weight") for name in own)
            assert not own or load + SPARSE.workspace <= size
        if "gpu_layers" in options:
            layers = [*(f"blk.{i}.up.weight" for i in range(7)), "output.weight"]
            assert sum(homes[name] != "CPU" for name in layers) == min(options["gpu_layers"], 8)


def test_a_dense_model_has_no_experts_to_keep_back():
    assert layers(machine(850), cpu_moe=True) == "00000000"


@pytest.mark.parametrize(
    "options",
    [
        *({"device": each} for each in (None, 0, [], [1])),
        *({"rpc": each} for each in ("host", "a:0", "a:70000", "a:1,a:1", "a b:1", 5, [("a", 1)])),
        *({"tensor_split": each} for each in ([], [0, 0], [-1, 2], [float("nan")], "3,1", 2)),
        *({"tensor_devices": each} for each in ({"(": "cpu"}, {"a": 1}, ["a"])),
        {"gpu_layers": -2},
        {"cpu_moe": 3},
        {"n_cpu_moe": -1},
        {"offload_batch": -1},
        {"rpc_timeout": 0},
        {"numa": "mirror"},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(framework.OptionError, match=f"{next(iter(options))} must be"):
        DeviceOptions(**options)


def test_numa_nodes_are_those_that_the_process_may_use(tmp_path, monkeypatch):
    for node, cpu in ((0, 0), (0, 1), (1, 2), (1, 13), (2, 4)):
        (tmp_path / f"sys/devices/system/node/node{node}/cpu{cpu}").mkdir(parents=True)
    (tmp_path / "sys/devices/system/node/node0/cpulist").touch()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 2, 13})
    assert system.numa_nodes(tmp_path) == [{1}, {2, 13}]


@pytest.mark.skipif(not system.numa_nodes(), reason="this system does not list NUMA nodes")
def test_numa_policies(tiny_folder):
    """In a process of its own, which is told that its first CPU is a node, and that there are two."""
    script = """
import os, pathlib, sys, framework
from framework import system
first = min(os.sched_getaffinity(0))
system.numa_nodes = lambda: [{first}, {first}]
expected = framework.load(sys.argv[1]).logits([1, 2])
isolated = framework.load(sys.argv[1], numa="isolate")
assert isolated.threads == 1 and (isolated.logits([1, 2]) == expected).all()
assert all(os.sched_getaffinity(int(each)) == {first} for each in os.listdir("/proc/self/task"))
try:
    spread = framework.load(sys.argv[1], numa="distribute")
except framework.EngineError as error:
    assert "not permitted" in str(error)  # as in most containers
else:
    assert (spread.logits([1, 2]) == expected).all()
    assert "interleave" in pathlib.Path("/proc/self/numa_maps").read_text()
"""
    subprocess.run([sys.executable, "-c", script, tiny_folder], check=True, cwd=tiny_folder)
