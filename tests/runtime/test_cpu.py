import os
import platform

import pytest

from framework.native.cpu import available_cores, missing_features


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the given files under a pretend root of a machine with 16 CPUs, and counts its cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)

    def count(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return available_cores(tmp_path)

    return count


def test_the_affinity_mask_counts(machine):
    assert machine({}) == 16


def test_two_threads_of_a_core_count_once(machine):
    name = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    assert machine({name.format(cpu): f"{cpu % 8},{cpu % 8 + 8}\n" for cpu in range(16)}) == 8


@pytest.mark.parametrize(("limit", "cores"), [("max", 16), ("400000", 4), ("250000", 2), ("10000", 1)])
def test_a_parent_group_limits_the_cores(machine, limit, cores):
    files = {
        "proc/self/cgroup": "0::/pods/mine\n",
        "sys/fs/cgroup/pods/mine/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pods/cpu.max": f"{limit} 100000\n",
    }
    assert machine(files) == cores


@pytest.mark.parametrize(("limit", "cores"), [("-1", 16), ("300000", 3)])
def test_version_1_groups_limit_the_cores(machine, limit, cores):
    files = {
        "proc/self/cgroup": "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": f"{limit}\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    assert machine(files) == cores


def test_an_old_cpu_is_recognised(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text("model name\t: Ivy Bridge\nflags\t\t: sse4_2 avx f16c\n")
    assert missing_features(tmp_path) == ["avx2", "fma", "bmi2"]
