"""Sharing the memory budget between a kernel's tiles and a Krylov basis."""

from __future__ import annotations

import bisect
from typing import NamedTuple

from widelimit._kernels.source import KernelSource
from widelimit._runtime.memory import require_memory
from widelimit._solvers.krylov import basis_bytes
from widelimit._solvers.modes import CHUNK_ARRAYS, chunk_values

FEWEST_BLOCKS = 8
USUAL_BLOCKS = 200


class Shares(NamedTuple):
    operator_bytes: int
    max_dimension: int


def share_memory(source: KernelSource, which: str, block: int) -> Shares:
    """The basis comes first, since tiles can be recomputed and it cannot."""
    rows, extra_rows = (source.n + source.m, 0) if which == "ck" else source.sizes
    least, most = source.operator_bytes(which)

    def needed(dimension: int) -> int:
        working = 8 * CHUNK_ARRAYS * max(chunk_values(), block * max(dimension, extra_rows))
        return (
            source.held_bytes()
            + working
            + basis_bytes(rows, extra_rows, block, min(dimension, rows))
        )

    budget = source.backend.budget()
    work = f"Even with its tiles recomputed, the Lanczos solver on {source.n + source.m} rows"
    remedy = "Use fewer rows (Dataset.subset) or subtract_init=True"
    require_memory(least + needed(FEWEST_BLOCKS * block), work, remedy, budget)
    for_operator = min(most, max(least, budget - needed(USUAL_BLOCKS * block)))
    fitting = bisect.bisect_right(range(rows + 1), budget - for_operator, key=needed) - 1
    return Shares(for_operator, fitting)
