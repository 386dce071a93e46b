"""Finds the cgroups whose limits apply to this process."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")


def folders(controller: str) -> Iterator[Path]:
    """The process's own cgroup and those around it that are mounted, in version 2 and in version 1."""
    try:
        groups, mounts = (os.fsdecode((_PROCESS / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:  # this is not Linux
        return
    listed = rf"(?:\S+,)?{controller}\b"
    for in_groups, in_mounts in (("", "cgroup2 "), (rf"{listed}[^:]*", rf"cgroup \S+ {listed}")):
        for group in map(Path, re.findall(rf"(?m)^\d+:{in_groups}:(.*)", groups)):
            # A container often mounts only its own cgroup, which is then the mount's root.
            for root, mount in re.findall(rf"(?m)^\S+ \S+ \S+ (\S+) (\S+) .*- {in_mounts}", mounts):
                inside = group.relative_to(root) if group.is_relative_to(root) else Path()
                yield from (mount / each for each in (inside, *inside.parents))
