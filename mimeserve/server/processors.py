"""Counts this machine's processors without importing torch."""

import os
import subprocess
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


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
    """Like Java's count, it respects a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(count, -(-quota // period))
    return count
