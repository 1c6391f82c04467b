"""A kernel's eigenvalues, and the labels' shares along them."""

from __future__ import annotations

import numpy as np

from widelimit._kernels.exact import ExactKernel
from widelimit._results.data_spectrum import DataSpectrum
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.choice import dense_or_lanczos
from widelimit._solvers.converged_modes import (
    CONVERGED,
    converged_modes,
    eigenvalue_counts,
    relative_leaks,
)
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.modes import Modes
from widelimit._types import Array

DENSE_ROWS = 3000  # up to which all the eigenvalues take a few seconds
PROBES, LEADING = 16, 50
FEWEST_BLOCKS = 30  # which make the steps of the density a few per cent high


def _described(
    modes: Modes, targets: Array, counts: Array, leading: int, norm: float, solver: str
) -> DataSpectrum:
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
    return _described(modes, targets, np.ones(n), n, norm, "dense")


def _by_lanczos(kernel: ExactKernel, targets: Array, seed: int | None) -> DataSpectrum:
    (n, k), rng = targets.shape, np.random.default_rng(seed)
    kernel.diagonal()
    budget = KrylovBudget(kernel, k + PROBES, probed=False)
    krylov = Krylov(kernel, np.hstack([targets, rng.choice([-1.0, 1.0], (n, PROBES))]))

    def error(modes: Modes, _: object) -> float:
        too_few = krylov.iterations < FEWEST_BLOCKS and krylov.block_size
        return max(float(relative_leaks(modes)[-LEADING:].max()), 2 * CONVERGED * bool(too_few))

    with budget.holding(kernel):
        modes, norm = (
            converged_modes(krylov, budget, error, CONVERGED, "or use fewer rows"),
            kernel.norm(),
        )
    counts, leading = eigenvalue_counts(modes, modes.coordinates[:, k:], n)
    return _described(modes, targets, counts[::-1], max(leading, 1), norm, "lanczos")


def data_spectrum(
    kernel: ExactKernel, targets: Array, solver: str, seed: int | None
) -> DataSpectrum:
    targets = targets / (np.abs(targets).max() or 1)
    return dense_or_lanczos(
        kernel,
        "lanczos" if solver == "auto" and len(kernel) > DENSE_ROWS else solver,
        dense.dense_bytes(len(kernel)),
        lambda: _by_dense(kernel, targets),
        lambda: _by_lanczos(kernel, targets, seed),
    )
