"""The limits that Linux's control groups, and so containers, set on this process."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

# By controller, with "" for version 2: the limit, the usage, and the cache that can be given back.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _words(*path: str) -> list[str]:
    """Return the words in a file, or an empty list if it cannot be read, as in most groups."""
    try:
        with open(os.path.join(*path)) as file:  # pathlib would slow the start-up
            return file.read().split()
    except OSError:
        return []


def _groups(root: object, controller: str) -> Iterator[tuple[str, str]]:
    """The controller and the folder of each group that the process is in, with their parents."""
    for line in _words(str(root), "proc/self/cgroup"):
        mount, _, path = line.partition(":")[2].partition(":")
        if line.count(":") >= 2 and (not mount or controller in mount.split(",")):
            names = path.rstrip("/").split("/")
            for depth in range(len(names), 0, -1):
                yield (
                    mount and controller,
                    "/".join([f"{root}/sys/fs/cgroup/{mount}", *names[:depth]]),
                )


def container_headroom(root: object = "/") -> Iterator[int]:
    """The bytes left under each limit on memory."""
    for controller, folder in _groups(root, "memory"):
        limit, usage, cache = _MEMORY_FILES[controller]
        match _words(folder, limit) + _words(folder, usage):
            case [most, used] if most.isdigit():
                stats = _words(folder, "memory.stat")
                spare = int(stats[stats.index(cache) + 1]) if cache in stats else 0
                yield int(most) - int(used) + spare


def container_cores(root: object = "/") -> Iterator[int]:
    """The cores that each quota of processor time can keep busy."""
    for controller, folder in _groups(root, "cpu"):
        match [word for name in _QUOTA_FILES[controller] for word in _words(folder, name)]:
            case [quota, period] if quota.isdigit():
                yield math.ceil(int(quota) / int(period))
