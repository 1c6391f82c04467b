"""Solves with Θ + ridge, by its Cholesky factor, in a twentieth of the eigenvectors' time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._backends.cpu import PANEL, WHOLE_FACTOR, Backend
from widelimit._kernels.kernel import Kernel
from widelimit._solvers.modes import (
    CHUNK_ARRAYS,
    EPSILON,
    INACCURATE_SHARE,
    chunk_values,
    entry_noise,
)
from widelimit._types import Array, DeviceArray

MOST_LEFT_OUT = 2000  # rows, for which the diagonal of the inverse is found
# The least eigenvalue of Θ + ridge must be this many times the rounding in Θ's to be accurate.
LEAST_IN_CUTOFFS = 1e3
SMALL_TRIANGLE = 100  # rows
INVERSE_ITERATIONS, TRIED_VECTORS = 3, 4  # which find the least eigenvalue to a factor of about 3


def factor_bytes(kernel: Kernel) -> int:
    """The memory for a factor and the work with it. Only the CPU factors a matrix in place."""
    n, copies = len(kernel), 1 if kernel.backend.name == "cpu" else 2
    working = 2 * PANEL * n if n > WHOLE_FACTOR else 3 * min(n, MOST_LEFT_OUT) ** 2
    return 8 * (copies * n * n + working + CHUNK_ARRAYS * chunk_values())


def least_safe_ridge(kernel: Kernel) -> float:
    """The ridge from which a factor is accurate, however singular the kernel is."""
    trace = float(kernel.diagonal().sum())
    cutoff = max(len(kernel) * EPSILON * trace, entry_noise(kernel))
    return max(LEAST_IN_CUTOFFS * cutoff, INACCURATE_SHARE * trace, 1e-100)


class Factor(NamedTuple):
    """A = Θ + ridge = LLᵀ. Its solves may overwrite their argument."""

    backend: Backend
    lower: DeviceArray

    def whiten(self, right: DeviceArray) -> DeviceArray:
        """L⁻¹ @ right."""
        return self.backend.solve_lower(self.lower, right)

    def unwhiten(self, whitened: DeviceArray) -> DeviceArray:
        """L⁻ᵀ @ whitened."""
        return self.backend.solve_lower(self.lower, whitened, transposed=True)

    def solve(self, right: Array) -> Array:
        """A⁻¹ @ right, for an array on the host, which is left as it is."""
        return self.backend.host(self.unwhiten(self.whiten(self.backend.asarray(right.copy()))))

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.backend.host(self.lower.diagonal())).sum())

    def _invert(self, lower: DeviceArray, out: DeviceArray) -> None:
        """Invert by halves, with NumPy's products, which let other threads run meanwhile."""
        if len(lower) <= SMALL_TRIANGLE:
            out[...] = self.backend.solve_lower(lower, self.backend.asarray(np.eye(len(lower))))
            return
        top, bottom = slice(len(lower) // 2), slice(len(lower) // 2, None)
        self._invert(lower[top, top], out[top, top])
        self._invert(lower[bottom, bottom], out[bottom, bottom])
        out[bottom, top] -= out[bottom, bottom] @ (lower[bottom, top] @ out[top, top])

    def inverse_diagonal(self, count: int) -> Array:
        """The last `count` entries on the diagonal of A⁻¹, which need only that corner of L."""
        inverse = self.backend.xp.zeros((count, count), np.float64)
        self._invert(self.lower[-count:, -count:], inverse)
        inverse *= inverse
        return self.backend.host(inverse.sum(axis=0))

    def least_eigenvalue(self) -> float:
        """Estimate A's, from above."""
        vectors = np.random.default_rng(0).standard_normal((len(self.lower), TRIED_VECTORS))
        for _ in range(INVERSE_ITERATIONS):
            vectors = self.solve(vectors / np.abs(vectors).max())
        # A Rayleigh quotient of A⁻¹, for each vector.
        vectors /= np.abs(vectors).max()
        return float((np.square(vectors).sum(0) / (vectors * self.solve(vectors)).sum(0)).min())


def factor_of(matrix: DeviceArray, ridge: float, backend: Backend) -> Factor | None:
    """Factor matrix + ridge, which it overwrites. None means that rounding makes it indefinite."""
    backend.xp.fill_diagonal(matrix, matrix.diagonal() + ridge)
    lower = backend.cholesky(matrix)
    return None if lower is None else Factor(backend, lower)


def accurate_factor(kernel: Kernel, ridge: float) -> Factor | None:
    """Factor Θ + ridge, or return None if it is so nearly singular that eigenvalues are needed."""
    factor, least = factor_of(kernel.dense(), ridge, kernel.backend), least_safe_ridge(kernel)
    if factor is None or not (ridge >= least or factor.least_eigenvalue() > 3 * least):
        return None
    return factor
