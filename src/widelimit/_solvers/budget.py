"""Sharing the memory budget between a kernel's tiles and a Krylov basis."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from widelimit._kernels.kernel import Kernel
from widelimit._solvers.krylov import basis_bytes
from widelimit._solvers.modes import CHUNK_ARRAYS, chunk_values
from widelimit._wording import named

FEWEST_BLOCKS = 8
USUAL_BLOCKS = 200


@contextmanager
def ready_for_lanczos(kernel: Kernel, block: int, cross: Kernel | None = None) -> Iterator[int]:
    """Prepare the kernels for products, and yield the dimension that the basis may reach.

    The basis comes first, since tiles can be recomputed and it cannot. The cross kernel comes
    last, since it is multiplied least often.
    """
    kernels = [kernel] if cross is None else [kernel, cross]
    rows, extra_rows = len(kernel), 0 if cross is None else len(cross)
    leasts, mosts = zip(*(each.product_bytes() for each in kernels), strict=True)
    least = max(leasts)  # they are never multiplied at the same time

    def needed(dimension: int) -> int:
        working = 8 * CHUNK_ARRAYS * max(chunk_values(), block * max(dimension, extra_rows))
        return working + basis_bytes(rows, extra_rows, block, min(dimension, rows))

    memory = kernel.backend.memory()
    work = f"Even with its tiles recomputed, the Lanczos solver on {rows + extra_rows} rows"
    remedy = "Use fewer rows (Dataset.subset) or " + named("subtract_init", True)
    memory.require(least + needed(FEWEST_BLOCKS * block), work, remedy)
    for_tiles = min(sum(mosts), max(least, memory.free - needed(USUAL_BLOCKS * block)))
    fitting = bisect.bisect_right(range(rows + 1), memory.free - for_tiles, key=needed) - 1
    own = min(for_tiles, mosts[0])
    share = rows / (rows + 2 * extra_rows)  # of the entries, since it keeps only a triangle
    with ExitStack() as stack:
        stack.enter_context(kernel.prepared(own, share))
        if cross is not None:
            stack.enter_context(cross.prepared(max(least, for_tiles - own), 1 - share))
        yield fitting
