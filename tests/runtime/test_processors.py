"""How many threads suit a Linux machine, from a stand-in for its /sys and /proc."""

import ctypes
import sys

import pytest

from anyshape.targets.c import build
from anyshape.targets.cpu import discovery

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these files are Linux's")

SOURCE = """
#define AS_ROOT "."
#include "processors.c"

int as_os_spawn(void *(*body)(void *), void *argument) { return 0; }

__attribute__((visibility("default"))) int threads_among(int cpus) {
    cpu_mask allowed = {{0}};
    for (int cpu = 0; cpu < cpus; cpu++) add_cpu(&allowed, cpu);
    return limit_by_quota(count_fast_cores(&allowed));
}
"""
GROUPS = "proc/self/cgroup"


def for_each_cpu(name, values):
    return {f"sys/devices/system/cpu/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


def siblings(*lists):
    return for_each_cpu("topology/thread_siblings_list", lists)


def first_version(groups, folder, quota):
    limits = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100000}
    return {GROUPS: groups} | {f"sys/fs/cgroup/cpu/{folder}/{name}": value for name, value in limits.items()}


def second_version(group, limits):
    return {GROUPS: f"0::{group}"} | {f"sys/fs/cgroup/{folder}/cpu.max": value for folder, value in limits.items()}


# The threads for eight logical processors, and the files.
MACHINES = {
    "no files": (8, {}),
    "hyper-threads": (4, siblings(*["0,4", "1,5", "2,6", "3,7"] * 2)),
    "efficiency cores": (2, siblings("0-1", "0-1", "2-3", "2-3", 4, 5, 6, 7) | {"sys/devices/cpu_atom/cpus": "4-7"}),
    "low-power cores too": (2, {"sys/devices/cpu_atom/cpus": "2-5", "sys/devices/cpu_lowpower/cpus": "6-7"}),
    "only efficiency cores": (8, {"sys/devices/cpu_atom/cpus": "0-15"}),
    "three sizes of Arm core": (4, for_each_cpu("cpu_capacity", [325] * 4 + [828] * 3 + [1024])),
    "no quota": (8, second_version("/", {".": "max 100000"})),
    "a container's quota": (3, second_version("/", {".": "250000 100000"})),
    "a part of a core": (1, second_version("/", {".": "10000 100000"})),
    "an ancestor's quota": (2, second_version("/a/b", {"a": "100000 50000", "a/b": "400000 100000"})),
    "first version, no quota": (8, first_version("3:cpuset:/\n2:cpu,cpuacct:/a\n0::/", "a", -1)),
    "first version": (2, first_version("3:cpuset:/\n2:cpu,cpuacct:/a\n0::/", "a", 200000)),
    "first version, mounted at its group": (3, first_version("4:cpuacct,cpu:/docker/a", ".", 300000)),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, platform = tmp_path_factory.mktemp("processors") / "library.so", discovery.host().platform
    path.write_bytes(build.start_library([build.Unit(platform, SOURCE, hosted=True)])())
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize("machine", MACHINES)
def test_threads(machine, library, tmp_path, monkeypatch):
    threads, files = MACHINES[machine]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.chdir(tmp_path)
    assert library.threads_among(8) == threads
