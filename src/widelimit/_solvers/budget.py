"""Sharing the memory budget between a kernel's tiles and a Krylov basis."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from contextlib import contextmanager

from widelimit import _core
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.krylov import basis_bytes
from widelimit._solvers.modes import CHUNK_ARRAYS, chunk_values
from widelimit._wording import named

FEWEST_BLOCKS = 8
UNCOUNTED = 24_000_000  # bytes that tiles leave, for what BLAS and the allocator keep to themselves


def lanczos_bytes(kernel: Kernel, block: int, test_rows: int, blocks: float) -> int:
    """What a basis of this many blocks takes, with the curves' working arrays and without tiles."""
    dimension, threads = min(round(blocks * block), len(kernel)), kernel.backend.workers()
    working = 8 * CHUNK_ARRAYS * max(chunk_values(), block * max(dimension, test_rows))
    return working + basis_bytes(len(kernel), test_rows, block, dimension, threads)


class KrylovBudget:
    """Memory that tiles fill at first, and give up to the basis as it grows.

    The basis comes first, since tiles can be recomputed and it cannot. The kernel on the test rows
    comes last, since it is multiplied least often.

    Attributes:
        max_dimension: That the basis may reach.
    """

    def __init__(
        self,
        kernel: Kernel,
        block: int,
        test_rows: int = 0,
        share: float = 1.0,
        probed: bool = True,
    ) -> None:
        self._kernel, self._block, self._test_rows = kernel, block, test_rows
        self._least, self._most = kernel.product_bytes()
        self._prepared: list[Kernel] = []
        self._dimension = FEWEST_BLOCKS * block
        memory, rows = kernel.backend.memory(), len(kernel)
        work = f"Even with its tiles recomputed, the Lanczos solver on {rows + test_rows} rows"
        remedy = "Use fewer rows (Dataset.subset) or "
        remedy += named("subtract_init", True) if probed else "fewer outputs"
        memory.require(self._least + self._needed(self._dimension), work, remedy)
        self._free = int(share * memory.free)
        left = self._free - self._least
        self.max_dimension = bisect.bisect_right(range(rows + 1), left, key=self._needed) - 1

    def _needed(self, dimension: int) -> int:
        return lanczos_bytes(self._kernel, self._block, self._test_rows, dimension / self._block)

    def _allowance(self, kernel: Kernel) -> int:
        for_tiles = self._free - self._needed(self._dimension) - min(UNCOUNTED, self._free // 4)
        if kernel is not self._kernel:  # the two are never multiplied at the same time
            for_tiles -= self._most
        return max(self._least, for_tiles)

    @contextmanager
    def holding(self, kernel: Kernel | None) -> Iterator[None]:
        """Prepare the kernel itself, or that on some test rows, for products."""
        if kernel is None:
            yield
            return
        own = len(self._kernel) / (len(self._kernel) + 2 * self._test_rows)  # it keeps a triangle
        with kernel.prepared(self._allowance(kernel), own if kernel is self._kernel else 1 - own):
            self._prepared.append(kernel)
            try:
                yield
            finally:
                self._prepared.remove(kernel)

    def make_for(self, dimension: int) -> None:
        self._dimension = max(self._dimension, dimension)
        for kernel in self._prepared:
            kernel.keep_within(self._allowance(kernel))
        if self._allowance(self._kernel) < self._most + UNCOUNTED:
            _core.release_memory()
