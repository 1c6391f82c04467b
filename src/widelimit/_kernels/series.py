"""A kernel layer for any activation: Mehler's series, and closed forms or quadrature beyond it."""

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

BASE_ORDER = 128
# Longer series, each with the number of entries in a tile that repays finding its coefficients.
LONGER_ORDERS = ((1024, 24), (4096, 400))
LEVELS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 3072, 4096)
TRUNCATION = 1e-11  # of the diagonal; float32 stops at its own rounding error
GAUSSIAN_REACH = 37  # deviations
PAIRS_PER_CALL = 64
BYTES_PER_ROW = 8 * (BASE_ORDER + 16)
SCRATCH_PER_ROW = 8 * 3 * LONGER_ORDERS[-1][0]


def truncation_error(dtype: np.dtype[Any]) -> float:
    return max(TRUNCATION, float(np.finfo(dtype).eps))


def reciprocal(values: Array) -> Array:
    """1/x, with 0 for what is 0 or too small to invert."""
    result: Array = np.divide(1, values, out=np.zeros_like(values), where=values > 1e-308)
    return result


def _opposite(gap: Array, epsilon: float) -> Array:
    """1 + ρ, which is 0 for rows that are opposite but for rounding."""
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
    """One layer's activation, at the scales of all the rows."""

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
        unreached = backend.host(backend.xp.flatnonzero(backend.xp.isnan(tile.lost)))
        i, j = np.divmod(unreached, tile.rho.shape[1])
        if tile.first_row == tile.first_column:  # only the upper triangle is computed
            i, j = i[j >= i], j[j >= i]
        places = backend.asarray(i), backend.asarray(j)
        rho, gap = (backend.host(part[places]).astype(float) for part in (state.rho, state.gap))
        found = self._hard_entries(i + tile.first_row, j + tile.first_column, rho, gap)
        state.lost[places], state.rate[places] = (
            backend.asarray(part, self._dtype) for part in found
        )

    def _hard_entries(self, rows: Array, columns: Array, rho: Array, gap: Array) -> Array:
        found = np.full((2, len(rho)), np.nan)
        epsilon = float(np.finfo(self._dtype).eps)
        scale_u, scale_v = self._scales[rows], self._scales[columns]
        twins = (gap <= 64 * epsilon**2) & (np.abs(scale_u - scale_v) <= 8 * epsilon * scale_u)
        found[0, twins] = 0
        found[1, twins] = (self.slope_power[rows] * np.square(reciprocal(self.gain[rows])))[twins]
        found[:, (self.gain[rows] == 0) | (self.gain[columns] == 0)] = [[1], [0]]
        if self._hinges is not None:
            with np.errstate(all="ignore"):
                closed = self._by_hinges(rows, columns, gap, epsilon)
            found = np.where(np.isnan(found[0]), closed, found)
        for order, worthwhile in LONGER_ORDERS:
            left = np.flatnonzero(np.isnan(found[0]))
            if len(left) >= worthwhile:
                found[:, left] = self._by_longer_series(order, rows[left], columns[left], rho[left])
        left = np.flatnonzero(np.isnan(found[0]))
        for start in range(0, len(left), PAIRS_PER_CALL):
            stop_if_cancelled()
            part = left[start : start + PAIRS_PER_CALL]
            found[:, part] = self._by_quadrature(
                rows[part], columns[part], rho[part], gap[part], epsilon
            )
        return found

    @cached_property
    def _hinges(self) -> Array | None:
        activation, reach = self._activation, GAUSSIAN_REACH * self._scales.max()
        return as_hinges(activation.value, activation.rough_points[0], reach)

    def _hinge_products(self, *pairs: Array) -> Array:
        assert self._hinges is not None
        return _core.hinge_expectations(self._hinges, np.array(pairs), thread_count())

    @cached_property
    def _hinge_precisions(self) -> Array:
        """1/deviation by the same formula as the entries, so that the means' errors cancel."""
        squares = self._hinge_products(self._scales, self._scales, 0 * self._scales)[0]
        result: Array = (squares - np.square(self.mean)) ** -0.5
        return result

    def _by_hinges(self, rows: Array, columns: Array, gap: Array, epsilon: float) -> Array:
        """NaN where cancellation leaves too few digits."""
        poles = np.where(gap < 1, gap, -_opposite(gap, epsilon))
        products, slopes, errors = self._hinge_products(
            self._scales[rows], self._scales[columns], poles
        )
        unit = self._hinge_precisions[rows] * self._hinge_precisions[columns]
        lost = 1 - (products - self.mean[rows] * self.mean[columns]) * unit
        rate, errors = slopes / self.gain[rows] / self.gain[columns], errors * unit
        # A later kink would take the square root of mere rounding, so that is left out.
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
        pairs = np.column_stack([*sides, rho.clip(-1, 1), np.sqrt(gap * _opposite(gap, epsilon))])
        lost, slopes, errors = _core.pair_expectations(
            *self._activation.for_core, pairs, thread_count()
        ).T
        self._activation.report_error(errors.max(), self._scales.max())
        return np.array([lost, slopes / self.gain[rows] / self.gain[columns]])
