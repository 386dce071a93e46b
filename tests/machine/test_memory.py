"""The memory that a process may use, read from files in the kernel's layouts."""

import psutil
import pytest

from mimeserve.machine import cgroups, memory


def version_1(limit, used):
    stat = "total_active_file 130\ntotal_inactive_file 200\ntotal_shmem 50\ntotal_mapped_file 80\nshmem 1"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


def version_2(limit, used):
    stat = "file 380\nshmem 50\nactive_file 130\ninactive_file 200\nfile_mapped 80"
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def write(membership, groups):
        if membership:
            (tmp_path / "cgroup").write_text(membership)
            (tmp_path / "mountinfo").write_text(
                f"30 20 0:26 / {tmp_path} rw - cgroup2 cgroup2 rw\n"
                f"31 20 0:27 / {tmp_path}/memory rw - cgroup cgroup rw,memory\n"
            )
        for folder, files in groups.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (tmp_path / folder / name).write_text(f"{value}\n")

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    return write


@pytest.mark.parametrize(
    ("membership", "groups", "limit", "available"),
    [
        ("0::/\n", {"": version_2(1000, 900)}, 1000, 400),
        ("0::/\n", {"": version_2(1000, 1400)}, 1000, 0),
        ("0::/pod/own\n", {"pod": version_2(1000, 900), "pod/own": version_2("max", 400)}, 1000, 400),
        ("0::/pod/own\n", {"pod": version_2(2000, 2200), "pod/own": version_2(1000, 400)}, 1000, 100),
        ("4:memory:/docker/ab\n1:cpu,cpuacct:/\n0::/\n", {"memory": version_1(1000, 900)}, 1000, 400),
        ("4:memory:/own\n", {"memory": version_1(2**63, 5000), "memory/own": version_1(800, 900)}, 800, 200),
    ],
)
def test_the_tightest_cgroup_counts_and_unmapped_cache_is_free(mount, membership, groups, limit, available):
    mount(membership, groups)
    assert (memory.limit_bytes(), memory.available_bytes()) == (limit, available)


@pytest.mark.parametrize("membership", ["", "0::/\n", "4:memory:/\n"])
def test_without_a_limit_the_machine_counts(mount, membership):
    mount(membership, {"": version_2("max", 900), "memory": version_1(2**63 - 4096, 900)})
    assert 0 < memory.available_bytes() < memory.limit_bytes() == psutil.virtual_memory().total
