"""Curves by rows and by width on described data: by the formula where it holds, or from samples."""

from __future__ import annotations

import math

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.described import Described, draw_samples
from widelimit._descriptions.layers import Layers
from widelimit._kernels.exact import exact_kernel
from widelimit._results.sizes import LearningCurve
from widelimit._runtime.memory import accounting
from widelimit._solvers.limit.curve import features_of
from widelimit._solvers.limit.fits import LimitReadouts, best_ridge, end_scores
from widelimit._solvers.samples import (
    Means,
    check_affordable,
    over_samples,
    reason_to_sample,
    test_rows,
)
from widelimit._solvers.sizes.learning_curve import ROUNDING, SMALLEST
from widelimit._solvers.sizes.rows import RIDGE_ROWS, Prefixes
from widelimit._solvers.sizes.units import with_real_units
from widelimit._solvers.sizes.width_curve import Readouts
from widelimit._solvers.sizes.widths import ByWidth, RandomFeatures, require_dense_solver
from widelimit._theory.validity import FEWEST_ROWS, counted_width
from widelimit._types import Array

PER_OCTAVE = 4  # default sizes. They go down as far as the formula does,
LEAST_SPAN = 16  # or at least by this factor
OWN_SAMPLE = "pass a sample of your own, from data.sample(n_test=2000)"


def _prefixes(
    layers: Layers, data: Described, n: int, rng: np.random.Generator, backend: Backend
) -> Prefixes:
    rows = draw_samples(data, test_rows(n), rng, n)
    if counted_width(layers) < math.inf:
        layers, rows = with_real_units(layers, rows, rng, backend)
    return Prefixes(layers, "ck" if layers.readout_only else "ntk", rows, backend)


def chosen_ridge(layers: Layers, data: Described, seed: int | None, backend: Backend) -> float:
    """The best at the data's own size, or as leave-one-out error on a sample has it."""
    width = counted_width(layers)
    if not reason_to_sample(layers, data, data.n, width):
        return best_ridge(features_of(layers, data, data.n), data.n, width)
    with accounting():
        n = min(max(data.n, FEWEST_ROWS), RIDGE_ROWS)
        fits = _prefixes(layers, data, n, np.random.default_rng(seed), backend)
        return fits.best_ridge(np.arange(n))


def _default_rows(data: Described, peak: float) -> Array:
    """Sizes down from the data's own. The loss may be infinite at the `peak`, so it is left out."""
    least = min(FEWEST_ROWS / data.smallest_share, max(data.n / LEAST_SPAN, SMALLEST))
    octaves = max(math.log2(data.n / least), 0)
    sizes = np.ceil(data.n * 2 ** -(np.arange(1 + math.floor(PER_OCTAVE * octaves)) / PER_OCTAVE))
    return np.unique(sizes[(sizes != peak) | (sizes == data.n)]).astype(np.int64)


def _sampled_by_rows(
    layers: Layers, data: Described, sizes: Array, ridge: float, seed: int | None, backend: Backend
) -> Means:
    def scores(rng: np.random.Generator) -> dict[str, Array]:
        fits = _prefixes(layers, data, sizes[-1], rng, backend)
        losses, errors = fits.scores([rng.permutation(sizes[-1])], sizes.tolist(), ridge)[:, 0]
        return {"test_loss": losses, "test_error": errors}

    return over_samples(scores, sizes[-1], seed)


def described_by_rows(
    layers: Layers,
    data: Described,
    rows: Array | None,
    ridge: float | None,
    seed: int | None,
    backend: Backend,
) -> LearningCurve:
    """A `ridge` of None is chosen."""
    width, n = counted_width(layers), data.n
    rows = _default_rows(data, width if ridge == 0 else math.inf) if rows is None else rows
    reasons = [reason_to_sample(layers, data, size, width) for size in rows.tolist()]
    sampled = np.array([reason is not None for reason in reasons])
    for size, reason in zip(rows.tolist(), reasons, strict=True):
        if reason:
            check_affordable(data, size, reason, OWN_SAMPLE)
    ridge = chosen_ridge(layers, data, seed, backend) if ridge is None else ridge

    def by_formula(size: int) -> Array:
        return end_scores(features_of(layers, data, size), size, width, ridge)[::2]

    names = ["test_loss"] if data.classes is None else ["test_loss", "test_error"]
    values, bars = np.zeros((2, 2, len(rows)))
    for place in np.flatnonzero(~sampled):
        values[:, place] = by_formula(rows[place])
    if sampled.any():
        sizes, places = np.unique(rows[sampled], return_inverse=True)
        found = _sampled_by_rows(layers, data, sizes, ridge, seed, backend)
        for row, name in enumerate(names):
            values[row, sampled] = found.values[name][places]
            bars[row, sampled] = found.error_bar[name][places]
    gain = None
    if rows.max() >= n and not any(reason_to_sample(layers, data, k * n, width) for k in (1, 2)):
        now, doubled = float(by_formula(n)[0]), float(by_formula(2 * n)[0])
        if ROUNDING * features_of(layers, data, n).power < now < math.inf:
            gain = max(1 - doubled / now, 0.0)
    return LearningCurve(
        rows,
        values[0],
        values[1] if len(names) > 1 else None,
        np.zeros(len(rows), bool),
        dict(zip(names, bars, strict=False)),
        n,
        ridge,
        gain,
        None if gain is None else 0.0,
        ", ".join(np.unique(np.where(sampled, "kernel", "asymptotic"))),
    )


class SampledReadouts:
    """The `Readouts` of described data, as the mean of those on samples."""

    def __init__(self, layers: Layers, data: Described, ridge: float, backend: Backend) -> None:
        self._layers, self._data, self._ridge, self._backend = layers, data, ridge, backend
        with accounting():
            first = self._fit(np.random.default_rng(0))
            self._idle_share = first.idle_share()
        self.peak, self.power, self.method = first.peak, first.power, first.method

    def _fit(self, rng: np.random.Generator) -> RandomFeatures:
        rows = draw_samples(self._data, test_rows(self._data.n), rng)
        kernel = exact_kernel(self._layers, "ck", rows.X, self._backend)
        require_dense_solver(kernel, rows)
        return RandomFeatures(self._layers, kernel, rows, self._ridge)

    def idle_share(self) -> float:
        return self._idle_share

    def at(self, widths: Array, with_errors: int) -> ByWidth:
        infinite = np.zeros(len(widths), bool)

        def scores(rng: np.random.Generator) -> dict[str, Array]:
            found = self._fit(rng).at(widths, with_errors)
            infinite[np.isinf(found.variance)] = True
            variance = np.where(infinite, 0, found.variance)
            errors = {} if found.error is None else {"test_error": found.error}
            return {"test_loss": found.bias + variance, "bias": found.bias} | errors

        values, _, bars = over_samples(scores, self._data.n, 0)
        bias, _ = values["bias"], bars.pop("bias")
        bars["test_loss"][infinite] = 0
        variance = np.where(infinite, math.inf, np.maximum(values["test_loss"] - bias, 0))
        return ByWidth(bias, 0 * bias, variance, values.get("test_error"), bars)


def described_readouts(layers: Layers, data: Described, ridge: float, backend: Backend) -> Readouts:
    if reason := reason_to_sample(layers, data, data.n, width=data.n):
        check_affordable(data, data.n, reason, OWN_SAMPLE)
        return SampledReadouts(layers, data, ridge, backend)
    return LimitReadouts(features_of(layers, data, data.n), data.n, ridge)
