"""A Gaussian process, conditioned on its training rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widelimit._errors import AccuracyWarning, InputError, RegimeWarning, warn
from widelimit._kernels.exact import ExactKernel
from widelimit._runtime.memory import accounting, ledger
from widelimit._runtime.progress import progress
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.choice import dense_or_lanczos
from widelimit._solvers.converged_modes import (
    converged_modes,
    eigenvalue_counts,
    relative_residual,
    solve_width,
)
from widelimit._solvers.initial import PROBES
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.modes import Modes
from widelimit._solvers.regression.distinct_rows import first_occurrences
from widelimit._solvers.regression.likelihood import LEAST_VARIANCE_IN_CUTOFFS, Likelihood
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

# The tolerance of the probes' relative residual. Its square is about the error in each logarithm of
# the log-determinant.
PROBE_RTOL = 1e-2
MOST_ROWS = 4096  # the most new rows in a batch of the dense solver
REMEDY = "or give a larger noise"

# Maps K* for some new rows, and their prior variances, to the modes with K*ᵀ for start vectors.
Project = Callable[[DeviceArray, Array], Modes]


class Conditioned(NamedTuple):
    """The posterior at some new rows."""

    mean: Array
    spread: Array  # the variances, or the whole covariance matrix
    noise: float
    log_likelihood: float
    errors: dict[str, Array | float]  # half-widths by name; empty for the dense solver
    solver: str


class Process:
    """A Gaussian process with a prior kernel on the training rows X, and their targets.

    A `noise` of None is chosen to maximise the marginal likelihood.
    """

    def __init__(
        self, kernel: ExactKernel, X: Array, targets: Array, noise: float | None, rtol: float
    ) -> None:
        self._kernel, self._targets, self._given_noise, self._rtol = kernel, targets, noise, rtol
        firsts = first_occurrences(X)
        self._repeats = int(np.count_nonzero(firsts != np.arange(len(X))))
        self._duplicates = self._repeats if np.array_equal(targets[firsts], targets) else 0

    def _likelihood(self, modes: Modes, counts: Array) -> Likelihood:
        k = self._targets.shape[1]
        labels = np.square(modes.coordinates[:, :k]).sum(axis=1)
        return Likelihood(modes.raw_eigenvalues, labels, counts, k, self._duplicates)

    def _least_noise(self, modes: Modes) -> float:
        return LEAST_VARIANCE_IN_CUTOFFS * modes.cutoff or 1e-100

    def _noise(self, modes: Modes, likelihood: Likelihood) -> float:
        given = self._given_noise
        return likelihood.best_noise(self._least_noise(modes)) if given is None else given

    def _check_noise(self, modes: Modes, noise: float) -> None:
        """Refuse a noise that leaves the kernel singular, and warn of one that is unreliable."""
        least = self._least_noise(modes)
        smallest = noise + (0.0 if self._repeats else float(modes.raw_eigenvalues[0]))
        if smallest <= modes.cutoff:
            cause = "is singular to rounding"
            if self._repeats:
                cause += f", with {self._repeats} repeated rows"
            raise InputError(
                named("noise", noise)
                + f" is too small, since the kernel {cause}. Use "
                + named("noise", "auto")
                + f", or at least {2 * least:.1e}."
            )
        if self._given_noise is not None and smallest < least:
            warn(
                AccuracyWarning,
                f"The kernel is nearly singular, so with noise={noise:g} the result may be off by "
                f"{modes.cutoff / smallest:.0e} of itself. Use at least {2 * least:.1e}.",
                "noise",
            )
        if self._given_noise is None and self._duplicates:
            warn(
                RegimeWarning,
                f"{self._duplicates} rows repeat others with the same targets, so the likelihood "
                "grows without limit as the noise vanishes. The noise is chosen without that term. "
                "Drop the repeats, or give a " + named("noise") + ".",
                "noise",
            )

    def _allocate_spread(self, X: Array, whole: bool) -> Array:
        """Allocate the variances of the rows X, or their `whole` covariance, within the budget."""
        m, k = len(X), self._targets.shape[1]
        work = f"The {'covariance' if whole else 'posterior'} of {m} rows"
        ledger().hold(8 * m * (3 * k + 3 + (m if whole else 0)), work, "Use fewer rows at a time")
        return np.empty((m, m) if whole else m)

    def _new_rows(
        self, X: Array, spread: Array, weights: Array, noise: float, project: Project, most: int
    ) -> tuple[Array, Array, Array]:
        """Fill `spread` for the rows X, in batches of at most `most`.

        It returns each row's posterior mean, its prior variance, and the squared residual of the
        solve for its variance.
        """
        kernel, backend = self._kernel, self._kernel.backend
        weights = backend.asarray(weights)
        mean, (prior, squared_residuals) = (
            np.empty((len(X), weights.shape[1])),
            np.empty((2, len(X))),
        )
        row_bytes = 8 * (6 * len(kernel) + (4 * len(X) if spread.ndim == 2 else 0))
        batches = list(backend.memory().batches(len(X), row_bytes + kernel.samples.row_bytes, most))
        with progress("Posterior", len(batches), "batches") as advance:
            for rows in batches:
                with accounting():
                    new = kernel.cross(X[rows])
                    cross, prior[rows] = new.dense(), new.diagonal()
                    mean[rows] = backend.host(cross @ weights)
                    modes = project(cross, prior[rows])
                    gains = 1 / (modes.raw_eigenvalues + noise)
                    squared_residuals[rows] = np.square(modes.residuals(gains))
                    variances = np.maximum(prior[rows] - gains @ np.square(modes.coordinates), 0)
                    if spread.ndim == 1:
                        spread[rows] = variances
                    else:
                        self._covariances(X, rows, modes.dual_weights(gains), variances, spread)
                del cross, modes
                advance()
        return mean, prior, squared_residuals

    def _covariances(
        self, X: Array, rows: slice, solved: Array, variances: Array, out: Array
    ) -> None:
        """Write to `out` the covariances of these rows with one another and with earlier rows.

        `solved` is (K + noise·I)⁻¹K*ᵀ for these rows.
        """
        kernel, backend = self._kernel, self._kernel.backend
        earlier = X[: rows.stop]
        prior = backend.host(kernel.on(X[rows]).cross(earlier).dense())
        block = prior - backend.host(kernel.cross(earlier).matmul(backend.asarray(solved)))
        block[rows] = (block[rows] + block[rows].T) / 2
        np.fill_diagonal(block[rows], variances)
        out[: rows.stop, rows], out[rows, : rows.stop] = block, block.T

    def _by_dense(self, X: Array, spread: Array) -> Conditioned:
        kernel, backend, n = self._kernel, self._kernel.backend, len(self._kernel)
        modes, vectors = dense.decompose(kernel, self._targets)
        likelihood = self._likelihood(modes, np.ones(n))
        self._check_noise(modes, noise := self._noise(modes, likelihood))
        backend.memory().hold(8 * n * n, "The posterior", "Use " + named("solver", "lanczos"))

        def project(cross: DeviceArray, prior: Array) -> Modes:
            return modes.with_coordinates(backend.host(cross @ vectors).T)

        weights = modes.dual_weights(1 / (modes.raw_eigenvalues + noise))
        mean, *_ = self._new_rows(X, spread, weights, noise, project, MOST_ROWS)
        return Conditioned(mean, spread, noise, likelihood.at(noise), {}, "dense")

    def _by_lanczos(self, X: Array, spread: Array, rng: np.random.Generator) -> Conditioned:
        kernel, (n, k) = self._kernel, self._targets.shape
        kernel.diagonal()
        width = solve_width(kernel)
        budget = KrylovBudget(kernel, max(width, k + PROBES), share=7 / 8, has_probes=False)

        def likelihood_of(modes: Modes, probes: Array | slice = slice(None)) -> Likelihood:
            counts = eigenvalue_counts(modes, modes.coordinates[:, k:][:, probes], n)[0]
            return self._likelihood(modes, counts)

        def error(modes: Modes, _: object) -> float:
            noise = max(self._noise(modes, likelihood_of(modes)), modes.cutoff, 1e-100)
            gains = 1 / (modes.raw_eigenvalues + noise)
            labels, probes = (
                modes.with_coordinates(part) for part in np.split(modes.coordinates, [k], axis=1)
            )
            of_probes = relative_residual(probes, gains) * self._rtol / PROBE_RTOL
            return max(relative_residual(labels, gains), of_probes)

        start = np.hstack([self._targets, rng.choice([-1.0, 1.0], (n, PROBES))])
        with budget.holding(kernel):
            if self._repeats and self._given_noise == 0:  # singular, so refuse after one check
                self._check_noise(
                    converged_modes(Krylov(kernel, start), budget, lambda *_: 0, 1, ""), 0.0
                )
            modes = converged_modes(Krylov(kernel, start), budget, error, self._rtol, REMEDY)
            likelihood = likelihood_of(modes)
            self._check_noise(modes, noise := self._noise(modes, likelihood))
            least_eigenvalue = noise + (0.0 if self._repeats else float(modes.raw_eigenvalues[0]))
            without_each_probe = [
                likelihood_of(modes, keep) for keep in ~np.eye(PROBES, dtype=bool)
            ]
            errors: dict[str, Array | float] = {
                "noise": _jackknife_error_bar(
                    [self._noise(modes, each) for each in without_each_probe]
                ),
                "log_marginal_likelihood": _jackknife_error_bar(
                    [each.at(noise) for each in without_each_probe]
                ),
            }
            labels = modes.with_coordinates(modes.coordinates[:, :k])
            residuals = labels.residuals(1 / (labels.raw_eigenvalues + noise))
            weights = labels.dual_weights(1 / (labels.raw_eigenvalues + noise))
            del modes, labels

            def project(cross: DeviceArray, prior: Array) -> Modes:
                def error(modes: Modes, _: object) -> float:
                    gains = 1 / (modes.raw_eigenvalues + noise)
                    squared_residuals = np.square(modes.residuals(gains)) / least_eigenvalue
                    # A covariance's error is linear in the residual, and a variance's quadratic.
                    return float(
                        (squared_residuals.max() / (prior.max() or 1)) ** (1 / spread.ndim)
                    )

                start = kernel.backend.host(cross).T
                return converged_modes(Krylov(kernel, start), budget, error, self._rtol, REMEDY)

            mean, prior, squared_residuals = self._new_rows(
                X, spread, weights, noise, project, width
            )
        variances = spread if spread.ndim == 1 else spread.diagonal()
        errors["mean"] = (
            np.sqrt((prior - variances + squared_residuals / least_eigenvalue) / least_eigenvalue)[
                :, None
            ]
            * residuals
        )
        errors["std"] = np.sqrt(variances) - np.sqrt(
            np.maximum(variances - squared_residuals / least_eigenvalue, 0)
        )
        return Conditioned(mean, spread, noise, likelihood.at(noise), errors, "lanczos")

    def at(self, X: Array, whole: bool, solver: str, seed: int | None) -> Conditioned:
        """The posterior at the rows X, with their `whole` covariance or only their variances."""
        spread, rng = self._allocate_spread(X, whole), np.random.default_rng(seed)
        return dense_or_lanczos(
            self._kernel,
            solver,
            dense.dense_bytes(len(self._kernel)),
            lambda: self._by_dense(X, spread),
            lambda: self._by_lanczos(X, spread, rng),
        )


def _jackknife_error_bar(without_each: list[float]) -> float:
    """Two standard errors by the jackknife, from the estimates that each leave out one probe."""
    return 2 * math.sqrt((len(without_each) - 1) * float(np.var(without_each)))
