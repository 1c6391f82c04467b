"""Fitting weighted rows by Lanczos on tiles, which are rounded to float32 where that is harmless.

A first, rough fit holds some rows out, to choose the ridge. Its solution starts the final solve.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._errors import InputError
from widelimit._kernels.kernel import Kernel
from widelimit._kernels.weighted import weighted
from widelimit._runtime import log
from widelimit._runtime.memory import accounting
from widelimit._solvers.budget import KrylovBudget, spare_vectors
from widelimit._solvers.converged_modes import ErrorEstimate, converged_modes, rounded_if_possible
from widelimit._solvers.convergence import CrossTimesBasis
from widelimit._solvers.krylov import Krylov, RitzPairs
from widelimit._solvers.modes import Modes, NeedsFloat64, slices
from widelimit._solvers.problem import DEFAULT_RTOL
from widelimit._solvers.regression.fitting import Fit, Wanted, flow
from widelimit._solvers.regression.left_out import NEAR_TIE, candidate_ridges, misfits
from widelimit._types import Array
from widelimit._wording import named

# The ridge and the calibration are chosen on this share of the rows, up to this many.
HELD_SHARE, MOST_HELD = 0.2, 2000
HOLDOUT_RTOL = 0.03  # the residual allowed in that holdout fit, as a share of its held-out error
# After a solve on rounded tiles, the true residual is measured on this many rows. Above this many
# times the tolerance, the solve is refined, at most this often.
CHECKED_ROWS, ROUNDING_MARGIN, REFINEMENTS = 128, 2, 2
REMEDY = "or use a larger ridge"


class _Choice(NamedTuple):
    """What the holdout fit found. Its `solution` is for the weighted kernel, on all the rows."""

    ridge: float
    outputs: Array
    solution: Array


class _Solves:
    """The Krylov spaces of one fit, which share the tiles of one kernel."""

    def __init__(self, kernel: Kernel, wanted: Wanted, held: Array, patience: float) -> None:
        self._kernel, self._wanted, self._held, self._patience = kernel, wanted, held, patience
        self._rows, self._k = wanted.rows, wanted.rows.targets.shape[1]
        self._weighted = weighted(kernel, self._rows.weights)
        self._spare = spare_vectors(kernel, self._k)
        block = self._k + self._spare.shape[1]
        self._budget = KrylovBudget(kernel, block, len(held), has_probes=False)

    def _converged(self, krylov: Krylov, error_of: ErrorEstimate, rtol: float) -> Modes:
        """Return the modes without the spare vectors, as `error_of` gets them too."""

        def own(modes: Modes) -> Modes:
            return modes.with_coordinates(modes.coordinates[:, : self._k])

        def error(modes: Modes, pairs: RitzPairs) -> float:
            return error_of(own(modes), pairs)

        return own(converged_modes(krylov, self._budget, error, rtol, REMEDY, self._patience))

    def _squared_errors(self, modes: Modes, ridges: Array) -> Array:
        """The weighted error on the held rows, at the end of training with each ridge."""
        backend, rows, found = modes.backend, self._rows, []
        for part in slices(len(ridges), self._k * max(len(self._held), len(modes.eigenvalues))):
            gains = backend.asarray(1 / (modes.raw_eigenvalues[:, None] + ridges[part]))
            misses = backend.host(modes.learned(gains)) - rows.targets[self._held, None]
            found.append(rows.weights[self._held] @ np.square(misses).sum(axis=2))
        return np.concatenate(found)

    def _holdout(self) -> _Choice:
        """Fit with no weight on the held rows. One Krylov space serves all the candidate ridges."""
        (rows, time, given, _), held, backend = self._wanted, self._held, self._kernel.backend
        ridges = candidate_ridges(float(self._weighted.diagonal().sum()), rows)
        weights = rows.weights.copy()
        weights[held] = 0
        share, masked = rows.weights[held].sum() / weights.sum(), weighted(self._kernel, weights)
        cross = masked.cross(rows.X[held])
        krylov = Krylov(masked, masked.roots[:, None] * np.hstack([rows.targets, self._spare]))
        cross_basis, ridge, outputs = CrossTimesBasis(krylov, cross), given or 0.0, np.empty(0)

        def error(modes: Modes, pairs: RitzPairs) -> float:
            """The solve's residual, relative to the held-out error. It also updates the choice."""
            nonlocal ridge, outputs
            modes = modes.with_test_rows(len(held), lambda: cross_basis.times(pairs.vectors))
            slowest = flow(time, ridge)
            if given is None:
                errors = self._squared_errors(modes, ridges)
                errors += (
                    rows.recurrence * share * misfits(modes.eigenvalues, modes.coordinates, ridges)
                )
                place = int(np.flatnonzero(errors <= NEAR_TIE * errors.min())[-1])
                # A somewhat smaller ridge might yet win, so its solve must converge too.
                ridge, slowest = float(ridges[place]), flow(math.inf, ridges[max(place - 2, 0)])
            modes.require_resolved(slowest)
            gains = backend.asarray(modes.last_gains(flow(time, ridge))[:, None])
            outputs = backend.host(modes.learned(gains))[:, 0]
            # The held-out error, scaled up to the total weight of the rows that are fitted.
            squares = rows.weights[held] @ np.square(outputs - rows.targets[held]).sum(axis=1)
            floor = DEFAULT_RTOL / HOLDOUT_RTOL * float(np.linalg.norm(modes.coordinates))
            residual = float(np.linalg.norm(modes.residuals(modes.last_gains(slowest))))
            return residual / (max(math.sqrt(squares / share), floor) or 1.0)

        with self._budget.holding(cross.plain):
            modes = self._converged(krylov, error, HOLDOUT_RTOL)
        return _Choice(ridge, outputs, modes.dual_weights(modes.last_gains(flow(time, ridge))))

    def _solve(self, right: Array, clock: Clock) -> Array:
        """Return g(Θ) @ right, with a residual within the tolerance of the targets' norm."""
        size = float(np.linalg.norm(self._rows.weighted_targets)) or 1.0

        def error(modes: Modes, _: object) -> float:
            modes.require_resolved(clock)
            return float(np.linalg.norm(modes.residuals(modes.last_gains(clock)))) / size

        with accounting():
            krylov = Krylov(self._weighted, np.hstack([right, self._spare]))
            return self._wanted.solution(self._converged(krylov, error, DEFAULT_RTOL), clock)

    def _residual(
        self, kernel: Kernel, rows: Array | slice, solution: Array, ridge: float
    ) -> Array:
        """The linear system's residual on some rows, given the plain kernel from them to all."""
        backend, roots = kernel.backend, self._weighted.roots[:, None]
        fitted = backend.host(kernel.precise_matmul(backend.asarray(roots * solution)))
        return np.asarray(
            roots[rows] * (self._rows.targets[rows] - fitted) - ridge * solution[rows]
        )

    def _refined(self, precise: Kernel, solution: Array, ridge: float) -> Array:
        """Measure the residual in float64, and solve for it again while it is too large."""
        rows = self._rows
        some = np.random.default_rng(1).choice(rows.n, min(rows.n, CHECKED_ROWS), replace=False)
        allowed = ROUNDING_MARGIN * DEFAULT_RTOL * np.linalg.norm(rows.weighted_targets)
        allowed *= math.sqrt(len(some) / rows.n)
        for left in range(REFINEMENTS, -1, -1):
            with accounting():
                sampled = self._residual(precise.cross(rows.X[some]), some, solution, ridge)
            if np.linalg.norm(sampled) <= allowed:
                return solution
            if left:
                log.info("Refining a solve on float32 tiles")
                residual = self._residual(precise, slice(None), solution, ridge)
                solution = solution + self._solve(residual, flow(math.inf, ridge))
        raise NeedsFloat64

    def fit(self, precise: Kernel) -> Fit:
        """`precise` is the kernel before any rounding."""
        wanted, kernel, choice = self._wanted, self._kernel, None
        with self._budget.holding(kernel):
            if wanted.leaves_out:
                with accounting():
                    choice = self._holdout()
            ridge = choice.ridge if choice else wanted.ridge or 0.0
            # Only a well-conditioned linear system can go on from another solution.
            if choice and kernel.is_rounded:
                residual = self._residual(kernel, slice(None), choice.solution, ridge)
                solution = choice.solution + self._solve(residual, flow(math.inf, ridge))
            else:
                solution = self._solve(self._rows.weighted_targets, flow(wanted.time, ridge))
            if kernel.is_rounded:
                solution = self._refined(precise, solution, ridge)
        outputs = choice.outputs if choice else None
        return Fit(ridge, wanted.dual_weights(solution), self._held, outputs, "lanczos")


def fit_tiled(kernel: Kernel, wanted: Wanted, patience: float = math.inf) -> Fit:
    """`patience` is as in `converged_modes`."""
    n = wanted.rows.n
    count = min(math.ceil(HELD_SHARE * n), MOST_HELD) if wanted.leaves_out else 0
    if count >= n:
        raise InputError(
            named("solver", "lanczos") + " holds rows out, and there is one sample. Use 'dense'."
        )
    held = np.sort(np.random.default_rng(0).choice(n, count, replace=False))
    kernel.diagonal()  # prepares the rows, so that the budget is what they leave

    def fit(tiled: Kernel) -> Fit:
        return _Solves(tiled, wanted, held, patience).fit(kernel)

    return rounded_if_possible(kernel, fit) if wanted.time == math.inf else fit(kernel)
