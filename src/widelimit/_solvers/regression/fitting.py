"""Fitting weighted rows, whole or in tiles, with a ridge that is given or chosen."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._errors import InputError
from widelimit._kernels.kernel import Kernel
from widelimit._kernels.weighted import weighted
from widelimit._runtime.memory import accounting
from widelimit._solvers import dense
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.converged_modes import converged_modes, relative_residual
from widelimit._solvers.convergence import CrossTimesBasis
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import DEFAULT_RTOL
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import LeftOut, candidate_ridges, misfits
from widelimit._types import Array
from widelimit._wording import named

# A tiled fit chooses its ridge and its calibration on this share of the rows, up to this many.
HELD_SHARE, MOST_HELD = 0.2, 2000
HOLDOUT_RTOL = 0.03  # the residual allowed in that holdout fit, as a share of its held-out error
# Ridges whose errors are within this factor of the least count as tied. The largest of them is
# taken, since it converges soonest.
NEAR_TIE = 1.002
REMEDY = "or use a larger ridge"


def flow(time: float, ridge: float) -> Clock:
    """The clock of gradient flow at the rate 1, stopped at `time`."""
    return Clock(np.array([time]), 1.0, np.inf, False, 1.0, ridge)


class Fit(NamedTuple):
    """A fitted regression, with its outputs on rows that were left out if those were needed."""

    ridge: float
    weights: Array  # the dual weights of the distinct rows
    left_out: Array | slice  # which rows `outputs` belongs to
    outputs: Array | None
    solver: str


def _dual_weights(modes: Modes, rows: DistinctRows, clock: Clock, chosen: bool) -> Array:
    if not chosen:  # a chosen ridge has already been validated on rows that were left out
        modes.check_resolution(clock, "time")
    return np.asarray(np.sqrt(rows.weights)[:, None] * modes.dual_weights(modes.last_gains(clock)))


def fit_dense(
    kernel: Kernel, rows: DistinctRows, time: float, ridge: float | None, needs_outputs: bool
) -> Fit:
    """Fit by one eigendecomposition. A `ridge` of None is chosen by leave-one-out error.

    If it `needs_outputs`, the fit also has each row's leave-one-out outputs.
    """
    if ridge is None or needs_outputs:
        work, remedy = f"The eigenvectors of {rows.n} rows", "Use fewer rows"
        kernel.backend.require_on_host(8 * rows.n * rows.n, work, remedy)
    modes, vectors = dense.decompose(weighted(kernel, rows.weights), rows.weighted_targets)
    clock, outputs = flow(time, ridge or 0.0), None
    if ridge is None or needs_outputs:
        left_out = LeftOut(rows, modes.eigenvalues, kernel.backend.host(vectors))
        clock = flow(time, left_out.best_ridge() if ridge is None else ridge)
        outputs = left_out.outputs(modes.last_gains(clock)) if needs_outputs else None
    weights = _dual_weights(modes, rows, clock, ridge is None)
    return Fit(clock.penalty, weights, slice(None), outputs, "dense")


class _HoldoutFit:
    """A fit that gives the `held` rows no weight, and is scored on them.

    One Krylov space serves all the candidate ridges.
    """

    def __init__(
        self, kernel: Kernel, rows: DistinctRows, held: Array, budget: KrylovBudget
    ) -> None:
        self._budget, self._targets, self._weights = budget, rows.targets[held], rows.weights[held]
        self._ridges = candidate_ridges(float(rows.weights @ kernel.diagonal()), rows)
        self._recurrence, weights = rows.recurrence, rows.weights.copy()
        weights[held] = 0
        self._share = self._weights.sum() / weights.sum()
        masked = weighted(kernel, weights)
        self._cross = masked.cross(rows.X[held])
        self._krylov = Krylov(masked, masked.roots[:, None] * rows.targets)
        self._cross_basis = CrossTimesBasis(self._krylov, self._cross)

    def _outputs(self, modes: Modes, clock: Clock) -> Array:
        gains = modes.backend.asarray(modes.last_gains(clock)[:, None])
        return modes.backend.host(modes.learned(gains))[:, 0]

    def _squared_error(self, outputs: Array) -> float:
        return float(self._weights @ np.square(outputs - self._targets).sum(axis=1))

    def run(self, time: float, ridge: float | None) -> tuple[float, Array]:
        """Return the ridge, as given or the best one, and the outputs on the held rows."""
        found: list[tuple[float, Array]] = []

        def error(modes: Modes, pairs: RitzPairs) -> float:
            """The solve's residual, relative to the held-out error. It also updates `found`."""
            modes = modes.with_test_rows(
                len(self._targets), lambda: self._cross_basis.times(pairs.vectors)
            )
            clock = slowest = flow(time, ridge or 0.0)
            if ridge is None:
                each = (self._outputs(modes, flow(math.inf, value)) for value in self._ridges)
                errors = np.array([self._squared_error(outputs) for outputs in each])
                fitted = misfits(modes.eigenvalues, modes.coordinates, self._ridges)
                errors += self._recurrence * self._share * fitted
                place = int(np.flatnonzero(errors <= NEAR_TIE * errors.min())[-1])
                clock = flow(time, float(self._ridges[place]))
                # A somewhat smaller ridge might yet win, so its solve must converge too.
                slowest = flow(math.inf, float(self._ridges[max(place - 2, 0)]))
            found[:] = [(clock.penalty, self._outputs(modes, clock))]
            # The held-out error, scaled up to the total weight of the rows that are fitted.
            held_out_error = math.sqrt(self._squared_error(found[0][1]) / self._share)
            floor = DEFAULT_RTOL / HOLDOUT_RTOL * float(np.linalg.norm(modes.coordinates))
            residual = float(np.linalg.norm(modes.residuals(modes.last_gains(slowest))))
            return residual / (max(held_out_error, floor) or 1.0)

        with self._budget.holding(self._cross.plain):
            converged_modes(self._krylov, self._budget, error, HOLDOUT_RTOL, REMEDY)
        return found[0]


def fit_tiled(
    kernel: Kernel, rows: DistinctRows, time: float, ridge: float | None, needs_outputs: bool
) -> Fit:
    """Fit by Lanczos on tiles.

    To choose a `ridge` of None, or if it `needs_outputs`, it first makes a fit with some rows held
    out.
    """
    count = min(math.ceil(HELD_SHARE * rows.n), MOST_HELD) if ridge is None or needs_outputs else 0
    if count >= rows.n:
        raise InputError(
            named("solver", "lanczos") + " holds rows out, and there is one sample. Use 'dense'."
        )
    held = np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False))
    kernel.diagonal()  # prepares the rows, so that the budget is what they leave
    budget = KrylovBudget(kernel, rows.targets.shape[1], count, has_probes=False)
    penalty, outputs = ridge, None
    with budget.holding(kernel):
        if count:
            with accounting():
                penalty, outputs = _HoldoutFit(kernel, rows, held, budget).run(time, ridge)
        clock = flow(time, penalty or 0.0)
        modes = converged_modes(
            Krylov(weighted(kernel, rows.weights), rows.weighted_targets),
            budget,
            lambda modes, _: relative_residual(modes, modes.last_gains(clock)),
            DEFAULT_RTOL,
            REMEDY,
        )
        weights = _dual_weights(modes, rows, clock, ridge is None)
    return Fit(clock.penalty, weights, held, outputs, "lanczos")
