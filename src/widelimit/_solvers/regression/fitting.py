"""Fitting weighted rows exactly, with a ridge that is given or chosen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._kernels.exact import ExactKernel
from widelimit._kernels.kernel import Kernel
from widelimit._kernels.weighted import weighted
from widelimit._solvers import dense
from widelimit._solvers.cholesky import MOST_LEFT_OUT, accurate_factor
from widelimit._solvers.modes import Modes
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import (
    LeftOut,
    candidate_ridges,
    factored_fit,
    fits_near_the_best,
)
from widelimit._types import Array


def flow(time: float, ridge: float) -> Clock:
    """The clock of gradient flow at the rate 1, stopped at `time`."""
    return Clock(np.array([time]), 1.0, np.inf, False, 1.0, ridge)


class Wanted(NamedTuple):
    """A fit by gradient flow for some time. A `ridge` of None is chosen on rows that are left out.

    If it `needs_outputs`, the fit also gives its outputs on such rows.
    """

    rows: DistinctRows
    time: float
    ridge: float | None
    needs_outputs: bool = False

    @property
    def leaves_out(self) -> bool:
        return self.ridge is None or self.needs_outputs

    def solution(self, modes: Modes, clock: Clock) -> Array:
        """g(Θ) times the start vectors, for the weighted kernel."""
        if self.ridge is not None:  # a chosen one has been validated on rows that were left out
            modes.check_resolution(clock, "time")
        return modes.dual_weights(modes.last_gains(clock))

    def dual_weights(self, solution: Array) -> Array:
        return np.asarray(np.sqrt(self.rows.weights)[:, None] * solution)


class Fit(NamedTuple):
    """A fitted regression, with its outputs on rows that were left out if those were needed."""

    ridge: float
    weights: Array  # the dual weights of the distinct rows
    left_out: Array | slice  # which rows `outputs` belongs to
    outputs: Array | None
    solver: str


def fit_by_eigenvectors(kernel: Kernel, wanted: Wanted) -> Fit:
    rows, time, ridge, needs_outputs = wanted
    if wanted.leaves_out:
        work, remedy = f"The eigenvectors of {rows.n} rows", "Use fewer rows"
        kernel.backend.require_on_host(8 * rows.n * rows.n, work, remedy)
    modes, vectors = dense.decompose(weighted(kernel, rows.weights), rows.weighted_targets)
    clock, outputs = flow(time, ridge or 0.0), None
    if wanted.leaves_out:
        left_out = LeftOut(rows, modes.eigenvalues, kernel.backend.host(vectors))
        clock = flow(time, left_out.best_ridge() if ridge is None else ridge)
        outputs = left_out.outputs(modes.last_gains(clock)) if needs_outputs else None
    weights = wanted.dual_weights(wanted.solution(modes, clock))
    return Fit(clock.penalty, weights, slice(None), outputs, "dense")


def fit_by_factors(kernel: ExactKernel, wanted: Wanted) -> Fit | None:
    """Fit to the end of training, or return None if the kernel is too nearly singular."""
    rows, ridge, order = wanted.rows, wanted.ridge, np.arange(wanted.rows.n)
    if wanted.leaves_out and rows.n > MOST_LEFT_OUT:  # so that the last rows are typical
        rows = rows.take(order := np.random.default_rng(0).permutation(rows.n))
        kernel = kernel.on(rows.X)
    both, outputs = weighted(kernel, rows.weights), None
    if ridge is None:
        ridges = candidate_ridges(float(both.diagonal().sum()), rows)
        if not (fits := fits_near_the_best(both.dense, rows, ridges, kernel.backend)):
            return None
        best = min(fits, key=lambda place: fits[place].criterion)
        ridge, (solution, outputs, *_) = float(ridges[best]), fits[best]
    elif (factor := accurate_factor(both, ridge)) is None:
        return None
    elif wanted.needs_outputs:
        solution, outputs, *_ = factored_fit(factor, rows, ridge)
    else:
        solution = factor.solve(rows.weighted_targets)
    weights = wanted.dual_weights(solution[order.argsort()])
    return Fit(ridge, weights, order[-MOST_LEFT_OUT:], outputs, "dense")
