"""A kernel layer for any activation: Mehler's series, and closed forms or quadrature beyond it.

As in cpp/formulas/kernel_layers.hpp, ρ is the correlation of two rows' pre-activations, `gap` is 1
− ρ, and C is the correlation of their activations. A layer finds `lost` = 1 − C and `rate` = dC/dρ.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from widelimit import _core
from widelimit._backends.cpu import Backend, SeriesRows, TileState
from widelimit._descriptions.hinges import as_hinges
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._kernels.scale_table import DEVIATION, MEAN, SLOPE_NORM, TERMS, ScaleTable
from widelimit._runtime.config import thread_count
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._types import Array

BASE_ORDER = 128  # how many terms of the series are kept for every row
# Longer series, as (terms, entries). One is used only if a tile has that many entries left, which
# repays the cost of finding its coefficients.
LONGER_ORDERS = ((1024, 24), (4096, 400))
# The numbers of terms at which a series may be cut off.
LEVELS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 3072, 4096)
TRUNCATION = 1e-11  # the error allowed, relative to the diagonal; in float32 it is epsilon instead
GAUSSIAN_REACH = 37  # standard deviations, beyond which the normal density is about to underflow
PAIRS_PER_CALL = 64  # entries found by quadrature between two checks for cancellation
BYTES_PER_ROW = 8 * (BASE_ORDER + 16)  # what a series layer keeps for each row
SCRATCH_PER_ROW = 8 * 3 * LONGER_ORDERS[-1][0]  # working bytes for a row of the longest series


def truncation_error(dtype: np.dtype[Any]) -> float:
    return max(TRUNCATION, float(np.finfo(dtype).eps))


def reciprocal(values: Array) -> Array:
    """1/x, with 0 for what is 0 or too small to invert."""
    result: Array = np.divide(1, values, out=np.zeros_like(values), where=values > 1e-308)
    return result


def _one_plus_rho(gap: Array, epsilon: float) -> Array:
    """1 + ρ, set to 0 for rows that are opposite to within rounding."""
    return np.where(2 - gap < 16 * epsilon, 0, 2 - gap)


def _levels(order: int) -> list[int]:
    return [level for level in LEVELS if level <= order]


def _series_rows(values: Array, dtype: np.dtype[Any]) -> SeriesRows:
    """Normalise rows of a `ScaleTable`, and find how large a |ρ| each number of terms can serve.

    Terms past J add at most |ρ|ᴶ √(tail_u · tail_v), by the Cauchy–Schwarz inequality.
    """
    order = values.shape[1] - TERMS
    levels = np.array(_levels(order))
    terms = values[:, TERMS:] * reciprocal(values[:, DEVIATION])[:, None]
    slope_share = np.square(values[:, DEVIATION] * reciprocal(values[:, SLOPE_NORM]))
    included = np.arange(order)[:, None] < levels
    squares = np.square(terms)
    of_slopes = slope_share[:, None] * (squares @ (included * np.arange(1.0, order + 1)[:, None]))
    tails = (1 - np.minimum(squares @ included, of_slopes)) * (slope_share > 0)[:, None]
    reach = (truncation_error(dtype) / np.maximum(tails, 1e-16)) ** (1 / levels)
    return SeriesRows(terms.astype(dtype, copy=False), reach.astype(dtype, copy=False))


class SeriesLayer:
    """One layer's activation, at the scales of all the rows.

    Attributes:
        mean, deviation: The activation's mean and standard deviation, for each row.
        gain: The deviation over the row's scale.
        slope_power: E σ′² for each row.
    """

    def __init__(
        self, activation: Nonlinearity, scales: Array, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        self._activation = activation
        self._scales = scales
        self._dtype = dtype
        self._backend = backend
        self._longer: dict[int, ScaleTable] = {}
        values = ScaleTable(activation, scales, BASE_ORDER).at(scales)
        self._rows = SeriesRows(*map(backend.asarray, _series_rows(values, dtype)))
        self.mean = values[:, MEAN].copy()
        self.deviation = np.maximum(values[:, DEVIATION], 0)
        self.gain = self.deviation * reciprocal(scales)
        self.slope_power = np.square(values[:, SLOPE_NORM] * reciprocal(scales))

    def fill(self, tile: TileState) -> None:
        """Write the tile's `lost` = 1 − C and `rate` = dC/dρ."""
        backend = self._backend
        state: Any = tile
        sides = [
            SeriesRows(*(part[first : first + count] for part in self._rows))
            for first, count in zip(tile[:2], tile.rho.shape, strict=True)
        ]
        if not backend.series(tile, sides[0], sides[1], _levels(BASE_ORDER)):
            return
        # The series has left NaN where |ρ| is too near 1 for its terms.
        unreached = backend.host(backend.xp.flatnonzero(backend.xp.isnan(tile.lost)))
        i, j = np.divmod(unreached, tile.rho.shape[1])
        if tile.first_row == tile.first_column:  # only the upper triangle is computed
            i, j = i[j >= i], j[j >= i]
        places = backend.asarray(i), backend.asarray(j)
        rho, gap = (backend.host(part[places]).astype(float) for part in (state.rho, state.gap))
        found = self._beyond_series(i + tile.first_row, j + tile.first_column, rho, gap)
        state.lost[places], state.rate[places] = (
            backend.asarray(part, self._dtype) for part in found
        )

    def _beyond_series(self, rows: Array, columns: Array, rho: Array, gap: Array) -> Array:
        """`lost` and `rate`, of shape (2, entries), where the base series does not converge.

        Identical rows and constant activations are known exactly. The rest try closed forms for
        hinges, then longer series, and last quadrature. NaN marks an entry that is still to be
        found.
        """
        found = np.full((2, len(rho)), np.nan)
        epsilon = float(np.finfo(self._dtype).eps)
        scale_u, scale_v = self._scales[rows], self._scales[columns]
        identical = (gap <= 64 * epsilon**2) & (np.abs(scale_u - scale_v) <= 8 * epsilon * scale_u)
        found[0, identical] = 0
        found[1, identical] = (self.slope_power[rows] * np.square(reciprocal(self.gain[rows])))[
            identical
        ]
        found[:, (self.gain[rows] == 0) | (self.gain[columns] == 0)] = [[1], [0]]
        if self._hinges is not None:
            with np.errstate(all="ignore"):
                closed = self._by_hinges(rows, columns, gap, epsilon)
            found = np.where(np.isnan(found[0]), closed, found)
        for order, worthwhile in LONGER_ORDERS:
            remaining = np.flatnonzero(np.isnan(found[0]))
            if len(remaining) >= worthwhile:
                found[:, remaining] = self._by_longer_series(
                    order, rows[remaining], columns[remaining], rho[remaining]
                )
        remaining = np.flatnonzero(np.isnan(found[0]))
        for start in range(0, len(remaining), PAIRS_PER_CALL):
            stop_if_cancelled()
            part = remaining[start : start + PAIRS_PER_CALL]
            found[:, part] = self._by_quadrature(
                rows[part], columns[part], rho[part], gap[part], epsilon
            )
        return found

    @cached_property
    def _hinges(self) -> Array | None:
        """The activation as a sum of straight and exponential pieces, or None if it is not one."""
        activation, reach = self._activation, GAUSSIAN_REACH * self._scales.max()
        return as_hinges(activation.value, activation.rough_points[0], reach)

    def _hinge_products(self, *pairs: Array) -> Array:
        """E σσ, E σ′σ′ and a bound on the rounding error, for pairs of rows.

        The arguments are the two scales, and 1 − |ρ| with the sign of ρ.
        """
        assert self._hinges is not None
        return _core.hinge_expectations(self._hinges, np.array(pairs), thread_count())

    @cached_property
    def _hinge_inverse_deviations(self) -> Array:
        """1/deviation for each row, by the entries' formula so that errors in the means cancel."""
        squares = self._hinge_products(self._scales, self._scales, 0 * self._scales)[0]
        result: Array = (squares - np.square(self.mean)) ** -0.5
        return result

    def _by_hinges(self, rows: Array, columns: Array, gap: Array, epsilon: float) -> Array:
        """`lost` and `rate` in closed form, with NaN in `lost` where cancellation ruins it."""
        signed_gaps = np.where(gap < 1, gap, -_one_plus_rho(gap, epsilon))
        products, slopes, errors = self._hinge_products(
            self._scales[rows], self._scales[columns], signed_gaps
        )
        unit = self._hinge_inverse_deviations[rows] * self._hinge_inverse_deviations[columns]
        lost = 1 - (products - self.mean[rows] * self.mean[columns]) * unit
        rate, errors = slopes / self.gain[rows] / self.gain[columns], errors * unit
        # Where 1 − C is within its rounding error, use the first-order value instead. A kink in a
        # later layer would turn an error ε into √ε.
        lost = np.where(lost > errors, lost, np.minimum(gap * rate, errors))
        lost[~(errors <= truncation_error(self._dtype) / 10)] = np.nan
        return np.array([lost, rate])

    def _by_longer_series(self, order: int, rows: Array, columns: Array, rho: Array) -> Array:
        if order not in self._longer:
            self._longer[order] = ScaleTable(self._activation, self._scales, order)
        (u, i), (v, j) = (np.unique(indices, return_inverse=True) for indices in (rows, columns))
        sides = [
            _series_rows(self._longer[order].at(self._scales[side]), self._dtype) for side in (u, v)
        ]
        correlations, lost, rate = np.zeros((3, len(u), len(v)), self._dtype)
        correlations[i, j] = rho  # the zeros elsewhere cost a few terms each
        _core.mehler_series(
            correlations, *sides[0], *sides[1], _levels(order), lost, rate, thread_count()
        )
        return np.array([lost[i, j], rate[i, j]])

    def _by_quadrature(
        self, rows: Array, columns: Array, rho: Array, gap: Array, epsilon: float
    ) -> Array:
        sides = [
            part[side]
            for side in (rows, columns)
            for part in (self._scales, self.mean, self.deviation)
        ]
        pairs = np.column_stack(
            [*sides, rho.clip(-1, 1), np.sqrt(gap * _one_plus_rho(gap, epsilon))]
        )
        lost, slopes, errors = _core.pair_expectations(
            *self._activation.for_core, pairs, thread_count()
        ).T
        self._activation.report_error(errors.max(), self._scales.max())
        return np.array([lost, slopes / self.gain[rows] / self.gain[columns]])
