"""A fitted kernel regression, which the scikit-learn estimators wrap."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from widelimit._backends import Backend
from widelimit._checks import is_sparse
from widelimit._descriptions.network import Network, lower
from widelimit._kernels.exact import ExactKernel, exact_kernels
from widelimit._kernels.kernel import Kernel, KernelPair
from widelimit._kernels.weighted import weighted
from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.choice import by_eigenvectors, by_factors, cheapest
from widelimit._solvers.cholesky import MOST_LEFT_OUT, accurate_factor
from widelimit._solvers.converged_modes import converged_modes, relative_residual, solve_width
from widelimit._solvers.krylov import Krylov, lanczos_flops
from widelimit._solvers.problem import DEFAULT_RTOL
from widelimit._solvers.regression import calibration
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.fitting import (
    Fit,
    Wanted,
    fit_by_eigenvectors,
    fit_by_factors,
    flow,
)
from widelimit._solvers.regression.scaling import FeatureScaling
from widelimit._solvers.regression.tiled_fit import REMEDY, fit_tiled
from widelimit._solvers.variance import InitialVariance
from widelimit._stored import Stored
from widelimit._types import Array, DeviceArray, Rows

ENTRIES_PER_BATCH = 2**24  # the most kernel entries in a batch of new rows
ARRAYS_FOR_DEVIATION = 6  # how many arrays of a batch's size the standard deviations need
EXHAUSTIVE_ROWS = 1500  # up to which a fit leaves every row out, and is exact
USUAL_FACTORS, USUAL_BLOCKS = 4, 60  # that a choice of ridge takes, and that a Lanczos solve does
FLOAT64 = np.dtype(np.float64)

# Maps Θ*, K* and diag K** to each new row's variance between initialisations.
Variances = Callable[[DeviceArray, DeviceArray, Array], Array]
# Fills in and returns the predictions, given that and the most rows in a batch.
Stream = Callable[[Variances, int], Array]


def _variances(ck: Kernel, learned: DeviceArray, cross_ck: DeviceArray, prior: Array) -> Array:
    """Each new row's variance, where `learned` is g(Θ) Θ*ᵀ."""
    change = (learned * (ck.matmul(learned) - 2 * cross_ck.T)).sum(axis=0)
    return np.asarray(np.maximum(prior + ck.backend.host(change), 0))


def _fit(kernel: Kernel, wanted: Wanted, solver: str) -> Fit:
    assert isinstance(kernel, ExactKernel)
    (n, k), chooses = wanted.rows.targets.shape, wanted.ridge is None
    ways = [by_eigenvectors(n, lambda: fit_by_eigenvectors(kernel, wanted))]
    # Eigenvectors score every ridge on every row, so they choose where they are cheap or asked for.
    is_exhaustive = chooses and (n <= EXHAUSTIVE_ROWS or solver == "dense")
    if wanted.time == math.inf and not is_exhaustive:
        count = (USUAL_FACTORS if chooses else 1) * (
            1 + wanted.leaves_out * min(1, MOST_LEFT_OUT / n) ** 3
        )
        ways.insert(0, by_factors(kernel, lambda: fit_by_factors(kernel, wanted), count))
    usual = math.inf if n <= EXHAUSTIVE_ROWS else lanczos_flops(n, k, USUAL_BLOCKS, 4)
    return cheapest(kernel, solver, ways, functools.partial(fit_tiled, kernel, wanted), usual)


def _calibrated_slopes(kernel: Kernel, rows: DistinctRows, fit: Fit) -> Array:
    """Calibrate on the rows that were left out, and as far as rows recur, on the fitted ones."""
    assert fit.outputs is not None
    outputs, targets, weights = fit.outputs, rows.targets[fit.left_out], rows.weights[fit.left_out]
    if rows.recurrence:
        fitted = kernel.backend.host(kernel.matmul(kernel.backend.asarray(fit.weights)))
        outputs, targets = np.vstack([outputs, fitted[fit.left_out]]), np.vstack([targets, targets])
        weights = np.append(weights, rows.recurrence * weights)
    return calibration.fitted_slopes(outputs, targets, weights)


class KernelRegression(Stored):
    """Kernel regression, fitted by gradient flow for some time and with some ridge.

    It keeps only the rows and their weights, on the host, so it pickles and predicts on any back
    end. A `ridge` of None is chosen from the errors on rows that are left out.

    Attributes:
        weights: The dual weights g(Θ) y, on the distinct rows.
        slopes: The calibration that turns outputs into probabilities, if it was fitted to
            `classes`.
    """

    slopes: Array | None = None

    def __init__(
        self,
        net: Network,
        kernel: str,
        rows: DistinctRows,
        time: float,
        ridge: float | None,
        solver: str,
        classes: bool,
        backend: Backend,
    ) -> None:
        self._net, self._kernel, self._X = net, kernel, rows.X
        self._row_weights, self._time, self._solver = rows.weights, time, solver
        with accounting(), backend.running():
            trained = self._kernels(backend).ntk
            fit = _fit(trained, Wanted(rows, time, ridge, classes), solver)
            if classes:
                self.slopes = _calibrated_slopes(trained, rows, fit)
        self.ridge, self.weights, self.solver = fit.ridge, fit.weights, fit.solver

    def _kernels(self, backend: Backend) -> KernelPair:
        layers = lower(self._net, tangent=self._kernel == "ntk").trained_by(self._kernel)
        return exact_kernels(layers, self._X, FLOAT64, backend)

    def weights_by_row(self, rows: DistinctRows) -> Array:
        """The dual weights g(Θ) y on the rows as they were given, before repeats were merged.

        Differences between the targets of repeats lie in the kernel's null space, so they take the
        gain at λ = 0.
        """
        given, clock = rows.given, flow(self._time, self.ridge)
        fitted = self._time < math.inf or self.ridge > 0
        gain = clock.filter(np.zeros(1), clock.steps)[1].item() if fitted else 0.0
        shared = (self.weights / rows.weights[:, None])[given.places]
        return np.asarray(given.weights[:, None] * (shared + gain * given.deviations))

    def _in_training_format(self, X: Rows) -> Rows:
        """X in the format of the training rows, sparse or dense."""
        if is_sparse(self._X):
            return type(self._X)(X)
        return X.toarray() if is_sparse(X) else X

    def predict(
        self, X: Rows, scaling: FeatureScaling | None, with_deviation: bool, backend: Backend
    ) -> Array:
        """The mean outputs, and their standard deviations if asked: (1 or 2, m, k).

        `scaling` is the one that the training rows were given.
        """
        (n, k), m = self.weights.shape, X.shape[0]
        with accounting(), backend.running():
            work = f"Predicting {m} rows"
            ledger().hold(8 * (1 + with_deviation) * m * k, work, "Use fewer at a time")
            results = np.empty((1 + with_deviation, m, k))
            pair, weights = self._kernels(backend), backend.asarray(self.weights)
            row_bytes = 8 * (n * (ARRAYS_FOR_DEVIATION if with_deviation else 1) + k)
            row_bytes += 2 * pair.ck.samples.row_bytes
            if is_sparse(X) != is_sparse(self._X):  # each batch is converted
                row_bytes += 8 * X.shape[1]
            if scaling and not is_sparse(self._X):  # and copied to be scaled
                row_bytes += 8 * X.shape[1]

            def stream(variances: Variances | None, most: int = ENTRIES_PER_BATCH // n) -> Array:
                for rows in backend.memory().batches(m, row_bytes, most):
                    with accounting():
                        new = self._in_training_format(X[rows])
                        if scaling:
                            new = scaling.apply(new.copy())
                        trained, ck = pair.ntk.cross(new), pair.ck.cross(new)
                        cross = trained.dense_with(ck) if variances else [trained.dense()]
                        results[0, rows] = backend.host(cross[0] @ weights)
                        if variances:
                            found = variances(cross[0], cross[1], ck.diagonal())
                            results[1, rows] = np.sqrt(found)[:, None]
                    del cross, trained, ck
                return results

            if not with_deviation:
                return stream(None)
            ways = [by_eigenvectors(n, lambda: stream(self._by_decomposition(pair)))]
            if self._time == math.inf:
                ways.insert(0, by_factors(pair.ntk, lambda: self._by_factor(pair, stream), m=2 * m))
            return cheapest(pair.ntk, self._solver, ways, lambda _: self._by_solves(pair, stream))

    def _by_factor(self, pair: KernelPair, stream: Stream) -> Array | None:
        """Run `stream` with variances from a Cholesky factor, if there is an accurate one."""
        backend, kernel = pair.ck.backend, weighted(pair.ntk, self._row_weights)
        if (factor := accurate_factor(kernel, self.ridge)) is None:
            return None
        backend.memory().hold(factor.lower.nbytes, "The deviations", "Leave return_std out")
        roots = backend.asarray(kernel.roots[:, None])

        def variances(cross: DeviceArray, cross_ck: DeviceArray, prior: Array) -> Array:
            learned = roots * factor.unwhiten(factor.whiten(roots * cross.T))
            return _variances(pair.ck, learned, cross_ck, prior)

        return stream(variances, ENTRIES_PER_BATCH // len(kernel))

    def _by_decomposition(self, pair: KernelPair) -> Variances:
        """A function for the new rows' variances, from a dense eigendecomposition."""
        backend, n = pair.ck.backend, len(self.weights)
        kernel = weighted(pair.ntk, self._row_weights)
        modes, vectors = dense.decompose(kernel, np.zeros((n, 1)))
        gains = modes.last_gains(flow(self._time, self.ridge))
        vectors *= backend.asarray(kernel.roots)[:, None]
        backend.memory().hold(2 * 8 * n * n, "The deviations", "Leave return_std out")
        initial = InitialVariance(pair.ck, vectors)
        return lambda cross, cross_ck, prior: initial.by_row(cross, cross_ck, prior, gains)

    def _by_solves(self, pair: KernelPair, stream: Stream) -> Array:
        """Run `stream` with variances that come from one Lanczos solve for each batch."""
        kernel, clock = weighted(pair.ntk, self._row_weights), flow(self._time, self.ridge)
        backend, roots, width = kernel.backend, kernel.roots[:, None], solve_width(pair.ntk)
        pair.ntk.diagonal()
        budget = KrylovBudget(pair.ntk, width, share=3 / 4, has_probes=False)

        def variances(cross: DeviceArray, cross_ck: DeviceArray, prior: Array) -> Array:
            modes = converged_modes(
                Krylov(kernel, roots * backend.host(cross).T),
                budget,
                lambda modes, _: relative_residual(modes, modes.last_gains(clock)),
                DEFAULT_RTOL / 10,  # tighter, since the top mode has most of these columns' norm
                REMEDY,
            )
            learned = backend.asarray(roots * modes.dual_weights(modes.last_gains(clock)))
            return _variances(pair.ck, learned, cross_ck, prior)

        with budget.holding(pair.ntk):
            return stream(variances, width)
