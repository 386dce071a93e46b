"""How much memory this process may use: the least that the machine and each cgroup around it allow."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil

from . import cgroups

_MEMINFO = Path("/proc/meminfo")


class _Files(NamedTuple):
    """What one version of cgroups calls its files, after `memory.`, and its counts in memory.stat."""

    limit: str
    usage: str
    prefix: str
    mapped: str


_VERSIONS = (
    _Files("max", "current", "", "file_mapped"),
    _Files("limit_in_bytes", "usage_in_bytes", "total_", "mapped_file"),
)


def limit_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    return min([int(psutil.virtual_memory().total), *(limit for limit, _ in _cgroups())])


def available_bytes() -> int:
    """What can still be allocated without swapping.

    The kernel gives up page cache, so that is free. Files that a process has mapped, such as libraries and
    weights, are not: without them it would read the disk for every request.
    """
    left = [limit - used for limit, used in _cgroups()]
    return max(min([int(psutil.virtual_memory().available) - _mapped_on_machine(), *left]), 0)


def _mapped_on_machine() -> int:
    with suppress(OSError):  # this is not Linux
        counts = _read_counts(_MEMINFO)
        return max(counts["Mapped:"] - counts["Shmem:"], 0) * 1024
    return 0


def _cgroups() -> Iterator[tuple[int, int]]:
    """The limit and the use of each cgroup that holds this process and has a limit."""
    for folder, files in product(cgroups.folders("memory"), _VERSIONS):
        with suppress(OSError, ValueError):  # it is of the other version, or its limit is "max"
            paths = [folder / f"memory.{name}" for name in (files.limit, files.usage, "stat")]
            limit, used, counts = int(paths[0].read_text()), int(paths[1].read_text()), _read_counts(paths[2])
            names = ("active_file", "inactive_file", "shmem", files.mapped)
            active, inactive, shared, mapped = (counts[files.prefix + name] for name in names)
            # Shared memory counts as mapped too, but it is not among the active and inactive files.
            yield limit, used - active - inactive + max(mapped - shared, 0)


def _read_counts(path: Path) -> Counter[str]:
    return Counter({name: int(count) for name, count, *_ in map(str.split, path.read_text().splitlines())})
