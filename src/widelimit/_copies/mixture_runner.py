"""Training copies of a network on a mixture, with every size divided by one factor."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from widelimit._backends import CPU
from widelimit._copies.crowding import Crowding
from widelimit._copies.experiment import Run, Scores
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally
from widelimit._theory.coefficients import output_coefficients
from widelimit._training.descent_runs import DescentTraining
from widelimit._training.lost_updates import MOST_LOST
from widelimit._types import Array

STEPS_PER_CONTROL = 12  # a copy gets one control variate for each so many steps of its training
MAX_CONTROLS_PER_COPY = 16
TRIAL_STEPS = 8


class UpdatesLost(Exception):
    """float32 rounds away so much of the copies' steps that they must train in float64."""


def flops_of(training: DescentTraining) -> float:
    """Return the floating-point operations of one run, counting its setup as three steps."""
    scoring = len(np.unique(training.clock.steps)) * training.test_rows / training.data.n / 3
    return training.step_flops * (float(training.clock.steps.max()) + scoring + 3)


def shrunken(full: DescentTraining, factor: float) -> DescentTraining:
    """The same training with every size divided by `factor`.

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


def _linearised(training: DescentTraining, discrete: bool, seed: Any) -> dict[str, Array]:
    """Return the training loss of a copy's linearisation, at about the cost of three steps."""
    clock = training.clock
    with accounting():
        data, blocks = training.draw(seed, CPU)
    model = training.model(data, blocks, CPU)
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


class CopiesOfOneSize:
    """Copies of one size, with their control variates.

    Most of the scatter in their training loss is settled at initialisation, and their
    linearisations share it. Many more of those, which are cheap, serve as a control variate.
    """

    def __init__(
        self, training: DescentTraining, seeds: np.random.SeedSequence, crowding: Crowding
    ) -> None:
        self._training, self.crowding = training, crowding
        self.width = max(training.sizes[1:-1])
        self._source = seeds
        self._seeds: list[Any] = []
        self._controls: list[Scores] = []
        self._count = 0
        self.lost = 0.0  # the largest share of a copy's fall in the loss that rounding took

    @property
    def cost(self) -> float:
        """The arithmetic of one copy, including about a quarter more for its control variates."""
        return 1.25 * flops_of(self._training)

    def trial(self) -> float:
        """Train one copy for a few steps, and return their cost."""
        clock = self._training.clock
        short = self._training._replace(
            clock=clock._replace(steps=clock.steps.clip(max=TRIAL_STEPS))
        )
        short.curves(0)
        return flops_of(short)

    def train_more(self, count: int) -> list[Scores]:
        training, first = self._training, self._count
        self._count += count
        self.crowding.grow_to(self._count)
        steps = training.clock.steps.max()
        controls = self._count * int(np.clip(steps / STEPS_PER_CONTROL, 1, MAX_CONTROLS_PER_COPY))
        self._seeds += self._source.spawn(controls - len(self._seeds))
        found = list(training.repeat(self._seeds[first : self._count]))
        for curves in found:
            self.lost = max(self.lost, float(curves.pop("lost")))
            del curves["test_spread"]  # each copy draws its own test rows
        if controls > self._count:
            # Only a strong signal has a mode so fast that flow cannot stand in for its steps.
            job = functools.partial(_linearised, training, self.crowding.initial_loss is not None)
            self._controls += training.repeat(self._seeds[len(self._controls) :], job)
        return found

    def _without_initial_scatter(self, controls: Array) -> Array:
        """Regress out of the control variates the part that their initial loss explains.

        A strong signal makes the initial loss vary widely, but its mean is known from the kernel.
        """
        if self.crowding.initial_loss is None:
            return controls
        starts = np.array([each["start"] for each in self._controls], float)
        slope = (starts - starts.mean()) @ controls / (len(starts) * starts.var() + 1e-300)
        return np.asarray(controls - np.outer(starts - self.crowding.initial_loss, slope))

    def mean(self, runs: Sequence[Scores]) -> tuple[Scores, Scores]:
        """The mean curves of these copies' runs, and their standard errors."""
        tally = Tally()
        for each in runs:
            tally.add(each)
        means, stderr = dict(tally.means), tally.stderr
        if self._controls:
            controls = np.array([each["train_loss"] for each in self._controls])
            losses, count = np.array([each["train_loss"] for each in runs]), len(runs)
            steady = self._without_initial_scatter(controls)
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


class MixtureRunner:
    """Trains the large and the small copies, which it tells apart by their widths."""

    def __init__(self, large: CopiesOfOneSize, small: CopiesOfOneSize, in_float32: bool) -> None:
        self._large, self._small, self._in_float32 = large, small, in_float32

    def cost(self, runs: Collection[Run]) -> float:
        costs = {each.width: each.cost for each in (self._large, self._small)}
        return sum(costs[run.width] for run in runs)

    def trial(self) -> float:
        return self._large.trial()

    def run(self, wanted: Sequence[Run]) -> Iterator[tuple[Run, Scores]]:
        for copies in self._large, self._small:
            own = [run for run in wanted if run.width == copies.width]
            yield from zip(own, copies.train_more(len(own)), strict=True)
            if self._in_float32 and self._large.lost > MOST_LOST:
                raise UpdatesLost
