"""What a fit predicts for rows that are left out of it, from eigenvectors or from factors.

With R the matrix that maps the targets to the fit's residuals, row i has the residual [Ry]ᵢ/Rᵢᵢ
when it is left out. Its repeats go with it, or else the best fit would memorise them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from widelimit._backends import Backend
from widelimit._kernels.kernel import Kernel
from widelimit._solvers import dense
from widelimit._solvers.cholesky import MOST_LEFT_OUT, Factor, factor_of
from widelimit._solvers.modes import EPSILON, slices
from widelimit._solvers.regression.distinct_rows import DistinctRows, distinct_rows
from widelimit._types import Array, DeviceArray

RIDGES = np.geomspace(1e-8, 1e2, 41)  # the candidates, relative to the mean eigenvalue
# Ridges whose errors are within this factor of the least count as tied. Unless the eigenvectors are
# at hand, the largest of them is taken, since it is found soonest.
NEAR_TIE = 1.002
STRIDE = 2  # among the candidates, for a search that needs a factor for each
GUESSED_ON = 300  # rows, whose best ridge starts that search


def candidate_ridges(trace: float, rows: DistinctRows) -> Array:
    """The ridges to try, scaled by the mean eigenvalue of a weighted kernel with this trace."""
    return np.asarray((trace / rows.n or 1.0) * RIDGES)


def misfits(eigenvalues: Array, coordinates: Array, ridges: Array) -> Array:
    """The weighted squared error on the rows that are fitted, at each ridge."""
    unfitted = ridges / (eigenvalues[:, None] + ridges)
    return np.asarray(np.square(coordinates).sum(axis=1) @ np.square(unfitted))


def _left_out_errors(
    rows: DistinctRows, residuals: Iterable[Array], of_constant: Array, diagonals: Array
) -> Array:
    """The weighted squared error of the last rows and their repeats, of shape (rows, ridges).

    The arguments have that shape too: Ry for each output, R times the weighted constant, and Rᵢᵢ.
    """
    last = slice(-len(diagonals), None)
    # Leaving a row out also moves the intercept, by a share of that row's target.
    per_target = np.zeros((len(diagonals), 1))
    if rows.centred and rows.n > 1:
        others = np.maximum(rows.weights.sum() - rows.weights, EPSILON * rows.weights)
        per_target = (rows.weights / others)[last, None] * of_constant
    total = sum(
        np.square(own + per_target * targets[:, None])
        for own, targets in zip(residuals, rows.targets[last].T, strict=True)
    )
    return np.asarray(total / np.square(diagonals) + rows.scatter[last, None])


class LeftOut:
    """Leave-one-out errors and outputs, from the weighted kernel's eigenpairs on the host."""

    def __init__(self, rows: DistinctRows, eigenvalues: Array, vectors: Array) -> None:
        self._rows, self._eigenvalues, self._vectors = rows, eigenvalues, vectors
        self._roots = np.sqrt(rows.weights)[:, None]
        self._coordinates = vectors.T @ rows.weighted_targets
        self.ridges = candidate_ridges(float(eigenvalues.sum()), rows)

    def _diagonals(self, unfitted: Array) -> Array:
        """The diagonal of R, for each column of its eigenvalues in `unfitted`."""
        parts = slices(len(unfitted), len(unfitted))
        return np.concatenate([np.square(self._vectors[part]) @ unfitted for part in parts])

    def errors(self) -> Array:
        """The weighted squared error of each row and its repeats, of shape (rows, ridges)."""
        rows, unfitted = self._rows, self.ridges / (self._eigenvalues[:, None] + self.ridges)

        def residuals(coordinates: Array) -> Array:
            return np.asarray(self._vectors @ (unfitted * coordinates[:, None]))

        of_targets = map(residuals, self._coordinates.T)
        of_constant = residuals(self._roots[:, 0] @ self._vectors)
        return _left_out_errors(rows, of_targets, of_constant, self._diagonals(unfitted))

    def recurring_errors(self) -> Array:
        """What new rows that equal these would add to the summed `errors`, at each ridge."""
        return self._rows.recurrence * misfits(self._eigenvalues, self._coordinates, self.ridges)

    def best_ridge(self) -> float:
        return float(self.ridges[np.argmin(self.errors().sum(axis=0) + self.recurring_errors())])

    def outputs(self, gains: Array) -> Array:
        """The output on each distinct row when all its copies are left out.

        It is exact at infinite time, and an approximation before that.
        """
        least = self.ridges[0] / (self._eigenvalues + self.ridges[0])
        unfitted = np.maximum(1 - self._eigenvalues * gains, least)[:, None]
        residuals = self._vectors @ (unfitted * self._coordinates) / self._roots
        return np.asarray(self._rows.targets - residuals / self._diagonals(unfitted))


def decomposed(matrix: DeviceArray, rows: DistinctRows, backend: Backend) -> LeftOut:
    """`matrix` is the weighted kernel."""
    values, vectors = backend.fetch(*backend.eigh(matrix))
    return LeftOut(rows, np.maximum(values, 0), vectors)


class FactoredFit(NamedTuple):
    """A fit to the end of training at one ridge. Up to MOST_LEFT_OUT last rows are each left out.

    Attributes:
        solution: (Θ + ridge)⁻¹y, for the weighted kernel and targets.
        outputs, errors: Of those rows when they are left out. `errors` is as in `LeftOut`.
        recurring: What new rows that equal these would add to the summed `errors`.
    """

    solution: Array
    outputs: Array
    errors: Array
    recurring: float

    @property
    def criterion(self) -> float:
        return float(self.errors.sum()) + self.recurring


def factored_fit(factor: Factor, rows: DistinctRows, ridge: float) -> FactoredFit:
    count, roots = min(rows.n, MOST_LEFT_OUT), np.sqrt(rows.weights)[:, None]
    solved = factor.solve(np.hstack([rows.weighted_targets, roots]))
    # R is ridge·(Θ + ridge)⁻¹, and the ridge cancels.
    solution, last, diagonals = (
        solved[:, :-1],
        solved[-count:],
        factor.inverse_diagonal(count)[:, None],
    )
    errors = _left_out_errors(rows, last.T[:-1, :, None], last[:, -1:], diagonals)[:, 0]
    outputs = rows.targets[-count:] - last[:, :-1] / roots[-count:] / diagonals
    recurring = rows.recurrence * float(np.square(ridge * solution).sum()) * count / rows.n
    return FactoredFit(solution, outputs, errors, recurring)


def fits_near_the_best(
    matrix: Callable[[], DeviceArray], rows: DistinctRows, ridges: Array, backend: Backend
) -> dict[int, FactoredFit]:
    """Walk over the `ridges` until the error rises on both sides. Return the fits by their places.

    `matrix` gives a new copy of the weighted kernel. The walk starts from a few rows' best ridge.
    """
    first, every = matrix(), -(-rows.n // GUESSED_ON)
    some = rows.take(np.arange(0, rows.n, every))
    guess = decomposed(first[::every, ::every].copy(), some, backend).best_ridge()
    # On few rows, a small ridge cannot be told from none.
    start = max(int(np.abs(np.log(ridges / guess)).argmin()), len(ridges) // 2)
    unused, fits = [first], dict[int, FactoredFit]()
    del first

    def error_at(place: int) -> float:
        if not 0 <= place < len(ridges):
            return np.inf
        ridge = float(ridges[place])
        if (factor := factor_of(unused.pop() if unused else matrix(), ridge, backend)) is None:
            return np.inf
        fits[place] = factored_fit(factor, rows, ridge)
        return fits[place].criterion

    first_error = error_at(start)
    # A tie leads on upwards, since the error is flat where the ridge is negligible.
    for step, margin in (STRIDE, NEAR_TIE), (-STRIDE, 1 / NEAR_TIE):
        place, least = start + step, first_error
        while (error := error_at(place)) < margin * least:
            place, least = place + step, min(error, least)
        if least < first_error / NEAR_TIE:
            break
    return fits


def least_errors(kernel: Kernel, targets: Array) -> Array:
    """Each row's squared error when it is left out, at the best ridge, for a kernel on the CPU."""
    modes, vectors = dense.decompose(kernel, targets)
    rows = distinct_rows(np.arange(len(targets))[:, None], targets, np.ones(len(targets)))
    errors = LeftOut(rows, modes.eigenvalues, vectors).errors()
    return np.asarray(errors[:, errors.sum(axis=0).argmin()])
