"""How much memory work may use."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from widelimit._errors import MemoryBudgetError
from widelimit._runtime.config import settings

USABLE_SHARE = 0.8

# Where a control group keeps its limit and usage, and the page cache that it could give back.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def container_headroom(root: Path = Path("/")) -> Iterator[int]:
    """The bytes left under each limit on this process's control groups and their parents."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controller, path = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        mount, limit, usage, cache = _GROUP_FILES[controller]
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            try:
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                words = (folder / "memory.stat").read_text().split()
            except (OSError, ValueError):  # no such group here, or its limit is "max"
                continue
            yield left + (int(words[words.index(cache) + 1]) if cache in words else 0)


def available_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().available, *container_headroom()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            limits.append(cap - process.memory_info().vms)
    return max(0, min(limits))


def host_budget() -> int:
    return settings().memory or int(USABLE_SHARE * available_bytes())


def describe_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def require_memory(needed: float, work: str, remedy: str, budget: int | None = None) -> None:
    """Refuse, before anything is allocated, work that needs more bytes than the budget."""
    if budget is None and needed < 1e7 and settings().memory is None:
        return  # asking the system would take longer than the work
    budget = host_budget() if budget is None else budget
    if needed > budget:
        raise MemoryBudgetError(
            f"{work} needs {describe_bytes(needed)}, but the memory budget is "
            f"{describe_bytes(budget)}. {remedy}, or raise the budget with config(memory=...)."
        )
