"""Counting cores, from files in the kernel's layouts, and dividing them among workers."""

import os

import pytest

from mimeserve.machine import cgroups, processors

V2 = "30 20 0:26 {root} {at} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 20 0:27 {root} {at}/set rw - cgroup cgroup rw,cpuset\n"
    "32 20 0:28 {root} {at} rw - cgroup cgroup rw,cpu,cpuacct\n"
)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """It has 8 cores of two logical processors each."""
    for cpu in range(16):
        (topology := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu % 8},{cpu % 8 + 8}\n")
    monkeypatch.setattr(processors, "_CPUS", tmp_path)
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("allowed", "counts"), [(range(16), (16, 8)), ({0, 1, 2}, (3, 3)), ({0, 8, 1, 9}, (4, 2))]
)
def test_only_allowed_processors_count_and_siblings_are_one_core(machine, monkeypatch, allowed, counts):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    assert (processors.cpu_count(), processors.core_count()) == counts


@pytest.mark.parametrize(
    ("mounts", "root", "membership", "quotas", "counts"),
    [
        (V2, "/", "0::/", {"": "max"}, (16, 8)),
        (V2, "/", "0::/", {"": 250}, (3, 2)),
        (V2, "/", "0::/", {"": 20}, (1, 1)),
        (V2, "/", "0::/", {"": 1200}, (12, 8)),
        (V2, "/", "0::/pod/own", {"pod": 200, "pod/own": "max", "other": 100}, (2, 2)),
        (V2, "/", "0::/pod/own", {"pod": 600, "pod/own": 300}, (3, 3)),
        (V1, "/", "3:cpu,cpuacct:/", {"": -1}, (16, 8)),
        (V1, "/", "4:cpuset:/other\n3:cpu,cpuacct:/own", {"": -1, "own": 400, "other": 100}, (4, 4)),
        (V1, "/docker/ab", "3:cpu,cpuacct:/docker/ab", {"": 400}, (4, 4)),
        (V1, "/docker/ab", "3:cpuacct,cpu:/docker/ab/own", {"": 400, "own": 200}, (2, 2)),
        (V1, "/docker/ab", "3:cpu,cpuacct:/", {"": 400}, (4, 4)),
    ],
)
def test_the_tightest_quota_counts(machine, mounts, root, membership, quotas, counts):
    (machine / "cgroup").write_text(f"9:name=systemd:/\n{membership}\n")
    others = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    (machine / "mountinfo").write_text(others + mounts.format(root=root, at=machine / "mount"))
    for name, quota in quotas.items():
        (folder := machine / "mount" / name).mkdir(parents=True, exist_ok=True)
        files = {"cpu.max": f"{quota} 100"} if mounts == V2 else {"cpu.cfs_quota_us": quota}
        for file, text in {**files, "cpu.cfs_period_us": 100}.items():
            (folder / file).write_text(f"{text}\n")
    assert (processors.cpu_count(), processors.core_count()) == counts


@pytest.mark.parametrize(
    ("workers", "asked", "variable", "threads"),
    [
        *((workers, None, None, share) for workers, share in [(0, 8), (1, 8), (3, 2), (16, 1)]),
        (2, 3, "5", 3),
        *((2, None, valid, 5) for valid in ["5", " 5 ", "5,2"]),
        *((2, None, junk, 4) for junk in ["", "0", "-1", "many", "2.5", "5,", "\u0665"]),
    ],
)
def test_the_flag_outranks_the_variable_which_outranks_the_share(machine, workers, asked, variable, threads):
    variables = {} if variable is None else {"OMP_NUM_THREADS": variable}
    assert processors.threads_each(workers, asked, variables) == threads
