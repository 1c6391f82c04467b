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
from widelimit._solvers.convergence import Images
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import DEFAULT_RTOL
from widelimit._solvers.regression.distinct_rows import DistinctRows
from widelimit._solvers.regression.left_out import LeftOut, candidate_ridges
from widelimit._types import Array
from widelimit._wording import named

HELD_SHARE, MOST_HELD = 0.2, 2000  # of the rows, on which a tiled fit is tried first
TRIAL_RTOL = 0.03  # of the held-out error, that the trial's residual may be
NEAR_TIE = 1.002  # of errors. The largest such ridge is taken, which converges soonest
REMEDY = "or use a larger ridge"


def flow(time: float, ridge: float) -> Clock:
    return Clock(np.array([time]), 1.0, np.inf, False, 1.0, ridge)


class Fit(NamedTuple):
    """The ridge, the dual weights of the distinct rows, and outputs on some that were left out."""

    ridge: float
    weights: Array
    left_out: Array | slice
    outputs: Array | None
    solver: str


def _dual_weights(modes: Modes, rows: DistinctRows, clock: Clock, chosen: bool) -> Array:
    if not chosen:  # a ridge that is chosen has proved itself on rows left out
        modes.check_resolution(clock, "time")
    return np.asarray(np.sqrt(rows.weights)[:, None] * modes.dual_weights(modes.last_gains(clock)))


def fit_dense(
    kernel: Kernel, rows: DistinctRows, time: float, ridge: float | None, tried: bool
) -> Fit:
    """If it is to be `tried`, the fit has outputs on rows left out."""
    modes, vectors = dense.decompose(weighted(kernel, rows.weights), rows.weighted_targets)
    clock, outputs = flow(time, ridge or 0.0), None
    if ridge is None or tried:
        left_out = LeftOut(rows, modes.eigenvalues, kernel.backend.host(vectors))
        clock = flow(time, left_out.best_ridge() if ridge is None else ridge)
        outputs = left_out.outputs(modes.last_gains(clock)) if tried else None
    weights = _dual_weights(modes, rows, clock, ridge is None)
    return Fit(clock.penalty, weights, slice(None), outputs, "dense")


class _Trial:
    """A fit with no weight on the `held` rows. One Krylov space serves all the ridges."""

    def __init__(
        self, kernel: Kernel, rows: DistinctRows, held: Array, budget: KrylovBudget
    ) -> None:
        self._budget, self._targets, self._weights = budget, rows.targets[held], rows.weights[held]
        self._ridges = candidate_ridges(float(rows.weights @ kernel.diagonal()), rows)
        weights = rows.weights.copy()
        weights[held] = 0
        self._share = self._weights.sum() / weights.sum()
        masked = weighted(kernel, weights)
        self._cross = masked.cross(rows.X[held])
        self._krylov = Krylov(masked, masked.roots[:, None] * rows.targets)
        self._images = Images(self._krylov, self._cross)

    def _outputs(self, modes: Modes, clock: Clock) -> Array:
        gains = modes.backend.asarray(modes.last_gains(clock)[:, None])
        return modes.backend.host(modes.learned(gains))[:, 0]

    def _squares(self, outputs: Array) -> float:
        return float(self._weights @ np.square(outputs - self._targets).sum(axis=1))

    def run(self, time: float, ridge: float | None) -> tuple[float, Array]:
        """The ridge, and the outputs on the held rows."""
        found: list[tuple[float, Array]] = []

        def error(modes: Modes, pairs: RitzPairs) -> float:
            modes = modes.seen_from(len(self._targets), lambda: self._images.times(pairs.vectors))
            clock = hardest = flow(time, ridge or 0.0)
            if ridge is None:
                each = (self._outputs(modes, flow(math.inf, value)) for value in self._ridges)
                errors = np.array([self._squares(outputs) for outputs in each])
                place = int(np.flatnonzero(errors <= NEAR_TIE * errors.min())[-1])
                clock = flow(time, float(self._ridges[place]))
                hardest = flow(math.inf, float(self._ridges[max(place - 2, 0)]))  # might yet win
            found[:] = [(clock.penalty, self._outputs(modes, clock))]
            missed = math.sqrt(self._squares(found[0][1]) / self._share)
            floor = DEFAULT_RTOL / TRIAL_RTOL * float(np.linalg.norm(modes.coordinates))
            residual = float(np.linalg.norm(modes.residuals(modes.last_gains(hardest))))
            return residual / (max(missed, floor) or 1.0)

        with self._budget.holding(self._cross.plain):
            converged_modes(self._krylov, self._budget, error, TRIAL_RTOL, REMEDY)
        return found[0]


def fit_tiled(
    kernel: Kernel, rows: DistinctRows, time: float, ridge: float | None, tried: bool
) -> Fit:
    count = min(math.ceil(HELD_SHARE * rows.n), MOST_HELD) * (ridge is None or tried)
    if count >= rows.n:
        raise InputError(
            named("solver", "lanczos") + " holds rows out, and there is one sample. Use 'dense'."
        )
    held = np.sort(np.random.default_rng(0).choice(rows.n, count, replace=False))
    kernel.diagonal()  # prepares the rows, so that the budget is what they leave
    budget, penalty, outputs = (
        KrylovBudget(kernel, rows.targets.shape[1], count, probed=False),
        ridge,
        None,
    )
    with budget.holding(kernel):
        if count:
            with accounting():
                penalty, outputs = _Trial(kernel, rows, held, budget).run(time, ridge)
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
