"""Real training of a large network, forecast from many small copies.

The curve depends on the sizes mainly through n/p and n/width, so a copy with the same ratios has
the same curve up to an error of order 1/n, or 1/√n if an activation has a kink. Two sizes of copy
remove that error. A strong signal adds another, which `crowding` removes.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from widelimit._backends import CPU
from widelimit._descriptions.curve import FIELDS, Curve
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.schedule import Schedule, check_stability
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally
from widelimit._theory.asymptotic import mixture_clock
from widelimit._theory.coefficients import output_coefficients
from widelimit._training.crowding import Crowding, Limit, needs_correcting
from widelimit._training.lost_updates import MOST_LOST
from widelimit._training.runs import Run
from widelimit._types import Array
from widelimit._wording import TRAIN, named

DEFAULT_RTOL = 0.025
LOSS_FLOOR = 0.05  # rtol is relative to the loss, or to this share of the initial loss if larger
COPY_SIZE = 200  # of the least of n, p and the widths, in the larger copy
LEAST_COPY_SIZE = 64
FEATURES_PER_SNR = 8  # a copy's p must stay far above snr
SMALLER_BY = 4
STEPS_PER_CONTROL = 12
MAX_CONTROLS_PER_COPY = 16
FIRST_COPIES = 16
MAX_COPIES = 2000
WIDE_BAR = 0.3  # of a loss, or of its floor
UNSEEN_BEND = 0.5  # of the gap between the two sizes, which cannot show that the trend is straight


def _shrink_factor(layers: Layers, mixture: GaussianMixture) -> float:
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
    """Units then switch on and off in training, as many as 1/√width of them."""
    for activation in set(layers.activations):
        points = np.array(activation.rough_points[0], float)
        left, right = (activation.slope(points + side) for side in (-1e-4, 1e-4))
        if np.any(np.abs(right - left) > 0.01 * np.abs([left, right]).max(initial=0)):
            return True
    return False


def _copy(full: Run, factor: float) -> Run:
    """The same run with every size divided by `factor`.

    The clock acts on the summed loss, under which the bulk's eigenvalues do not depend on size.
    That of the constant mode is near nθ, so the copy weighs its mean residual more to match it.
    """
    layers, mixture = full.layers, full.data
    assert isinstance(mixture, GaussianMixture)
    n = 2 * round(mixture.n / factor / 2)  # even, so that the classes stay balanced
    p, *widths = (round(size * n / mixture.n) for size in full.sizes[:-1])
    found = output_coefficients(layers)
    bulk = found.beta0 + found.beta1
    return full._replace(
        layers=layers.with_widths(tuple(widths)),
        data=GaussianMixture(n, p, mixture.snr),
        mean_weight=(mixture.n * found.ntk_constant + bulk) / (n * found.ntk_constant + bulk),
    )


def _linearised(run: Run, discrete: bool, seed: Any) -> dict[str, Array]:
    """The training loss of a copy's linearisation, which costs about as much as three steps."""
    clock = run.clock
    with accounting():
        data, blocks = run.draw(seed, CPU)
    model = run.model(data, blocks, CPU)
    residuals = model.forward()[0, :, 0] - data.y
    values, vectors = np.linalg.eigh(model.tangent_kernel(clock.rate).astype(float))
    # It need only follow the real loss, so keep it stable.
    rates = values.clip(0, 1.9 if discrete else 1) / clock.rate
    clock = clock._replace(discrete=discrete)
    return {
        "train_loss": np.square(residuals @ vectors)
        @ np.square(clock.filter(rates, clock.steps)[0])
        / (2 * data.n),
        "start": np.square(residuals).mean() / 2,
    }


class _Copies:
    """Copies of one size.

    Most of the scatter in their training loss is settled at initialisation, and their
    linearisations share it. Many more of those, which are cheap, serve as a control variate.
    """

    def __init__(self, run: Run, seeds: np.random.SeedSequence, crowding: Crowding) -> None:
        self._run, self.crowding = run, crowding
        self._source = seeds
        self._seeds: list[Any] = []
        self._controls: list[dict[str, Array]] = []
        self._losses: list[Array] = []
        self._tally = Tally()
        self.lost = 0.0  # the largest share of a copy's fall that rounding took

    def grow_to(self, count: int) -> None:
        run = self._run
        self.crowding.grow_to(count)
        controls = count * int(
            np.clip(run.clock.steps.max() / STEPS_PER_CONTROL, 1, MAX_CONTROLS_PER_COPY)
        )
        self._seeds += self._source.spawn(controls - len(self._seeds))
        for curves in run.repeat(self._seeds[len(self._losses) : count]):
            self.lost = max(self.lost, float(curves.pop("lost")))
            del curves["test_spread"]  # each copy draws its own test rows
            self._tally.add(curves)
            self._losses.append(curves["train_loss"])
        if controls > count:
            # Only a strong signal has a mode so fast that flow cannot stand in for its steps.
            job = functools.partial(_linearised, run, self.crowding.initial_loss is not None)
            self._controls += run.repeat(self._seeds[len(self._controls) :], job)

    def _steadied(self, controls: Array) -> Array:
        """A strong signal scatters the initial loss widely, but the kernel gives its mean."""
        if self.crowding.initial_loss is None:
            return controls
        starts = np.array([each["start"] for each in self._controls], float)
        slope = (starts - starts.mean()) @ controls / (len(starts) * starts.var() + 1e-300)
        return np.asarray(controls - np.outer(starts - self.crowding.initial_loss, slope))

    def estimate(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The mean curves, and their standard errors."""
        means, stderr = dict(self._tally.means), self._tally.stderr
        if self._controls:
            controls = np.array([each["train_loss"] for each in self._controls])
            losses, count, steady = (
                np.array(self._losses),
                len(self._losses),
                self._steadied(controls),
            )
            paired = controls[:count] - controls[:count].mean(axis=0)
            slope = (paired * losses).sum(axis=0) / np.maximum(
                np.square(paired).sum(axis=0), 1e-300
            )
            shift = slope * (steady.mean(axis=0) - controls[:count].mean(axis=0))
            means["train_loss"] = np.maximum(means["train_loss"] + shift, 0)
            unexplained = (losses - slope * paired).var(axis=0, ddof=2) / count
            stderr["train_loss"] = np.sqrt(
                unexplained + np.square(slope) * steady.var(axis=0) / len(controls)
            )
        return self.crowding.removed_from(means, stderr)


def _extrapolate(
    large: _Copies, small: _Copies, lever: float
) -> tuple[dict[str, Array], dict[str, Array], dict[str, Array]]:
    """Continue the trend from the small copies through the large ones, as far as it stands out.

    The trend is taken in the logarithm, which keeps a loss that falls towards zero positive.
    Returns the values, their standard errors and their error bars.
    """
    (values, stderr), (small_values, small_stderr) = large.estimate(), small.estimate()
    bars = {}
    for name, mean in values.items():
        means = np.maximum([mean, small_values[name]], 1e-100)
        noise = np.array([stderr[name], small_stderr[name]]) / means
        trend = np.where(means.min(axis=0) > 1e-100, np.log(means[0] / means[1]), 0).clip(-3, 3)
        signal = np.square(trend)
        step = lever * signal / np.maximum(signal + np.square(noise).sum(axis=0), 1e-300)
        values[name] = mean * np.exp(step * trend)
        stderr[name] = values[name] * np.hypot((1 + lever) * noise[0], lever * noise[1])
        bars[name] = 2 * stderr[name] + values[name] * np.expm1(UNSEEN_BEND * np.abs(trend))
    return values, stderr, bars


def _share_of_loss(errors: Array, loss: Array) -> float:
    return float(np.max(errors / np.maximum(loss, LOSS_FLOOR * max(loss.max(), 0.5))))


def _from_copies(full: Run, factor: float, rtol: float, seed: int | None, limit: Limit) -> Curve:
    first = _copy(full, factor)
    corrected = needs_correcting(full, first)
    smaller_by = 2 if corrected else SMALLER_BY  # a quarter would be too crowded to correct
    runs = [first.placed(), _copy(full, smaller_by * factor).placed()]
    power = 0.5 if _has_kinks(full.layers) else 1
    real, near, far = (each.data.n**-power for each in (full, *runs))
    streams = np.random.SeedSequence(seed).spawn(4)
    large, small = (
        _Copies(run, own, Crowding(full, run, limit if corrected else None, lazy))
        for run, own, lazy in zip(runs, streams[:2], streams[2:], strict=True)
    )
    copies = FIRST_COPIES
    while True:
        large.grow_to(copies)
        if large.lost > MOST_LOST and full.dtype == np.float32:
            return _from_copies(full._replace(dtype=np.dtype(float)), factor, rtol, seed, limit)
        small.grow_to(smaller_by * copies)
        values, stderr, bars = _extrapolate(large, small, (near - real) / (far - near))
        reached = _share_of_loss(stderr["train_loss"], values["train_loss"])
        if reached <= rtol or copies >= MAX_COPIES:
            break
        copies = min(MAX_COPIES, 2 * copies, 2 * math.ceil(copies * (reached / rtol) ** 2 / 2) + 2)
    if reached > rtol:
        warn(
            AccuracyWarning,
            f"After {copies} copies the standard error is {reached:.2g} of the loss, above "
            f"rtol={rtol:g}. Raise rtol.",
            "rtol",
        )
    bars = {name: bar + large.crowding.doubt(name) * values[name] for name, bar in bars.items()}
    clock = full.clock
    fields: dict[str, Any] = values | {"stderr": stderr, "error_bar": bars}
    return Curve(clock.steps, clock.lr, clock.max_lr, "scale_model", **fields)


def scale_model_curve(
    layers: Layers,
    mixture: GaussianMixture,
    schedule: Schedule,
    rtol: float,
    seed: int | None,
    backend: str,
    limit: Limit,
) -> Curve:
    factor = _shrink_factor(layers, mixture)
    clock = mixture_clock(layers, mixture, schedule.for_real_descent())
    check_stability(clock.lr, clock.max_lr, discrete=True)
    # Sampling noise dwarfs rounding, so copies train in float32 wherever their values fit it.
    fits = 1e-15 < output_coefficients(layers).tau2 < 1e15
    dtype = np.dtype(np.float32 if fits else np.float64)
    full = Run(layers, mixture, clock, schedule.subtract_init, dtype, backend)
    curve = _from_copies(full, factor, rtol, seed, limit)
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
