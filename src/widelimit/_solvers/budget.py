"""Sharing the memory budget between a kernel's tiles and a Krylov basis."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from widelimit import _core
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.krylov import FREE_VECTORS, basis_bytes
from widelimit._solvers.modes import CHUNK_ARRAYS, chunk_values
from widelimit._types import Array
from widelimit._wording import named

FEWEST_BLOCKS = 8  # the solver refuses to start without memory for a basis of this many blocks
LARGE = 4000  # rows, from which a kernel is too large for the cache
MANY_BLOCKS = 300  # for which there must be room twice over
RESERVED_BYTES = 24_000_000  # left free of tiles, for what BLAS and the allocator hold on to


def lanczos_bytes(kernel: Kernel, block: int, test_rows: int, blocks: float) -> int:
    """The bytes for a basis of this many blocks and for the working arrays, without tiles."""
    dimension, threads = min(round(blocks * block), len(kernel)), kernel.backend.workers()
    working = 8 * CHUNK_ARRAYS * max(chunk_values(), block * max(dimension, test_rows))
    return working + basis_bytes(len(kernel), test_rows, block, dimension, threads)


def is_large(kernel: Kernel) -> bool:
    return len(kernel) >= LARGE


def is_large_with_room(kernel: Kernel) -> bool:
    """Whether products with the kernel are dear, and there is memory to spend on saving some."""
    free = kernel.backend.memory().free - kernel.product_bytes()[1]
    return is_large(kernel) and lanczos_bytes(kernel, FREE_VECTORS, 0, MANY_BLOCKS) < free / 2


def spare_vectors(kernel: Kernel, columns: int) -> Array:
    """Random columns to add to a start block of so few that a product would wait for memory.

    They find the large eigenvalues sooner, which saves over a third of the products for one column.
    """
    count = max(FREE_VECTORS - columns, 0) if is_large_with_room(kernel) else 0
    return np.random.default_rng(1).standard_normal((len(kernel), count))


class KrylovBudget:
    """Memory that tiles fill at first, and give up to the basis as it grows.

    The basis comes first, since tiles can be recomputed and it cannot. The kernel on the test rows
    comes last, since it is multiplied least often. The budget is `share` of the free memory, and
    `has_probes` only chooses the advice that is given when memory is too small.

    Attributes:
        max_dimension: The largest dimension of a basis that fits.
    """

    def __init__(
        self,
        kernel: Kernel,
        block: int,
        test_rows: int = 0,
        share: float = 1.0,
        has_probes: bool = True,
    ) -> None:
        self._kernel, self._block, self._test_rows = kernel, block, test_rows
        self._least_bytes, self._most_bytes = kernel.product_bytes()
        self._prepared: list[Kernel] = []
        self._dimension = FEWEST_BLOCKS * block
        memory, rows = kernel.backend.memory(), len(kernel)
        work = f"Even with its tiles recomputed, the Lanczos solver on {rows + test_rows} rows"
        remedy = "Use fewer rows (Dataset.subset) or "
        remedy += named("subtract_init", True) if has_probes else "fewer outputs"
        memory.require(self._least_bytes + self._needed(self._dimension), work, remedy)
        self._free = int(share * memory.free)
        left = self._free - self._least_bytes
        within_share = bisect.bisect_right(range(rows + 1), left, key=self._needed) - 1
        # The smallest basis may exceed the share, since the whole budget was found to hold it.
        self.max_dimension = max(within_share, min(self._dimension, rows))

    def _needed(self, dimension: int) -> int:
        """The bytes for a basis of this dimension."""
        return lanczos_bytes(self._kernel, self._block, self._test_rows, dimension / self._block)

    def _allowance(self, kernel: Kernel) -> int:
        """The bytes that `kernel` may now use for its tiles and their scratch space."""
        for_tiles = (
            self._free - self._needed(self._dimension) - min(RESERVED_BYTES, self._free // 4)
        )
        # The test rows' kernel gets what the other leaves. Both can count on the least scratch
        # space, since they are never multiplied at the same time.
        if kernel is not self._kernel:
            for_tiles -= self._most_bytes
        return max(self._least_bytes, for_tiles)

    @contextmanager
    def holding(self, kernel: Kernel | None) -> Iterator[None]:
        """Keep `kernel` prepared for products. It is the budget's own, or one on test rows."""
        if kernel is None:
            yield
            return
        # Of all the entries, the training kernel has a triangle of n²/2, and the other has m·n.
        own = len(self._kernel) / (len(self._kernel) + 2 * self._test_rows)
        with kernel.prepared(self._allowance(kernel), own if kernel is self._kernel else 1 - own):
            self._prepared.append(kernel)
            try:
                yield
            finally:
                self._prepared.remove(kernel)

    def make_room_for(self, dimension: int) -> None:
        """Drop tiles until a basis of this dimension fits."""
        self._dimension = max(self._dimension, dimension)
        for kernel in self._prepared:
            kernel.keep_within(self._allowance(kernel))
        if self._allowance(self._kernel) < self._most_bytes + RESERVED_BYTES:
            _core.release_memory()
