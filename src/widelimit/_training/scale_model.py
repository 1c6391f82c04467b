"""Real training of a large network, forecast from many small copies.

The curve depends on the sizes mainly through n/p and n/width, so a copy with the same ratios has
the same curve up to an error of order 1/n. Two sizes of copy remove that error.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from widelimit._backends import CPU
from widelimit._descriptions.curve import Curve
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.schedule import Schedule, check_stability
from widelimit._errors import AccuracyWarning, InputError, warn
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally
from widelimit._theory.asymptotic import mixture_clock
from widelimit._theory.coefficients import output_coefficients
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
CROWDING_SHARE = 4  # times what a copy adds to snr/p. At snr 32 the worst error was 3.9 times that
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


def _linearised(run: Run, seed: Any) -> dict[str, Array]:
    """The training loss of a copy's linearisation, which costs about as much as three steps."""
    clock = run.clock
    with accounting():
        data, blocks = run.draw(seed, CPU)
    model = run.model(data, blocks, CPU)
    residuals = model.forward()[0, :, 0] - data.y
    values, vectors = np.linalg.eigh(model.tangent_kernel(clock.rate).astype(float))
    rates = values.clip(0, 1) / clock.rate  # it need only follow the real loss, so keep it stable
    flow = clock._replace(discrete=False)
    return {
        "train_loss": np.square(residuals @ vectors)
        @ np.square(flow.filter(rates, clock.steps)[0])
        / (2 * data.n)
    }


class _Copies:
    """Copies of one size.

    Most of the scatter in their training loss is settled at initialisation, and their
    linearisations share it. Many more of those, which are cheap, serve as a control variate.
    """

    def __init__(self, run: Run, seeds: np.random.SeedSequence) -> None:
        self._run = run
        self._source = seeds
        self._seeds: list[Any] = []
        self._controls: list[Array] = []
        self._losses: list[Array] = []
        self._tally = Tally()

    def grow_to(self, count: int) -> None:
        run = self._run
        controls = count * int(
            np.clip(run.clock.steps.max() / STEPS_PER_CONTROL, 1, MAX_CONTROLS_PER_COPY)
        )
        self._seeds += self._source.spawn(controls - len(self._seeds))
        for curves in run.repeat(self._seeds[len(self._losses) : count]):
            self._tally.add(curves)
            self._losses.append(curves["train_loss"])
        if controls > count:
            found = run.repeat(
                self._seeds[len(self._controls) :], functools.partial(_linearised, run)
            )
            self._controls += [curves["train_loss"] for curves in found]

    def estimate(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The mean curves, and their standard errors."""
        means, stderr = dict(self._tally.means), self._tally.stderr
        if self._controls:
            losses, controls = np.array(self._losses), np.array(self._controls)
            count = len(losses)
            paired = controls[:count] - controls[:count].mean(axis=0)
            slope = (paired * losses).sum(axis=0) / np.maximum(
                np.square(paired).sum(axis=0), 1e-300
            )
            shift = slope * (controls.mean(axis=0) - controls[:count].mean(axis=0))
            means["train_loss"] = np.maximum(means["train_loss"] + shift, 0)
            unexplained = (losses - slope * paired).var(axis=0, ddof=2) / count
            stderr["train_loss"] = np.sqrt(
                unexplained + np.square(slope) * controls.var(axis=0) / len(controls)
            )
        return means, stderr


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


def scale_model_curve(
    layers: Layers,
    mixture: GaussianMixture,
    schedule: Schedule,
    rtol: float,
    seed: int | None,
    backend: str,
) -> Curve:
    factor = _shrink_factor(layers, mixture)
    clock = mixture_clock(layers, mixture, schedule.for_real_descent())
    check_stability(clock.lr, clock.max_lr, discrete=True)
    # Sampling noise dwarfs rounding, so copies train in float32 wherever their values fit it.
    fits = 1e-15 < output_coefficients(layers).tau2 < 1e15
    full = Run(
        layers,
        mixture,
        clock,
        schedule.subtract_init,
        np.dtype(np.float32 if fits else np.float64),
        backend,
    )
    runs = [_copy(full, by).placed() for by in (factor, SMALLER_BY * factor)]
    inverse_sizes = [1 / each.data.n for each in (full, *runs)]
    lever = (inverse_sizes[1] - inverse_sizes[0]) / (inverse_sizes[2] - inverse_sizes[1])
    large, small = map(_Copies, runs, np.random.SeedSequence(seed).spawn(2))
    crowding = mixture.snr * (1 / runs[0].data.p - 1 / mixture.p)
    copies = FIRST_COPIES
    while True:
        large.grow_to(copies)
        small.grow_to(SMALLER_BY * copies)
        values, stderr, bars = _extrapolate(large, small, lever)
        loss = values["train_loss"]
        reached = float(
            np.max(stderr["train_loss"] / np.maximum(loss, LOSS_FLOOR * max(loss.max(), 0.5)))
        )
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
    return Curve(
        clock.steps,
        clock.lr,
        clock.max_lr,
        "scale_model",
        loss,
        values["test_loss"],
        values["test_error"],
        stderr=stderr,
        error_bar={
            name: bar + CROWDING_SHARE * crowding * values[name] for name, bar in bars.items()
        },
    )
