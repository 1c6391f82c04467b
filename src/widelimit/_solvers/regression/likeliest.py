"""The likeliest ridges of a large Gaussian process, only as accurately as that choice needs.

The noise of the probes costs about a tenth of a unit in each output's log likelihood.
"""

from __future__ import annotations

import math

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._runtime import log
from widelimit._runtime.memory import accounting
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.cholesky import factor_of, least_safe_ridge
from widelimit._solvers.converged_modes import (
    converged_modes,
    eigenvalue_counts,
    rounded_if_possible,
)
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.modes import Modes, SlowConvergence
from widelimit._solvers.regression.fitting import flow
from widelimit._solvers.regression.likelihood import MOST_RIDGE, Likelihood, Prior
from widelimit._types import Array

PROBES = 4
# Each quadratic form in (K + ridge·I)⁻¹ is bounded to this share of its own sampling noise.
OF_SAMPLING_NOISE = 0.5
PATIENCE = 2  # factors' worth of time, after which Lanczos hands over to them
MOST_SEARCHED = 3  # outputs, beyond which a search by factors is slower than the eigenvectors
LOG_RIDGE_TOLERANCE = 0.03


def _by_lanczos(
    kernel: Kernel, targets: Array, prior: Prior, least: float, rng: np.random.Generator
) -> Array:
    (n, k), ridges = targets.shape, np.empty(0)

    def error(modes: Modes, _: object) -> float:
        nonlocal ridges
        values, squares = modes.raw_eigenvalues, np.square(modes.coordinates)
        counts, _ = eigenvalue_counts(modes, modes.coordinates[:, k:], n)
        ridges = Likelihood(values, squares[:, :k], counts, prior).best_ridges(least)
        modes.require_resolved(flow(math.inf, ridges.min()))
        # The probes converge last at the least ridge.
        gains = 1 / (values[:, None] + np.append(ridges, [ridges.min()] * PROBES))
        residuals = modes.with_coordinates(gains * modes.coordinates).residuals(
            np.ones(len(values))
        )
        bounds = np.square(residuals) * gains[0] / ((gains * squares).sum(axis=0) + 1e-300)
        return float(bounds.max()) * math.sqrt(n)

    budget = KrylovBudget(kernel, k + PROBES, has_probes=False)
    with accounting(), budget.holding(kernel):
        krylov = Krylov(kernel, np.hstack([targets, rng.choice([-1.0, 1.0], (n, PROBES))]))
        converged_modes(krylov, budget, error, OF_SAMPLING_NOISE, "", PATIENCE * k * n**3 / 3)
    return ridges


def _by_factors(kernel: Kernel, target: Array, prior: Prior) -> float:
    """Search for one output's ridge, with an exact likelihood at each that is tried."""
    from scipy.optimize import minimize_scalar

    if (given := prior.given_ridges) is not None:
        return float(given[0])

    def unlikeliness(log_ridge: float) -> float:
        factor = factor_of(kernel.dense(), ridge := math.exp(log_ridge), kernel.backend)
        assert factor
        squares = (target * factor.solve(target)).sum(axis=0)
        return -float(prior.log_likelihoods(ridge, squares, factor.log_determinant())[0])

    # No maximum lies above these, as in `Likelihood.best_ridges`.
    most = max(MOST_RIDGE * float(kernel.diagonal().sum()), 2 * float(np.square(target).sum()))
    ends = math.log(least_safe_ridge(kernel)), math.log(most)
    # Targets without noise are common, and their best ridge is the least.
    if unlikeliness(ends[0]) < unlikeliness(ends[0] + 0.5):
        return least_safe_ridge(kernel)
    options = {"xatol": LOG_RIDGE_TOLERANCE}
    return math.exp(minimize_scalar(unlikeliness, bounds=ends, options=options).x)


def likeliest_ridges(
    kernel: Kernel, targets: Array, prior: Prior, rng: np.random.Generator
) -> Array | None:
    """Return each output's ridge, or None if the kernel's eigenvalues are needed."""
    k, least = targets.shape[1], least_safe_ridge(kernel)
    try:
        ridges = rounded_if_possible(
            kernel, lambda own: _by_lanczos(own, targets, prior, least, rng)
        )
    except SlowConvergence:
        log.info("Lanczos converges slowly here, so the noise is chosen by a dense solver")
        ridges = None
    if ridges is None and k <= MOST_SEARCHED:
        ridges = np.array(
            [_by_factors(kernel, targets[:, [each]], prior.of_output(each)) for each in range(k)]
        )
    if ridges is None or prior.noise is None:
        return ridges
    # A given noise is kept, however small, so its best ridge may lie below any that was tried.
    at_least = (ridges > 0) & (ridges < 1.1 * least)
    return None if at_least.any() else ridges
