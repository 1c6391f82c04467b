"""Modes of a tiled kernel that are good enough for one purpose, such as a linear solve."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._runtime import log
from widelimit._solvers.budget import KrylovBudget, is_large, lanczos_bytes
from widelimit._solvers.krylov import RitzPairs, Subspace
from widelimit._solvers.modes import Modes, NeedsFloat64, SlowConvergence
from widelimit._solvers.spectral import grow, report_full_memory, ritz_modes
from widelimit._types import Array

WIDEST_BLOCK = 48  # the most right-hand sides to solve for together
USUAL_BLOCKS = 60  # how many blocks a solve is expected to need
CONVERGED = 1e-4  # a Ritz pair has converged when ‖Θu − λu‖/λ is below this

Result = TypeVar("Result")
ErrorEstimate = Callable[[Modes, RitzPairs], float]


class _ErrorMonitor:
    """The `SpectralFunction` that settles when `error_of` the modes is within `rtol`."""

    def __init__(self, error_of: ErrorEstimate, rtol: float, patience: float) -> None:
        self._error_of, self._rtol, self._patience = error_of, rtol, patience
        self.error = math.inf

    def blocks_until_check(self, krylov: Subspace) -> int:
        """How many blocks to add next: more while the error is far from the tolerance."""
        return max(2, krylov.iterations // (8 if self.error < 10 * self._rtol else 3))

    def settled(self, krylov: Subspace, pairs: RitzPairs) -> bool:
        self.modes = ritz_modes(krylov, pairs)
        self.error = self._error_of(self.modes, pairs)
        if self.error > self._rtol and krylov.flops > self._patience:
            raise SlowConvergence
        return self.error <= self._rtol


def converged_modes(
    krylov: Subspace,
    budget: KrylovBudget,
    error_of: ErrorEstimate,
    rtol: float,
    remedy: str,
    patience: float = math.inf,
) -> Modes:
    """Grow the space until the error is within `rtol`, or report that memory is full.

    Raises:
        SlowConvergence: If it has a finite `patience`, and takes more flops, or fills its memory.
    """
    function = _ErrorMonitor(error_of, rtol, patience)
    if not grow(krylov, function, budget.max_dimension, "Lanczos", budget.make_room_for):
        if patience < math.inf:
            raise SlowConvergence
        report_full_memory(function.error, rtol, remedy)
    return function.modes


def rounded_if_possible(kernel: Kernel, work: Callable[[Kernel], Result]) -> Result:
    """Work on float32 tiles if the kernel is large, and on its own if those do not resolve it."""
    try:
        return work(kernel.as_float32() if is_large(kernel) else kernel)
    except NeedsFloat64:
        log.info("Float32 tiles do not resolve this kernel, so float64 ones take over")
    return work(kernel)


def relative_residual(modes: Modes, gains: Array) -> float:
    """The norm of all the start vectors' residuals at these gains, over their own norm."""
    return float(np.linalg.norm(modes.residuals(gains)) / (np.linalg.norm(modes.coordinates) or 1))


def solve_width(kernel: Kernel) -> int:
    """How many columns to solve for together, with half of the free memory for their basis."""
    free = kernel.backend.memory().free
    widths = range(WIDEST_BLOCK, 1, -1)
    return next((w for w in widths if lanczos_bytes(kernel, w, 0, USUAL_BLOCKS) <= free / 2), 1)


def relative_ritz_residuals(modes: Modes) -> Array:
    """‖Θu − λu‖/λ for each Ritz pair. The error in λ is about the square of that."""
    assert modes.ritz_residuals is not None
    sizes = np.maximum(modes.eigenvalues, modes.cutoff / CONVERGED) + 1e-300
    return np.asarray(np.linalg.norm(modes.ritz_residuals / sizes, axis=0))


def eigenvalue_counts(modes: Modes, probes: Array, n: int) -> tuple[Array, int]:
    """Estimate how many of the kernel's n eigenvalues each Ritz pair stands for.

    `probes` holds the coordinates of vectors of random signs, whose mean square along a pair is the
    estimate. The leading pairs that have converged count as exactly one each, and the rest are
    scaled to make up n. It returns the counts, and the number of those leading pairs.
    """
    counts = np.square(probes).mean(axis=1)
    uncertain = (
        (relative_ritz_residuals(modes) > CONVERGED) | (counts > 5) | (modes.eigenvalues == 0)
    )
    rest = int(np.flatnonzero(np.append(True, uncertain))[-1])  # how many pairs are not leading
    if rest and counts[:rest].any():
        counts[:rest] *= (n - len(counts) + rest) / counts[:rest].sum()
        counts[rest:] = 1
    elif len(counts) == n:
        counts[:] = 1
    return counts, len(counts) - rest
