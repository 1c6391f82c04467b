"""A fitted kernel regression, which the scikit-learn estimators wrap."""

from __future__ import annotations

import math

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.network import Network, lower
from widelimit._descriptions.schedule import Clock
from widelimit._kernels.exact import exact_kernels
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers import dense
from widelimit._solvers.modes import Modes
from widelimit._solvers.variance import InitialVariance
from widelimit._types import Array

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue
ENTRIES_PER_BATCH = 2**24
ARRAYS_FOR_DEVIATION = 6  # of a batch's size
FLOAT64 = np.dtype(np.float64)


def _candidates(modes: Modes) -> Array:
    return np.asarray((modes.eigenvalues.mean() or 1.0) * RIDGES)


def _left_out_errors(modes: Modes, vectors: Array) -> Array:
    """‖[A⁻¹y]ᵢ/[A⁻¹]ᵢᵢ‖² for A = Θ + ridge, of shape (rows, candidates)."""
    ridges = _candidates(modes)
    inverses = ridges / (modes.eigenvalues[:, None] + ridges)
    diagonals = np.square(vectors) @ inverses
    errors = (vectors @ (inverses * output[:, None]) / diagonals for output in modes.coordinates.T)
    return np.asarray(sum(map(np.square, errors)))


def best_ridge(modes: Modes, vectors: Array) -> float:
    """The candidate with the least leave-one-out error."""
    return float(_candidates(modes)[_left_out_errors(modes, vectors).sum(axis=0).argmin()])


def least_errors(kernel: Kernel, targets: Array) -> Array:
    """Each row's squared error when it is left out, at the best ridge, for a kernel on the CPU."""
    errors = _left_out_errors(*dense.decompose(kernel, targets))
    return np.asarray(errors[:, errors.sum(axis=0).argmin()])


class KernelRegression:
    """It keeps host arrays only, so that it pickles and predicts on any back end."""

    def __init__(
        self,
        net: Network,
        kernel: str,
        X: Array,
        targets: Array,
        time: float,
        ridge: float | None,
        backend: Backend,
    ) -> None:
        self._net, self._kernel, self._X = net, kernel, X
        layers = lower(net, tangent=kernel == "ntk")
        with accounting(), backend.running():
            trained = getattr(exact_kernels(layers, X, FLOAT64, backend), kernel)
            remedy = "Use fewer rows, or widelimit.predict, which needs no eigendecomposition"
            backend.memory().require(dense.dense_bytes(len(X)), f"Fitting {len(X)} rows", remedy)
            modes, vectors = dense.decompose(trained, targets)
            self._vectors = backend.host(vectors)
        self.ridge = best_ridge(modes, self._vectors) if ridge is None else ridge
        clock = Clock(np.array([time]), 1.0, np.inf, False, 1.0, self.ridge)
        if ridge is not None:  # one that is chosen has proved itself on rows left out
            modes.check_resolution(clock, "time")
        self._gains = modes.last_gains(clock)
        self.weights = self._vectors @ (self._gains[:, None] * modes.coordinates)

    def predict(self, X: Array, with_deviation: bool, backend: Backend) -> Array:
        """The mean outputs, and their standard deviations if asked: (1 or 2, m, k)."""
        n, shape = len(self._X), (1 + with_deviation, len(X), self.weights.shape[1])
        with accounting(), backend.running():
            ledger().hold(8 * math.prod(shape), f"Predicting {len(X)} rows", "Use fewer at a time")
            results = np.empty(shape)
            pair = exact_kernels(lower(self._net, tangent=False), self._X, FLOAT64, backend)
            weights, initial = backend.asarray(self.weights), None
            if with_deviation:
                backend.memory().hold(8 * n * n, "The deviations", "Leave return_std out")
                initial = InitialVariance(pair.ck, backend.asarray(self._vectors))

            def predict_rows(rows: slice) -> None:
                new = X[rows]
                trained, ck = getattr(pair, self._kernel).cross(new), pair.ck.cross(new)
                cross = trained.dense_with(ck) if initial else [trained.dense()]
                results[0, rows] = backend.host(cross[0] @ weights)
                if initial:
                    variances = initial.by_row(cross[0], cross[1], ck.diagonal(), self._gains)
                    results[1, rows] = np.sqrt(variances)[:, None]

            row_bytes = 8 * (n * (ARRAYS_FOR_DEVIATION if initial else 1) + shape[2])
            row_bytes += 2 * pair.ck.samples.row_bytes
            for rows in backend.memory().batches(len(X), row_bytes, ENTRIES_PER_BATCH // n):
                with accounting():
                    predict_rows(rows)
        return results
