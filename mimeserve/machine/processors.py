"""Counts this machine's processors without importing torch, and divides them among workers."""

import math
import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from ..handler.config.environment import thread_count
from . import cgroups

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

_CPUS = Path("/sys/devices/system/cpu")


def gpus(variables: Mapping[str, str]) -> list[str]:
    """The ids of the GPUs that a worker may use."""
    if VISIBLE_GPUS in variables:
        named = (each.strip() for each in variables[VISIBLE_GPUS].split(","))
        return list(takewhile(lambda each: each.isdecimal() or each.startswith(("GPU-", "MIG-")), named))
    try:
        command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def cpu_count() -> int:
    """The logical processors. Like Java's count, it respects a container's quota, rounded up."""
    return math.ceil(min([len(_allowed_cpus()), *_quotas()]))


def core_count() -> int:
    """How many threads can compute at full speed.

    Two on one physical core share its arithmetic units, so torch too counts only the cores. A quota is
    rounded down, since the kernel pauses every thread once it is spent.
    """
    return max(math.floor(min([_physical_cores(), *_quotas()])), 1)


def threads_each(workers: int, asked: int | None, variables: Mapping[str, str]) -> int:
    """The threads for each worker: as `asked`, or as OMP_NUM_THREADS says, or an equal share of the cores."""
    return asked or thread_count(variables) or max(core_count() // max(workers, 1), 1)


def _allowed_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def _physical_cores() -> int:
    allowed = _allowed_cpus()
    try:
        return len({(_CPUS / f"cpu{each}/topology/thread_siblings_list").read_text() for each in allowed})
    except OSError:
        return min(len(allowed), psutil.cpu_count(logical=False) or len(allowed))


def _quotas() -> Iterator[float]:
    """The processors that each cgroup around this process allows, in version 2 or version 1."""
    for folder in cgroups.folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit is written as `max` or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield quota / period
