"""Real training of a large network, forecast from many small copies.

The curve depends on the sizes mainly through n/p and n/width, so a copy with the same ratios has
the same curve up to an error of order 1/n, or 1/√n if an activation has a kink. Two sizes of copy
remove that error. A strong signal adds another, which `crowding` removes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._copies.crowding import Crowding, Limit, needs_correcting
from widelimit._copies.experiment import Experiment
from widelimit._copies.mixture_runner import (
    CopiesOfOneSize,
    MixtureRunner,
    UpdatesLost,
    flops_of,
    shrunken,
)
from widelimit._copies.records import Record, Scores
from widelimit._copies.repeats import DEFAULT_RTOL, FEWEST_ROUNDS, RepeatUntil
from widelimit._copies.timer import Timer
from widelimit._descriptions.descent import DescentOptions, check_stability
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._results.curve import FIELDS, Curve
from widelimit._theory.asymptotic import mixture_clock
from widelimit._theory.coefficients import output_coefficients
from widelimit._training.descent_runs import DescentTraining
from widelimit._types import Array
from widelimit._wording import TRAIN, named

LOSS_FLOOR = 0.05  # rtol is relative to the loss, or to this share of the initial loss if larger
COPY_SIZE = 200  # of the least of n, p and the widths, in the larger copy
LEAST_COPY_SIZE = 64
FEATURES_PER_SNR = 8  # a copy's p must stay far above snr
SMALLER_BY = 4  # the larger copy's sizes over the smaller one's
MAX_COPIES = 2000
WIDE_BAR = 0.3  # of a loss, or of its floor
UNSEEN_BEND = 0.5  # of the gap between the two sizes, which cannot show that the trend is straight


def _shrink_factor(layers: Layers, mixture: GaussianMixture) -> float:
    """Return the factor by which the larger copy's sizes are divided. It must be at least 2."""
    sizes = {
        "n": mixture.n,
        "p": mixture.p,
        "width": min(layers.finite_widths(named("method", "scale_model"))),
    }
    name, least = min(sizes.items(), key=lambda item: item[1])
    by_size = min(max(least / COPY_SIZE, 4), least / LEAST_COPY_SIZE)
    by_signal = mixture.p / (FEATURES_PER_SNR * mixture.snr) if mixture.snr else math.inf
    if min(by_size, by_signal) < 2:
        cause = (
            f"{name}={least} is too small"
            if by_size < 2
            else f"p={mixture.p} is too near snr={mixture.snr:g}"
        )
        raise InputError(
            "There is nothing to shrink for "
            + named("method", "scale_model")
            + f": {cause} to halve. Use "
            + TRAIN
            + " on the real network.",
            argument="method",
        )
    return min(by_size, by_signal)


def _has_kinks(layers: Layers) -> bool:
    """Return whether any activation's slope jumps, as ReLU's does.

    A share of about 1/√width of the units then switch on or off in training, so copies approach the
    real curve more slowly.
    """
    for activation in set(layers.activations):
        points = np.array(activation.rough_points[0], float)
        left, right = (activation.slope(points + side) for side in (-1e-4, 1e-4))
        if np.any(np.abs(right - left) > 0.01 * np.abs([left, right]).max(initial=0)):
            return True
    return False


class _Extrapolated(NamedTuple):
    values: Scores
    stderr: Scores
    bars: Scores

    @property
    def relative_stderr(self) -> float:
        return _share_of_loss(self.stderr["train_loss"], self.values["train_loss"])


def _extrapolate(
    large: CopiesOfOneSize, small: CopiesOfOneSize, lever: float, records: Sequence[Record]
) -> _Extrapolated | None:
    """Continue the trend from the small copies through the large ones, as far as it stands out.

    The trend is taken in the logarithm, which keeps a loss that falls towards zero positive.
    """
    of_large = [each for each in records if each.width == large.width]
    of_small = [each for each in records if each.width == small.width]
    if min(len(of_large), len(of_small)) < FEWEST_ROUNDS:
        return None
    values, stderr, allowances = large.mean(of_large)
    small_values, small_stderr, _ = small.mean(of_small)
    bars = {}
    for name, mean in values.items():
        means = np.maximum([mean, small_values[name]], 1e-100)
        noise = np.array([stderr[name], small_stderr[name]]) / means
        trend = np.where(means.min(axis=0) > 1e-100, np.log(means[0] / means[1]), 0).clip(-3, 3)
        signal = np.square(trend)
        step = lever * signal / np.maximum(signal + np.square(noise).sum(axis=0), 1e-300)
        values[name] = mean * np.exp(step * trend)
        stderr[name] = values[name] * np.hypot((1 + lever) * noise[0], lever * noise[1])
        bend = np.expm1(UNSEEN_BEND * np.abs(trend))
        bars[name] = 2 * stderr[name] + values[name] * (bend + allowances[name])
    return _Extrapolated(values, stderr, bars)


def _share_of_loss(errors: Array, loss: Array) -> float:
    return float(np.max(errors / np.maximum(loss, LOSS_FLOOR * max(loss.max(), 0.5))))


def _from_copies(
    full: DescentTraining, factor: float, rtol: float, entropy: int, limit: Limit, timer: Timer
) -> Curve:
    first = shrunken(full, factor)
    corrected = needs_correcting(full, first)
    smaller_by = 2 if corrected else SMALLER_BY  # a quarter would be too crowded to correct
    trainings = [first.placed(), shrunken(full, smaller_by * factor).placed()]
    power = 0.5 if _has_kinks(full.layers) else 1
    real, near, far = (each.data.n**-power for each in (full, *trainings))
    large, small = (
        CopiesOfOneSize(each, Crowding(full, each, limit if corrected else None), entropy)
        for each in trainings
    )
    experiment = Experiment(
        MixtureRunner(large, small, in_float32=full.dtype == np.float32),
        functools.partial(_extrapolate, large, small, (near - real) / (far - near)),
        timer,
    )
    per_round = {large.width: 1, small.width: smaller_by}
    planner = RepeatUntil(rtol, per_round, large.cost + smaller_by * small.cost, MAX_COPIES)
    try:
        found = experiment.follow(planner)
    except UpdatesLost:
        return _from_copies(
            full._replace(dtype=np.dtype(float)), factor, rtol, entropy, limit, timer
        )
    planner.warn_if_short(experiment.history())
    return Curve(
        full.clock.steps,
        full.clock.lr,
        full.clock.max_lr,
        "scale_model",
        found.values["train_loss"],
        found.values["test_loss"],
        found.values["test_error"],
        stderr=found.stderr,
        error_bar=found.bars,
        cost=experiment.cost(flops_of(full), timer.elapsed),
    )


def scale_model_curve(
    layers: Layers,
    mixture: GaussianMixture,
    descent: DescentOptions,
    rtol: float | None,
    entropy: int,
    backend: str,
    limit: Limit,
    timer: Timer,
) -> Curve:
    factor = _shrink_factor(layers, mixture)
    clock = mixture_clock(layers, mixture, descent.for_real_descent())
    check_stability(clock.lr, clock.max_lr, discrete=True)
    # Sampling noise dwarfs rounding, so copies train in float32 wherever their values fit it.
    fits = 1e-15 < output_coefficients(layers).tau2 < 1e15
    dtype = np.dtype(np.float32 if fits else np.float64)
    full = DescentTraining(layers, mixture, clock, descent.subtract_init, dtype, backend)
    curve = _from_copies(full, factor, rtol or DEFAULT_RTOL, entropy, limit, timer)
    # Sampling noise is as the user's rtol has it, so only the rest of the bar can be too wide.
    widest = max(
        _share_of_loss(curve.error_bar[name] - 2 * curve.stderr[name], getattr(curve, name))
        for name in FIELDS[:2]
    )
    if widest > WIDE_BAR:
        warn(
            AccuracyWarning,
            f"Small copies stand in poorly for this network and mixture: the error bar reaches "
            f"{widest:.0%} of the loss. Check the forecast with " + TRAIN + ".",
            "method",
        )
    return curve
