"""How much memory work may use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cached_property

from widelimit._errors import MemoryBudgetError
from widelimit._runtime.config import settings
from widelimit._runtime.container import container_headroom
from widelimit._wording import MEMORY

USABLE_SHARE = 0.8
UNASKED = 1e7  # bytes, below which asking the system would take longer than the work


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


class Ledger:
    """What a call holds at once in one memory. The budget is measured when it first matters."""

    def __init__(self, measure: Callable[[], int]) -> None:
        self._measure = measure
        self.held = 0.0

    @cached_property
    def budget(self) -> int:
        return self._measure()

    @property
    def free(self) -> int:
        return int(self.budget - self.held)

    def require(self, needed: float, work: str, remedy: str) -> None:
        """Refuse, before anything is allocated, work that cannot fit beside what is held."""
        total = self.held + needed
        if total < UNASKED and self._measure is host_budget and settings().memory is None:
            return
        if total > self.budget:
            beside = (
                f" beside the {describe_bytes(self.held)} in use" if needed <= self.budget else ""
            )
            raise MemoryBudgetError(
                f"{work} needs {describe_bytes(needed)}{beside}, but the memory budget is "
                f"{describe_bytes(self.budget)}. "
                + remedy
                + ", or raise the budget with "
                + MEMORY
                + ".",
                argument="memory",
                needed=total,
                budget=self.budget,
            )

    def hold(self, needed: float, work: str, remedy: str) -> None:
        """`require`, and count the bytes until the enclosing `accounting` block ends."""
        self.require(needed, work, remedy)
        self.held += needed

    def batches(self, count: int, bytes_per_row: float, most: int | None = None) -> Iterator[slice]:
        """Stream rows: slices that each fit in half of what is free, and have up to `most` rows."""
        self.require(bytes_per_row, "Even one row at a time, this", "Use fewer training rows")
        size = max(1, min(most or count, int(self.free / 2 / bytes_per_row)))
        return (slice(start, min(start + size, count)) for start in range(0, count, size))


_OPEN: ContextVar[dict[Callable[[], int], Ledger] | None] = ContextVar("ledgers", default=None)


def ledger(measure: Callable[[], int] = host_budget) -> Ledger:
    """The present call's ledger, for the host or for the memory whose budget `measure` gives."""
    ledgers = _OPEN.get()
    if ledgers is None:
        return Ledger(measure)
    return ledgers.get(measure) or ledgers.setdefault(measure, Ledger(measure))


class accounting:
    """A block whose holdings are let go at its end. The outermost one opens the ledgers."""

    def __enter__(self) -> None:
        self._ledgers = _OPEN.get()
        self._before = {each: each.held for each in (self._ledgers or {}).values()}
        self._token = _OPEN.set({}) if self._ledgers is None else None

    def __exit__(self, *_: object) -> None:
        for each in (self._ledgers or {}).values():
            each.held = self._before.get(each, 0.0)
        if self._token:
            _OPEN.reset(self._token)
