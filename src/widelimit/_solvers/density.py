"""A kernel's eigenvalues, and the labels' shares along them."""

from __future__ import annotations

import numpy as np

from widelimit._kernels.exact import ExactKernel
from widelimit._results.data_spectrum import DataSpectrum
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.choice import by_eigenvectors, cheapest
from widelimit._solvers.converged_modes import (
    CONVERGED,
    converged_modes,
    eigenvalue_counts,
    relative_ritz_residuals,
)
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.modes import Modes
from widelimit._types import Array

DENSE_ROWS = 3000  # up to this many rows, finding all the eigenvalues takes a few seconds
PROBES = 16  # vectors of random signs, which estimate the density
LEADING = 50  # how many of the largest eigenvalues Lanczos must converge
FEWEST_BLOCKS = 30  # with this many, the estimated distribution rises in steps of a few per cent


def _as_spectrum(
    modes: Modes, targets: Array, counts: Array, leading: int, norm: float, solver: str
) -> DataSpectrum:
    """Assemble the result from the modes, and from the kernel's Frobenius `norm`.

    `counts` is how many eigenvalues each mode stands for, from the largest down, and the first
    `leading` modes are single eigenvalues.
    """
    nodes = modes.eigenvalues[::-1].copy()
    labels = np.square(modes.coordinates[::-1, : targets.shape[1]]).sum(axis=1)
    scale = norm * float(np.linalg.norm(targets.T @ targets))
    alignment = float(labels @ nodes) / scale if scale else 0.0
    labels /= labels.sum() or 1
    found = nodes[:leading], labels[:leading], alignment, nodes, counts / counts.sum(), labels
    return DataSpectrum(*found, solver)


def _by_dense(kernel: ExactKernel, targets: Array) -> DataSpectrum:
    modes, n = dense.decompose(kernel, targets)[0], len(kernel)
    norm = modes.top * float(np.linalg.norm(modes.raw_eigenvalues / (modes.top or 1)))
    return _as_spectrum(modes, targets, np.ones(n), n, norm, "dense")


def _by_lanczos(kernel: ExactKernel, targets: Array, seed: int | None) -> DataSpectrum:
    (n, k), rng = targets.shape, np.random.default_rng(seed)
    kernel.diagonal()
    budget = KrylovBudget(kernel, k + PROBES, has_probes=False)
    krylov = Krylov(kernel, np.hstack([targets, rng.choice([-1.0, 1.0], (n, PROBES))]))

    def error(modes: Modes, _: object) -> float:
        worst = float(relative_ritz_residuals(modes)[-LEADING:].max())
        if krylov.iterations < FEWEST_BLOCKS and krylov.block_size:
            return max(worst, 2 * CONVERGED)  # above the tolerance, so that the space keeps growing
        return worst

    with budget.holding(kernel):
        modes, norm = (
            converged_modes(krylov, budget, error, CONVERGED, "or use fewer rows"),
            kernel.norm(),
        )
    counts, leading = eigenvalue_counts(modes, modes.coordinates[:, k:], n)
    return _as_spectrum(modes, targets, counts[::-1], max(leading, 1), norm, "lanczos")


def data_spectrum(
    kernel: ExactKernel, targets: Array, solver: str, seed: int | None
) -> DataSpectrum:
    targets = targets / (np.abs(targets).max() or 1)
    return cheapest(
        kernel,
        "lanczos" if solver == "auto" and len(kernel) > DENSE_ROWS else solver,
        [by_eigenvectors(len(kernel), lambda: _by_dense(kernel, targets))],
        lambda _: _by_lanczos(kernel, targets, seed),
    )
