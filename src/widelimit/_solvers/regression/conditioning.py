"""A Gaussian process, conditioned on its training rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widelimit._errors import InputError, report_inaccuracy
from widelimit._kernels.exact import ExactKernel
from widelimit._runtime.memory import accounting, ledger
from widelimit._runtime.progress import progress
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.choice import ALWAYS_DENSE, by_eigenvectors, by_factors, cheapest
from widelimit._solvers.cholesky import LEAST_IN_CUTOFFS, Factor, accurate_factor
from widelimit._solvers.converged_modes import (
    WIDEST_BLOCK,
    ErrorEstimate,
    converged_modes,
    eigenvalue_counts,
    relative_residual,
    solve_width,
)
from widelimit._solvers.initial import PROBES
from widelimit._solvers.krylov import Krylov, lanczos_flops
from widelimit._solvers.modes import Modes
from widelimit._solvers.regression.distinct_rows import first_occurrences
from widelimit._solvers.regression.likeliest import likeliest_ridges
from widelimit._solvers.regression.likelihood import Likelihood, Prior
from widelimit._solvers.regression.scaling import mean_and_deviation
from widelimit._types import Array, DeviceArray
from widelimit._wording import named

# The tolerance of the probes' relative residual. Its square is about the error in each logarithm of
# the log-determinant.
PROBE_RTOL = 1e-2
MOST_ROWS = 4096  # the most new rows in a batch of the dense solver
REMEDY, USE_LANCZOS = "or give a larger noise", "Use " + named("solver", "lanczos")

USUAL_BLOCKS = 60  # of a Lanczos solve


class Explained(NamedTuple):
    """What the training rows explain of some new rows, with a row for each ridge.

    Attributes:
        variances: The diagonal of K*(K + ridge·I)⁻¹K*ᵀ.
        residuals: The norms of those solves' residuals.
        solved: Returns (K + ridge·I)⁻¹K*ᵀ, at the first ridge.
    """

    variances: Array
    residuals: Array
    solved: Callable[[], Array]


# Gets K* for some new rows, and their prior variances.
Explain = Callable[[DeviceArray, Array], Explained]


def _explained_by_modes(modes: Modes, ridges: Array) -> Explained:
    """The modes have K*ᵀ for their start vectors."""
    gains = 1 / (modes.raw_eigenvalues + ridges[:, None])
    residuals = np.array([modes.residuals(each) for each in gains])
    return Explained(
        gains @ np.square(modes.coordinates), residuals, lambda: modes.dual_weights(gains[0])
    )


def _explained_by_factor(factor: Factor, cross: DeviceArray, prior: Array) -> Explained:
    backend, whitened = factor.backend, factor.whiten(cross.T)
    variances = backend.host((whitened.T[:, None] @ whitened.T[:, :, None])[:, 0, 0])[None]
    return Explained(variances, 0 * variances, lambda: backend.host(factor.unwhiten(whitened)))


class Conditioned(NamedTuple):
    """The posterior at some new rows. The prior's three fields have an entry for each output."""

    mean: Array
    spread: Array  # the variances, with a column for each output, or the whole covariance matrix
    noise: Array
    scale: Array
    prior_mean: Array
    log_likelihood: float
    errors: dict[str, Array]  # half-widths by name; empty for the dense solver
    solver: str


class Process:
    """A Gaussian process with a prior kernel on the training rows X, and their targets.

    `noise` has a variance for each output. If it is None, they maximise the marginal likelihood.
    If it `fits_prior`, each output's prior has that output's mean, and the kernel times the
    likeliest scale. The work is then done on standardised targets. The solves are with the kernel
    plus a ridge, which is the noise over the scale.
    """

    def __init__(
        self,
        kernel: ExactKernel,
        X: Array,
        targets: Array,
        noise: Array | None,
        fits_prior: bool,
        rtol: float,
    ) -> None:
        self._kernel, self._rtol = kernel, rtol
        self._origins, self._units = np.zeros(targets.shape[1]), np.ones(targets.shape[1])
        if fits_prior:
            self._origins, self._units = _origins_and_units(targets)
        self._targets = (targets - self._origins) / self._units
        self._given_noise = None if noise is None else noise / np.square(self._units)
        self._prior = Prior(len(kernel), self._given_noise, fits_prior)
        self._whole = False  # whether the whole covariance is wanted, which takes a single output
        self._repeats = int(np.count_nonzero(first_occurrences(X) != np.arange(len(X))))

    def _likelihood(self, modes: Modes, counts: Array) -> Likelihood:
        squares = np.square(modes.coordinates[:, : len(self._units)])
        return Likelihood(modes.raw_eigenvalues, squares, counts, self._prior)

    def _least_eigenvalue(self, modes: Modes) -> float:
        return 0.0 if self._repeats else float(modes.raw_eigenvalues[0])

    def _ridges(self, modes: Modes, likelihood: Likelihood) -> Array:
        least = _least_accurate_ridge(modes)
        if (noise := self._given_noise) is not None and noise.any():
            # A given noise is kept, however small. `_check_ridges` judges the ridge that follows.
            largest_scale = 2 * len(self._kernel) / max(self._least_eigenvalue(modes), least)
            least = min(modes.cutoff / 2 or least, float(noise[noise > 0].min()) / largest_scale)
        return likelihood.best_ridges(max(least, 1e-200))

    def _check_ridges(self, modes: Modes, likelihood: Likelihood, ridges: Array) -> None:
        """Refuse a given noise that leaves the kernel singular, and warn if it nearly does."""
        least, output = _least_accurate_ridge(modes), int(ridges.argmin())
        smallest = float(ridges[output]) + self._least_eigenvalue(modes)
        # The margin admits a noise that was chosen at `least`, and is given back after rounding.
        if self._given_noise is None or smallest >= 0.9 * least:
            return
        variances = np.square(self._units)
        noise = float(f"{self._given_noise[output] * variances[output]:.12g}")
        squares = likelihood.squares(np.full(len(ridges), least))
        scales = self._prior._replace(noise=None).scales(least, squares) * variances
        enough = 2 * least * scales.max()
        if smallest <= modes.cutoff:
            cause = "is singular to rounding"
            if self._repeats:
                cause += f", with {self._repeats} repeated rows"
            raise InputError(
                named("noise", noise)
                + f" is too small, since the kernel {cause}. Use "
                + named("noise", "auto")
                + f", or at least {enough:.1e}."
            )
        report_inaccuracy(
            modes.cutoff / smallest,
            f"The kernel is nearly singular, so with noise={noise:g} the result may be off by "
            f"{modes.cutoff / smallest:.0e} of itself. Use at least {enough:.1e}.",
            "noise",
        )

    def _in_target_units(
        self, mean: Array, spread: Array, ridges: Array, scales: Array, total: float, solver: str
    ) -> Conditioned:
        """The result, from the `mean` and the `spread` of the solves. It changes both in place.

        `total` is the log likelihood of the standardised targets.
        """
        scales = scales * np.square(self._units)
        mean *= self._units
        mean += self._origins
        spread *= scales
        total -= len(self._kernel) * float(np.log(self._units).sum())
        return Conditioned(mean, spread, scales * ridges, scales, self._origins, total, {}, solver)

    def _allocate_spread(self, X: Array, whole: bool) -> Array:
        """Allocate the variances of the rows X, or their `whole` covariance, within the budget."""
        m, k = len(X), self._targets.shape[1]
        work = f"The {'covariance' if whole else 'posterior'} of {m} rows"
        columns = m if whole else k
        needed = 8 * m * (5 * k + columns + 1)
        ledger().hold(needed, work, "Use fewer rows at a time")
        self._whole = whole
        return np.empty((m, columns))

    def _new_rows(
        self, X: Array, spread: Array, weights: Array, explain: Explain, most: int
    ) -> tuple[Array, Array, Array]:
        """Fill `spread` for the rows X, in batches of at most `most`.

        It returns each row's posterior mean, its prior variance, and the squared residual of the
        solve for its variance.
        """
        kernel, backend = self._kernel, self._kernel.backend
        weights = backend.asarray(weights)
        mean, prior = np.empty((len(X), weights.shape[1])), np.empty(len(X))
        squared_residuals = np.empty_like(mean)
        row_bytes = 8 * (6 * len(kernel) + (4 * len(X) if self._whole else 0))
        batches = list(backend.memory().batches(len(X), row_bytes + kernel.samples.row_bytes, most))
        with progress("Posterior", len(batches), "batches") as advance:
            for rows in batches:
                with accounting():
                    new = kernel.cross(X[rows])
                    cross, prior[rows] = new.dense(), new.diagonal()
                    mean[rows] = backend.host(cross @ weights)
                    found = explain(cross, prior[rows])
                    variances = np.maximum(prior[rows] - found.variances, 0)
                    squared_residuals[rows] = np.square(found.residuals).T
                    if self._whole:
                        self._covariances(X, rows, found.solved(), variances[0], spread)
                    else:
                        spread[rows] = variances.T
                del cross, found
                advance()
        return mean, prior, squared_residuals

    def _covariances(
        self, X: Array, rows: slice, solved: Array, variances: Array, out: Array
    ) -> None:
        """Write to `out` the covariances of these rows with one another and with earlier rows.

        `solved` is (K + ridge·I)⁻¹K*ᵀ for these rows.
        """
        kernel, backend = self._kernel, self._kernel.backend
        earlier = X[: rows.stop]
        prior = backend.host(kernel.on(X[rows]).cross(earlier).dense())
        block = prior - backend.host(kernel.cross(earlier).matmul(backend.asarray(solved)))
        block[rows] = (block[rows] + block[rows].T) / 2
        np.fill_diagonal(block[rows], variances)
        out[: rows.stop, rows], out[rows, : rows.stop] = block, block.T

    def _by_factors(self, X: Array, spread: Array, rng: np.random.Generator) -> Conditioned | None:
        """Factor the kernel once for each different ridge, unless that is too nearly singular."""
        kernel, targets, ridges = self._kernel, self._targets, self._prior.given_ridges
        if ridges is None:
            ridges = likeliest_ridges(kernel, targets, self._prior, rng)
        if ridges is None:
            return None
        mean, (squares, log_determinants) = (
            np.empty((len(X), len(ridges))),
            np.empty((2, len(ridges))),
        )
        for ridge in np.unique(ridges):
            if (factor := accurate_factor(kernel, ridge)) is None:
                return None
            own = np.flatnonzero(ridges == ridge)
            weights = factor.solve(targets[:, own])
            squares[own] = (targets[:, own] * weights).sum(axis=0)
            log_determinants[own] = factor.log_determinant()
            shared = spread if self._whole else np.empty((len(X), 1))
            with accounting():
                kernel.backend.memory().hold(factor.lower.nbytes, "The posterior", USE_LANCZOS)
                explain = functools.partial(_explained_by_factor, factor)
                mean[:, own], *_ = self._new_rows(X, shared, weights, explain, MOST_ROWS)
            if not self._whole:
                spread[:, own] = shared
            del factor, explain
        total = float(self._prior.log_likelihoods(ridges, squares, log_determinants).sum())
        scales = self._prior.scales(ridges, squares)
        return self._in_target_units(mean, spread, ridges, scales, total, "dense")

    def _by_eigenvectors(self, X: Array, spread: Array) -> Conditioned:
        kernel, backend, n = self._kernel, self._kernel.backend, len(self._kernel)
        modes, vectors = dense.decompose(kernel, self._targets)
        likelihood = self._likelihood(modes, np.ones(n))
        ridges = self._ridges(modes, likelihood)
        self._check_ridges(modes, likelihood, ridges)
        backend.memory().hold(8 * n * n, "The posterior", USE_LANCZOS)

        def explain(cross: DeviceArray, prior: Array) -> Explained:
            return _explained_by_modes(
                modes.with_coordinates(backend.host(cross @ vectors).T), ridges
            )

        weights = _solutions(modes, ridges).dual_weights(np.ones(n))
        mean, *_ = self._new_rows(X, spread, weights, explain, MOST_ROWS)
        fitted = ridges, likelihood.scales(ridges), likelihood.total(ridges)
        return self._in_target_units(mean, spread, *fitted, "dense")

    def _by_lanczos(
        self, X: Array, spread: Array, rng: np.random.Generator, patience: float
    ) -> Conditioned:
        kernel, (n, k) = self._kernel, self._targets.shape
        kernel.diagonal()
        width = solve_width(kernel)
        budget = KrylovBudget(kernel, max(width, k + PROBES), share=7 / 8, has_probes=False)

        def converged(start: Array, error: ErrorEstimate) -> Modes:
            share = start.shape[1] / (k + PROBES + len(X))
            krylov = Krylov(kernel, start)
            return converged_modes(krylov, budget, error, self._rtol, REMEDY, share * patience)

        def likelihood_of(modes: Modes, probes: Array | slice = slice(None)) -> Likelihood:
            counts, _ = eigenvalue_counts(modes, modes.coordinates[:, k:][:, probes], n)
            return self._likelihood(modes, counts)

        def error(modes: Modes, _: object) -> float:
            ridges = np.maximum(self._ridges(modes, likelihood_of(modes)), modes.cutoff or 1e-100)
            residuals = _solutions(modes, ridges).residuals(np.ones(len(modes.eigenvalues)))
            of_labels = np.linalg.norm(residuals) / (np.linalg.norm(self._targets) or 1)
            # The probes converge last at the least ridge.
            probes = modes.with_coordinates(modes.coordinates[:, k:])
            of_probes = relative_residual(probes, 1 / (modes.raw_eigenvalues + ridges.min()))
            return max(float(of_labels), of_probes * self._rtol / PROBE_RTOL)

        start = np.hstack([self._targets, rng.choice([-1.0, 1.0], (n, PROBES))])
        with budget.holding(kernel):
            if self._repeats and self._given_noise is not None and not self._given_noise.all():
                # The kernel is singular, so refuse after one check.
                modes = converged_modes(Krylov(kernel, start), budget, lambda *_: 0, 1, "")
                self._check_ridges(modes, likelihood_of(modes), self._given_noise)
            modes = converged(start, error)
            likelihood = likelihood_of(modes)
            ridges = self._ridges(modes, likelihood)
            self._check_ridges(modes, likelihood, ridges)
            least_eigenvalue = ridges + self._least_eigenvalue(modes)
            without_each = [likelihood_of(modes, keep) for keep in ~np.eye(PROBES, dtype=bool)]
            errors = self._errors_of_probes(modes, without_each, ridges)
            solutions, ones = _solutions(modes, ridges), np.ones(len(modes.eigenvalues))
            residuals, weights = solutions.residuals(ones), solutions.dual_weights(ones)
            del modes, solutions

            def explain(cross: DeviceArray, prior: Array) -> Explained:
                def error(modes: Modes, _: object) -> float:
                    gains = 1 / (modes.raw_eigenvalues + ridges.min())
                    largest = np.square(modes.residuals(gains)).max() / least_eigenvalue.min()
                    # A covariance's error is linear in the residual, and a variance's quadratic.
                    return float(largest / (prior.max() or 1)) ** (0.5 if self._whole else 1)

                return _explained_by_modes(converged(kernel.backend.host(cross).T, error), ridges)

            mean, prior, squared_residuals = self._new_rows(X, spread, weights, explain, width)
        variances = spread.diagonal()[:, None] if self._whole else spread
        unconverged = squared_residuals / least_eigenvalue
        explained = prior[:, None] - variances + unconverged
        errors["mean"] = np.sqrt(explained / least_eigenvalue) * residuals * self._units
        errors["std"] = np.sqrt(variances) - np.sqrt(np.maximum(variances - unconverged, 0))
        fitted = ridges, likelihood.scales(ridges), likelihood.total(ridges)
        found = self._in_target_units(mean, spread, *fitted, "lanczos")
        errors["std"] *= np.sqrt(found.scale)
        return found._replace(errors=errors)

    def _errors_of_probes(
        self, modes: Modes, without_each: list[Likelihood], ridges: Array
    ) -> dict[str, Array]:
        """The error bars that come from the likelihoods that each leave out one probe."""
        own_ridges = np.array([self._ridges(modes, each) for each in without_each])
        pairs = zip(without_each, own_ridges, strict=True)
        scales = np.array([each.scales(own) for each, own in pairs])
        totals = np.array([each.total(ridges) for each in without_each])
        return {
            "noise": _jackknife_error_bar(scales * own_ridges) * np.square(self._units),
            "scale": _jackknife_error_bar(scales) * np.square(self._units),
            "log_marginal_likelihood": _jackknife_error_bar(totals),
        }

    def at(self, X: Array, whole: bool, solver: str, seed: int | None) -> Conditioned:
        """The posterior at the rows X, with their `whole` covariance or only their variances."""
        spread, rng = self._allocate_spread(X, whole), np.random.default_rng(seed)
        kernel, (n, k), given = self._kernel, self._targets.shape, self._prior.given_ridges
        ways = [by_eigenvectors(n, lambda: self._by_eigenvectors(X, spread))]
        count = k if given is None else len(np.unique(given))
        factors = by_factors(kernel, lambda: self._by_factors(X, spread, rng), count, len(X))
        # Eigenvalues give the exact maximum, so they choose where they are cheap or asked for.
        if given is not None or (n > ALWAYS_DENSE and solver == "auto"):
            is_quicker = factors.flops < ways[0].flops + 2 * n * n * len(X)
            ways.insert(0 if is_quicker else 1, factors)
        usual = lanczos_flops(n, k + PROBES, USUAL_BLOCKS)
        usual += lanczos_flops(n, min(len(X), WIDEST_BLOCK), USUAL_BLOCKS) * -(
            -len(X) // WIDEST_BLOCK
        )
        by_lanczos = functools.partial(self._by_lanczos, X, spread, rng)
        return cheapest(kernel, solver, ways, by_lanczos, usual)


def _origins_and_units(targets: Array) -> tuple[Array, Array]:
    """Each output's mean and deviation. A constant output takes the least deviation of the rest."""
    means, deviations = mean_and_deviation(targets)
    varying = deviations[deviations > 0]
    if not len(varying):
        raise InputError(
            "The training targets are all the same, so no scale can be fitted to them. Use more "
            "rows, or " + named("prior", "network") + ".",
            argument="data",
        )
    if max(abs(math.log10(each)) for each in varying) > 100:
        raise InputError(
            "The targets' variance is too far from 1 for float64. Rescale them.", argument="data"
        )
    return means, np.where(deviations > 0, deviations, varying.min())


def _least_accurate_ridge(modes: Modes) -> float:
    return LEAST_IN_CUTOFFS * modes.cutoff or 1e-100


def _solutions(modes: Modes, ridges: Array) -> Modes:
    """The modes with (K + ridge·I)⁻¹y for their start vectors, at each output's own ridge."""
    labels = modes.coordinates[:, : len(ridges)]
    return modes.with_coordinates(labels / (modes.raw_eigenvalues[:, None] + ridges))


def _jackknife_error_bar(without_each: Array) -> Array:
    """Two standard errors by the jackknife, from the estimates that each leave out one probe."""
    return np.asarray(2 * np.sqrt((len(without_each) - 1) * np.var(without_each, axis=0)))
