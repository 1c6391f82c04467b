"""Modes of a tiled kernel that are good enough for one purpose, such as a linear solve."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._solvers.budget import KrylovBudget, lanczos_bytes
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes
from widelimit._solvers.spectral import grow, ritz_modes, warn_of_full_memory
from widelimit._types import Array

WIDEST_BLOCK, USUAL_BLOCKS = 48, 60
CONVERGED = 1e-4  # a Ritz pair's relative leak

Error = Callable[[Modes, RitzPairs], float]


class _UntilSmall:
    def __init__(self, error_of: Error, rtol: float) -> None:
        self._error_of, self._rtol = error_of, rtol
        self.error = math.inf

    def blocks_until_check(self, krylov: Krylov) -> int:
        """Far from the tolerance, a check would be a waste."""
        return max(2, krylov.iterations // (8 if self.error < 10 * self._rtol else 3))

    def settled(self, krylov: Krylov, pairs: RitzPairs) -> bool:
        self.modes = ritz_modes(krylov, pairs)
        self.error = self._error_of(self.modes, pairs)
        return self.error <= self._rtol


def converged_modes(
    krylov: Krylov, budget: KrylovBudget, error_of: Error, rtol: float, remedy: str
) -> Modes:
    """Grow the space until the error is within `rtol`, or warn that memory is full."""
    function = _UntilSmall(error_of, rtol)
    if not grow(krylov, function, budget.max_dimension, "Lanczos", budget.make_for):
        warn_of_full_memory(function.error, rtol, remedy)
    return function.modes


def relative_residual(modes: Modes, gains: Array) -> float:
    return float(np.linalg.norm(modes.residuals(gains)) / (np.linalg.norm(modes.coordinates) or 1))


def solve_width(kernel: Kernel) -> int:
    """How many columns to solve for together, with half of the free memory for their basis."""
    free = kernel.backend.memory().free
    widths = range(WIDEST_BLOCK, 1, -1)
    return next((w for w in widths if lanczos_bytes(kernel, w, 0, USUAL_BLOCKS) <= free / 2), 1)


def relative_leaks(modes: Modes) -> Array:
    """‖Θu − λu‖/λ for each Ritz pair. The error in λ is about the square of that."""
    assert modes.leak is not None
    sizes = np.maximum(modes.eigenvalues, modes.cutoff / CONVERGED) + 1e-300
    return np.asarray(np.linalg.norm(modes.leak / sizes, axis=0))


def eigenvalue_counts(modes: Modes, probes: Array, n: int) -> tuple[Array, int]:
    """How many of the n eigenvalues each Ritz pair stands for, and how many top ones are single.

    `probes` holds the coordinates of random signs. A pair that has converged needs no estimate.
    """
    counts = np.square(probes).mean(axis=1)
    doubtful = (relative_leaks(modes) > CONVERGED) | (counts > 5) | (modes.eigenvalues == 0)
    rest = int(np.flatnonzero(np.append(True, doubtful))[-1])
    if rest and counts[:rest].any():
        counts[:rest] *= (n - len(counts) + rest) / counts[:rest].sum()
        counts[rest:] = 1
    elif len(counts) == n:
        counts[:] = 1
    return counts, len(counts) - rest
