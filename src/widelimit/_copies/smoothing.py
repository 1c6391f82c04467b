"""Smoothing a noisy curve by averaging over neighbouring reports, such as epochs."""

from __future__ import annotations

import numpy as np

from widelimit._types import Array

HALF_WINDOWS = 1, 2, 4, 8, 16  # reports on each side, in the passes of `denoised`


def _window_sums(values: Array, first: Array, stop: Array) -> Array:
    sums = np.insert(np.cumsum(values, axis=-1), 0, 0, axis=-1)
    return np.asarray(sums[..., stop] - sums[..., first])


def local_mean(values: Array, factor: float) -> Array:
    """Return a moving average along the last axis, with a window that grows with the report.

    Reports are numbered from 1, and report t averages those from t/factor to t·factor.
    """
    numbers = np.arange(1, values.shape[-1] + 1)
    first = np.ceil(numbers / factor).astype(int) - 1
    stop = np.minimum(numbers * factor, len(numbers)).astype(int)
    return np.asarray(_window_sums(values, first, stop) / (stop - first))


def towards_local_mean(values: Array, noise: Array, factor: float) -> Array:
    """Shrink each value towards its `local_mean`.

    It moves all the way if noise of the variance `noise` could explain the gap, and less otherwise.
    """
    gaps = local_mean(values, factor) - values
    trust = np.minimum(1, noise / (local_mean(np.square(gaps), factor) + 1e-300))
    return np.asarray(values + trust * gaps)


def jagged_share(deviations: Array) -> float:
    """Return the share of the runs' variance that is independent from one report to the next.

    `deviations` has a row for each run, in units of the standard deviation at each report. Noise
    that is new at each report has second differences with six times its variance.
    """
    if deviations.shape[-1] < 3 or not deviations.any():
        return 0.0
    return min(
        1.0, float(np.square(np.diff(deviations, 2)).mean() / 6 / np.square(deviations).mean())
    )


def roughness(curves: Array) -> Array:
    """Return the variance of a noise that would explain how far the curves turn at each report.

    Each row is a curve, and each value is compared with the line through its neighbours, against
    the logarithm of the report's number. A real turn counts too.
    """
    if curves.shape[1] < 3:
        return np.zeros(curves.shape[1])
    x = np.log(np.arange(1, curves.shape[1] + 1))
    along = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    turns = curves[:, 1:-1] - (1 - along) * curves[:, :-2] - along * curves[:, 2:]
    return np.pad(np.square(turns).mean(axis=0) / (1 + along**2 + (1 - along) ** 2), 1, "edge")


def _local_line(values: Array, half_window: int) -> tuple[Array, Array]:
    """Return a local linear regression on log(report number), and each report's leverage."""
    places = np.arange(len(values))
    # Curves turn fastest at their start, so a window reaches at most a third of the way back.
    reach = np.minimum(half_window, (places + 1) // 3)
    first, stop = places - reach, np.minimum(places + reach + 1, len(values))
    x, count = np.log(places + 1.0), stop - first
    mean_x, mean_y, mean_xx, mean_xy = (
        _window_sums(np.array([x, values, x * x, x * values]), first, stop) / count
    )
    variance = np.where(count > 1, np.maximum(mean_xx - mean_x**2, 1e-12), np.inf)
    line = mean_y + (x - mean_x) * (mean_xy - mean_x * mean_y) / variance
    return line, np.minimum((1 + (x - mean_x) ** 2 / variance) / count, 1)


def denoised(values: Array, noise: Array) -> tuple[Array, Array]:
    """Move each value towards a local line, as far as noise explains its distance from that.

    `noise` is the variance that is new at each report. A real turn stands out from it, and stays.
    Returns the values, and the part of that variance which is left.
    """
    result, left = values, noise
    for half_window in HALF_WINDOWS:
        line, leverage = _local_line(values, half_window)
        expected = noise * (1 - leverage)
        places = np.arange(len(values))
        first, stop = (
            np.maximum(places - half_window, 0),
            np.minimum(places + half_window + 1, len(values)),
        )
        seen = _window_sums(np.square(values - line), first, stop) / (stop - first)
        seen = np.maximum(seen, np.square(values - line) / 4)
        trust = np.square(np.minimum(1, 1.5 * expected / (seen + 1e-300)))
        result = result + trust * (line - result)
        left = left + trust * (noise * leverage - left)
    return result, left
