"""A Gaussian process, conditioned on its training rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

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
# Outputs have unequal noises if they differ by this factor, and chance is less likely than this.
UNEQUAL_RATIO, UNEQUAL_CHANCE = 2, 1e-3

# Maps K* for some new rows, and their prior variances, to the modes with K*ᵀ for start vectors.
Project = Callable[[DeviceArray, Array], Modes]


class Conditioned(NamedTuple):
    """The posterior at some new rows."""

    mean: Array
    spread: Array  # the variances, with a column for each noise, or the whole covariance matrix
    noise: Array  # one for all the outputs, or one for each
    log_likelihood: float
    errors: dict[str, Array]  # half-widths by name; empty for the dense solver
    solver: str
    unequal_noises: Array | None = None  # each output's own, if one noise suits them poorly


class Process:
    """A Gaussian process with a prior kernel on the training rows X, and their targets.

    `noise` has one variance for all the outputs, or one for each. Where it has NaN, the variance is
    chosen to maximise the marginal likelihood.
    """

    def __init__(
        self, kernel: ExactKernel, X: Array, targets: Array, noise: Array, rtol: float
    ) -> None:
        self._kernel, self._targets, self._given_noise, self._rtol = kernel, targets, noise, rtol
        self._whole = False  # whether the whole covariance is wanted, which takes a single noise
        self._automatic = bool(np.isnan(noise).all())
        firsts = first_occurrences(X)
        self._repeats = int(np.count_nonzero(firsts != np.arange(len(X))))
        self._duplicates = self._repeats if np.array_equal(targets[firsts], targets) else 0

    def _likelihoods(self, modes: Modes, counts: Array, each: bool = False) -> list[Likelihood]:
        """The likelihood of all the outputs, or of `each` one, as where each has its own noise."""
        k = self._targets.shape[1]
        squares = np.square(modes.coordinates[:, :k])
        groups = np.split(squares, k if each else len(self._given_noise), axis=1)
        return [
            Likelihood(modes.raw_eigenvalues, own.sum(axis=1), counts, len(own.T), self._duplicates)
            for own in groups
        ]

    def _least_noise(self, modes: Modes) -> float:
        return LEAST_VARIANCE_IN_CUTOFFS * modes.cutoff or 1e-100

    def _noise(self, modes: Modes, likelihoods: list[Likelihood]) -> Array:
        if not self._automatic:
            return self._given_noise
        return np.array([each.best_noise(self._least_noise(modes)) for each in likelihoods])

    def _unequal_noises(self, modes: Modes, counts: Array, shared: Array) -> Array | None:
        """Return each output's likeliest noise, if one was chosen for all and they clearly differ.

        The test is that of the likelihood ratio, which has k − 1 degrees of freedom.
        """
        from scipy.special import chdtrc

        k = self._targets.shape[1]
        if not self._automatic or len(shared) == k or self._duplicates:
            return None
        likelihoods = self._likelihoods(modes, counts, each=True)
        own = self._noise(modes, likelihoods)
        gain = _total(likelihoods, own) - _total(likelihoods, np.repeat(shared, k))
        clear = chdtrc(k - 1, max(2 * gain, 0)) < UNEQUAL_CHANCE
        return own if clear and own.max() > UNEQUAL_RATIO * own.min() else None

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
        if not self._automatic and smallest < least:
            warn(
                AccuracyWarning,
                f"The kernel is nearly singular, so with noise={noise:g} the result may be off by "
                f"{modes.cutoff / smallest:.0e} of itself. Use at least {2 * least:.1e}.",
                "noise",
            )
        if self._automatic and self._duplicates:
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
        columns = m if whole else len(self._given_noise)
        needed = 8 * m * (3 * k + 2 * len(self._given_noise) + columns + 1)
        ledger().hold(needed, work, "Use fewer rows at a time")
        self._whole = whole
        return np.empty((m, columns))

    def _new_rows(
        self, X: Array, spread: Array, weights: Array, noise: Array, project: Project, most: int
    ) -> tuple[Array, Array, Array]:
        """Fill `spread` for the rows X, in batches of at most `most`.

        It returns each row's posterior mean, its prior variance, and the squared residual of the
        solve for its variance.
        """
        kernel, backend = self._kernel, self._kernel.backend
        weights = backend.asarray(weights)
        mean, prior = np.empty((len(X), weights.shape[1])), np.empty(len(X))
        squared_residuals = np.empty((len(X), len(noise)))
        row_bytes = 8 * (6 * len(kernel) + (4 * len(X) if self._whole else 0))
        batches = list(backend.memory().batches(len(X), row_bytes + kernel.samples.row_bytes, most))
        with progress("Posterior", len(batches), "batches") as advance:
            for rows in batches:
                with accounting():
                    new = kernel.cross(X[rows])
                    cross, prior[rows] = new.dense(), new.diagonal()
                    mean[rows] = backend.host(cross @ weights)
                    modes = project(cross, prior[rows])
                    for column, gains in enumerate(1 / (modes.raw_eigenvalues + noise[:, None])):
                        squared_residuals[rows, column] = np.square(modes.residuals(gains))
                        explained = gains @ np.square(modes.coordinates)
                        variances = np.maximum(prior[rows] - explained, 0)
                        if self._whole:
                            self._covariances(X, rows, modes.dual_weights(gains), variances, spread)
                        else:
                            spread[rows, column] = variances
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
        likelihoods = self._likelihoods(modes, np.ones(n))
        noise = self._noise(modes, likelihoods)
        self._check_noise(modes, float(noise.min()))
        backend.memory().hold(8 * n * n, "The posterior", "Use " + named("solver", "lanczos"))

        def project(cross: DeviceArray, prior: Array) -> Modes:
            return modes.with_coordinates(backend.host(cross @ vectors).T)

        weights = np.hstack([own.dual_weights(gains) for own, gains in _by_noise(modes, noise)])
        mean, *_ = self._new_rows(X, spread, weights, noise, project, MOST_ROWS)
        unequal = self._unequal_noises(modes, np.ones(n), noise)
        return Conditioned(mean, spread, noise, _total(likelihoods, noise), {}, "dense", unequal)

    def _by_lanczos(self, X: Array, spread: Array, rng: np.random.Generator) -> Conditioned:
        kernel, (n, k) = self._kernel, self._targets.shape
        kernel.diagonal()
        width = solve_width(kernel)
        budget = KrylovBudget(kernel, max(width, k + PROBES), share=7 / 8, has_probes=False)

        def counts_of(modes: Modes, probes: Array | slice = slice(None)) -> Array:
            return np.asarray(eigenvalue_counts(modes, modes.coordinates[:, k:][:, probes], n)[0])

        def error(modes: Modes, _: object) -> float:
            # The least noise converges last.
            noise = self._noise(modes, self._likelihoods(modes, counts_of(modes))).min()
            gains = 1 / (modes.raw_eigenvalues + max(noise, modes.cutoff, 1e-100))
            labels, probes = (
                modes.with_coordinates(part) for part in np.split(modes.coordinates, [k], axis=1)
            )
            of_probes = relative_residual(probes, gains) * self._rtol / PROBE_RTOL
            return max(relative_residual(labels, gains), of_probes)

        start = np.hstack([self._targets, rng.choice([-1.0, 1.0], (n, PROBES))])
        with budget.holding(kernel):
            if (
                self._repeats and self._given_noise.min() == 0
            ):  # singular, so refuse after one check
                self._check_noise(
                    converged_modes(Krylov(kernel, start), budget, lambda *_: 0, 1, ""), 0.0
                )
            modes = converged_modes(Krylov(kernel, start), budget, error, self._rtol, REMEDY)
            likelihoods = self._likelihoods(modes, counts_of(modes))
            noise = self._noise(modes, likelihoods)
            self._check_noise(modes, least_noise := float(noise.min()))
            unequal = self._unequal_noises(modes, counts_of(modes), noise)
            least_eigenvalue = noise + (0.0 if self._repeats else float(modes.raw_eigenvalues[0]))
            without_each_probe = [
                self._likelihoods(modes, counts_of(modes, keep))
                for keep in ~np.eye(PROBES, dtype=bool)
            ]
            errors = {
                "noise": _jackknife_error_bar(
                    [self._noise(modes, each) for each in without_each_probe]
                ),
                "log_marginal_likelihood": _jackknife_error_bar(
                    [_total(each, noise) for each in without_each_probe]
                ),
            }
            labels = _by_noise(modes.with_coordinates(modes.coordinates[:, :k]), noise)
            residuals = np.hstack([own.residuals(gains) for own, gains in labels])
            weights = np.hstack([own.dual_weights(gains) for own, gains in labels])
            del modes, labels

            def project(cross: DeviceArray, prior: Array) -> Modes:
                def error(modes: Modes, _: object) -> float:
                    gains = 1 / (modes.raw_eigenvalues + least_noise)
                    largest = np.square(modes.residuals(gains)).max() / least_eigenvalue.min()
                    # A covariance's error is linear in the residual, and a variance's quadratic.
                    return float(largest / (prior.max() or 1)) ** (0.5 if self._whole else 1)

                start = kernel.backend.host(cross).T
                return converged_modes(Krylov(kernel, start), budget, error, self._rtol, REMEDY)

            mean, prior, squared_residuals = self._new_rows(
                X, spread, weights, noise, project, width
            )
        variances = spread.diagonal()[:, None] if self._whole else spread
        unconverged = squared_residuals / least_eigenvalue
        explained = prior[:, None] - variances + unconverged
        errors["mean"] = np.sqrt(explained / least_eigenvalue) * residuals
        errors["std"] = np.sqrt(variances) - np.sqrt(np.maximum(variances - unconverged, 0))
        total = _total(likelihoods, noise)
        return Conditioned(mean, spread, noise, total, errors, "lanczos", unequal)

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


def _total(likelihoods: list[Likelihood], noise: Array) -> float:
    return sum(each.at(own) for each, own in zip(likelihoods, noise.tolist(), strict=True))


def _by_noise(labels: Modes, noise: Array) -> list[tuple[Modes, Array]]:
    """Split the targets' modes by their noise, and give each part's gains 1/(λ + noise)."""
    parts = np.split(labels.coordinates, len(noise), axis=1)
    return [
        (labels.with_coordinates(part), 1 / (labels.raw_eigenvalues + own))
        for part, own in zip(parts, noise, strict=True)
    ]


def _jackknife_error_bar(without_each: list[Any]) -> Array:
    """Two standard errors by the jackknife, from the estimates that each leave out one probe."""
    return np.asarray(2 * np.sqrt((len(without_each) - 1) * np.var(without_each, axis=0)))
