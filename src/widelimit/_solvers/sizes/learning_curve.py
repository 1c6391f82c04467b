"""A `LearningCurve`: which sizes to measure, and the forecast beyond them."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.dataset import Dataset
from widelimit._results.sizes import LearningCurve
from widelimit._solvers.sizes.extrapolation import OCTAVES, extrapolate
from widelimit._solvers.sizes.outlook import outlook
from widelimit._solvers.sizes.rows import Prefixes
from widelimit._types import Array

ROUNDING = 1e-12  # of the targets' mean square
SMALLEST = 10  # rows, for the default sizes


def _halvings(n: int, steps: Array, most_dense: int) -> Array:
    """Return the sizes n·2^steps. Those that need the tiled solver are kept only at whole steps."""
    sizes = (n * 2.0**steps).round().astype(np.int64)
    cheap = (sizes <= most_dense) | (sizes > n) | (steps % 1 == 0)
    return np.unique(sizes[cheap])


def _error_bars(scores: Array) -> Array:
    """Return half-widths for the means over the orders, which are on the middle axis."""
    from scipy.special import stdtrit

    count = scores.shape[1]
    if count == 1:
        return np.zeros_like(scores[:, 0])
    bars = stdtrit(count - 1, 0.975) * scores.std(axis=1, ddof=1) / count**0.5
    return np.where(bars > 1e-9 * scores[:, 0], bars, 0)  # all the rows differ only by rounding


def curve_by_rows(
    fits: Prefixes, data: Dataset, rows: Array | None, orders: list[Array], ridge: float | None
) -> LearningCurve:
    """A `ridge` of None is chosen by leave-one-out error."""
    assert data.y_test is not None
    n, names = data.n, ["test_loss"] if data.classes is None else ["test_loss", "test_error"]
    if rows is None:
        rows = _halvings(n, np.arange(-14, 9) / 2, fits.most_dense)
        rows = rows[rows >= SMALLEST]
    ridge = fits.best_ridge(orders[0]) if ridge is None else ridge
    beyond, trend = rows > n, _halvings(n, np.arange(-4 * OCTAVES, 1) / 4, fits.most_dense)
    sizes = np.union1d(rows[~beyond], trend) if rows.max() >= n else np.unique(rows)
    scores = fits.scores(orders, sizes.tolist(), ridge)[: len(names)]
    places = np.searchsorted(sizes, np.minimum(rows, n))
    values, bars = scores.mean(axis=1)[:, places], _error_bars(scores)[:, places]
    gain = gain_bar = None
    if rows.max() >= n:
        seen = scores.mean(axis=1)[:, np.searchsorted(sizes, trend)]
        # A loss that is only rounding has no trend.
        seen[0] = np.maximum(seen[0], ROUNDING * np.square(data.y).mean())
        theory = outlook(fits.sample(orders[0]), ridge, n)
        ahead = extrapolate(trend, seen, theory, np.append(rows[beyond], 2 * n), len(data.y_test))
        values[:, beyond], bars[:, beyond] = ahead.values[:, :-1], ahead.error_bars[:, :-1]
        now = float(seen[0, -1])
        gain = max(1 - float(ahead.values[0, -1]) / now, 0.0) if now else 0.0
        gain_bar = float(ahead.error_bars[0, -1]) / now if now else 0.0
    error = values[1] if len(names) > 1 else None
    error_bar = dict(zip(names, bars, strict=True))
    return LearningCurve(rows, values[0], error, beyond, error_bar, n, ridge, gain, gain_bar)
