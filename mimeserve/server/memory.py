"""How much memory this process may use: the least that the machine and each cgroup around it allow."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Files(NamedTuple):
    """What one version of cgroups calls its files, and the page cache in memory.stat."""

    limit: str
    usage: str
    cache: tuple[str, str]


# The key is the controller in /proc/self/cgroup, which is also its folder. Version 2 names none.
_VERSIONS = {
    "": _Files("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Files(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def limit_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    return min([int(psutil.virtual_memory().total), *(limit for limit, _ in _cgroups())])


def available_bytes() -> int:
    """What can still be allocated without swapping. The kernel gives up page cache, so that is free."""
    left = (max(limit - used, 0) for limit, used in _cgroups())
    return min([int(psutil.virtual_memory().available), *left])


def _cgroups() -> Iterator[tuple[int, int]]:
    """The limit and the use of each cgroup that holds this process and has a limit."""
    for folder, files in _folders():
        with suppress(OSError, ValueError):  # no such cgroup is mounted, or its limit is "max"
            limit, used = (int((folder / name).read_text()) for name in (files.limit, files.usage))
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield limit, used - sum(int(counts.get(name, 0)) for name in files.cache)


def _folders() -> Iterator[tuple[Path, _Files]]:
    """A parent's limit applies too. In a container, the mount's root may be the only folder that exists."""
    with suppress(OSError):  # this is not Linux
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if files := _VERSIONS.get(controller):
                own = Path(path.lstrip("/"))
                yield from ((_CGROUPS / controller / each, files) for each in (own, *own.parents))
