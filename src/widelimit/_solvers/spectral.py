"""f(A)·B for a kernel A, from one loop that grows a Krylov space until the answer settles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from widelimit._errors import MemoryBudgetError, report_inaccuracy
from widelimit._runtime.blas import blas_threads_for
from widelimit._runtime.progress import progress
from widelimit._solvers.krylov import NARROW_BLOCK, RitzPairs, Subspace
from widelimit._solvers.modes import Modes
from widelimit._types import Array, DeviceArray
from widelimit._wording import MEMORY

SMALL_BASIS = 700  # vectors, up to which BLAS is held to one thread for a check of convergence


class SpectralFunction(Protocol):
    """A quantity that is estimated from the Ritz pairs. It keeps its latest estimate."""

    def blocks_until_check(self, krylov: Subspace) -> int: ...

    def settled(self, krylov: Subspace, pairs: RitzPairs) -> bool:
        """Take a new estimate, and say whether it is good enough."""


def grow(
    krylov: Subspace,
    function: SpectralFunction,
    max_dimension: int,
    label: str,
    make_room: Callable[[int], None] = lambda dimension: None,
) -> bool:
    """Extend `krylov` until `function` has settled, and return whether it did.

    An exhausted space counts as settled, so the result is False only if `max_dimension` is reached
    first. `make_room` is called with each dimension before the basis grows to it.
    """

    def has_room() -> bool:
        return 0 < krylov.block_size <= max_dimension - krylov.dimension

    with progress(label, None, "blocks") as advance, krylov.backend.thread_pool():
        while has_room():
            with blas_threads_for(krylov.block_size > NARROW_BLOCK):
                for _ in range(function.blocks_until_check(krylov)):
                    if has_room():
                        make_room(krylov.dimension + krylov.block_size)
                        krylov.extend()
                        advance()
            with blas_threads_for(krylov.dimension > SMALL_BASIS):
                if function.settled(krylov, krylov.ritz_pairs()) or not krylov.block_size:
                    return True
    return False


def report_full_memory(error: float, rtol: float, remedy: str) -> None:
    report_inaccuracy(
        error,
        f"Lanczos filled its memory with an estimated error of {error:.1e} or more, above "
        f"rtol={rtol:g}. Raise " + MEMORY + ", " + remedy + ".",
        "memory",
        MemoryBudgetError,
    )


def ritz_modes(krylov: Subspace, pairs: RitzPairs) -> Modes:
    def combine(weights: DeviceArray) -> DeviceArray:
        return krylov.combine(pairs.vectors @ weights)

    return Modes(krylov.kernel, pairs.values, pairs.coordinates, combine, pairs.ritz_residuals)


class MatrixFunction:
    """f(A) times the start block.

    It has settled when its change between two checks is within `rtol` of its norm. That norm leaves
    out the `ignored` largest Ritz pairs.
    """

    def __init__(self, f: Callable[[Array], Array], rtol: float, ignored: int = 0) -> None:
        self._f, self._rtol, self._ignored = f, rtol, ignored
        self._weights: Array | None = None  # of the result, in the basis

    def blocks_until_check(self, krylov: Subspace) -> int:
        return max(2, krylov.iterations // 4)

    def settled(self, krylov: Subspace, pairs: RitzPairs) -> bool:
        along = self._f(pairs.values)[:, None] * pairs.coordinates
        previous, self._weights = self._weights, krylov.backend.host(pairs.vectors) @ along
        change = self._weights.copy()
        if previous is not None:
            change[: len(previous)] -= previous
        size = np.linalg.norm(along[: -self._ignored or None])
        return bool(np.linalg.norm(change) <= self._rtol * size)

    def result(self, krylov: Subspace) -> DeviceArray:
        assert self._weights is not None
        return krylov.combine(krylov.backend.asarray(self._weights))
