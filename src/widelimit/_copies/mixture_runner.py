"""Training copies of a network on a mixture, with every size divided by one factor."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict, cast

import numpy as np

from widelimit._backends import CPU
from widelimit._copies.crowding import Crowding
from widelimit._copies.experiment import Price, Runner
from widelimit._copies.records import Record, Run, Scores, as_arrays, as_lists, record_of
from widelimit._copies.timer import Timer
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._results.curve import CONTRASTS
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import Tally
from widelimit._theory.coefficients import output_coefficients
from widelimit._training.descent_runs import DescentTraining
from widelimit._training.lost_updates import MOST_LOST
from widelimit._types import Array

STEPS_PER_CONTROL = 12  # a copy gets one control variate for each so many steps of its training
MAX_CONTROLS_PER_COPY = 16
TRIAL_STEPS = 8
COPY, CONTROL, KERNEL = range(3)  # each run's random streams


class UpdatesLost(Exception):
    """float32 rounds away so much of the copies' steps that they must train in float64."""


class Checks(TypedDict):
    """What the record of a mixture's copy holds beside its scores.

    Attributes:
        lost: The share of the fall in its loss that rounding took.
        controls: The training losses of its own linearisation, and then of some others.
        starts: The initial losses of those.
        kernel: For `Crowding`, the scores at infinite width on other samples of its size.
    """

    lost: float
    controls: list[list[float]]
    starts: list[float]
    kernel: dict[str, list[float]]


class Mean(NamedTuple):
    """Of the copies of one size. `allowances` are shares of the scores, for the error bar."""

    values: Scores
    stderr: Scores
    allowances: dict[str, Array | float]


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


def _linearised(training: DescentTraining, discrete: bool, seed: np.random.SeedSequence) -> Scores:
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

    def __init__(self, training: DescentTraining, crowding: Crowding, entropy: int) -> None:
        self._training, self._crowding, self._entropy = training, crowding, entropy
        self.width = max(training.sizes[1:-1])
        steps = training.clock.steps.max()
        count = int(min(steps / STEPS_PER_CONTROL, MAX_CONTROLS_PER_COPY))
        self._controls_each = count if count > 1 else 0  # its own alone would tell nothing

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

    def _seed(self, number: int, *stream: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._entropy, spawn_key=(self.width, number, *stream))

    def _controls(self, numbers: Sequence[int]) -> list[list[Scores]]:
        """Return for each run the linearisation of its own copy, and then those of other draws."""
        if not (count := self._controls_each):
            return [[] for _ in numbers]
        streams = [(COPY,), *((CONTROL, place) for place in range(1, count))]
        seeds = [self._seed(number, *stream) for number in numbers for stream in streams]
        # Only a strong signal has a mode so fast that flow cannot stand in for its steps.
        discrete = self._crowding.initial_loss is not None
        job = functools.partial(_linearised, self._training, discrete)
        found = list(self._training.repeat(seeds, job))
        return [found[first : first + count] for first in range(0, len(found), count)]

    def train(self, numbers: Sequence[int]) -> list[tuple[Scores, Checks]]:
        copies = list(self._training.repeat([self._seed(each, COPY) for each in numbers]))
        kernels = self._crowding.kernel_curves(
            [int(self._seed(each, KERNEL).generate_state(1)[0]) for each in numbers]
        )
        found = []
        for scores, controls, kernel in zip(copies, self._controls(numbers), kernels, strict=True):
            for name in "test_spread", *CONTRASTS.values():
                del scores[name]  # each copy draws its own test rows
            checks = Checks(
                lost=float(scores.pop("lost")),
                controls=[each["train_loss"].tolist() for each in controls],
                starts=[float(each["start"]) for each in controls],
                kernel=as_lists(kernel),
            )
            found.append((scores, checks))
        return found

    def _without_initial_scatter(self, controls: Array, starts: Array) -> Array:
        """Regress out of the control variates the part that their initial loss explains.

        A strong signal makes the initial loss vary widely, but its mean is known from the kernel.
        """
        if self._crowding.initial_loss is None:
            return controls
        slope = (starts - starts.mean()) @ controls / (len(starts) * starts.var() + 1e-300)
        return np.asarray(controls - np.outer(starts - self._crowding.initial_loss, slope))

    def _controlled(self, losses: Array, checks: Sequence[Checks]) -> tuple[Array, Array]:
        """Return the mean training loss and its standard error, helped by the control variates."""
        controls = np.array([each["controls"] for each in checks])
        starts = np.concatenate([each["starts"] for each in checks])
        own = controls[:, 0]
        steady = self._without_initial_scatter(controls.reshape(len(starts), -1), starts)
        paired = own - own.mean(axis=0)
        slope = (paired * losses).sum(axis=0) / np.maximum(np.square(paired).sum(axis=0), 1e-300)
        mean = losses.mean(axis=0) + slope * (steady.mean(axis=0) - own.mean(axis=0))
        unexplained = (losses - slope * paired).var(axis=0, ddof=2) / len(losses)
        variance = unexplained + np.square(slope) * steady.var(axis=0) / len(steady)
        return np.maximum(mean, 0), np.sqrt(variance)

    def mean(self, records: Sequence[Record]) -> Mean:
        """Return the mean curves of the records of this size, corrected for crowding."""
        checks, tally = [cast(Checks, each.checks) for each in records], Tally()
        for each in records:
            tally.add(as_arrays(each.scores))
        values, stderr = tally.means, tally.stderr
        if self._controls_each:
            losses = np.array([each.scores["train_loss"] for each in records])
            values["train_loss"], stderr["train_loss"] = self._controlled(losses, checks)
        corrections = self._crowding.corrections([as_arrays(each["kernel"]) for each in checks])
        for name, (factor, noise, _) in corrections.items():
            stderr[name] = factor * np.hypot(stderr[name], noise * values[name])
            values[name] = factor * values[name]
        return Mean(values, stderr, {name: each.allowance for name, each in corrections.items()})


class MixtureRunner(Runner):
    """Trains the large and the small copies, which it tells apart by their widths."""

    def __init__(self, large: CopiesOfOneSize, small: CopiesOfOneSize, in_float32: bool) -> None:
        self._large, self._small, self._in_float32 = large, small, in_float32

    def price(self, records: Sequence[Record]) -> Price:
        costs = {each.width: each.cost for each in (self._large, self._small)}
        return lambda runs: sum(costs[run.width] for run in runs)

    def trial(self) -> float:
        return self._large.trial()

    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        for copies in self._large, self._small:
            own = [run for run in wanted if run.width == copies.width]
            stopwatch = Timer()
            found = copies.train([run.number for run in own]) if own else []
            seconds = stopwatch.elapsed
            for run, (scores, checks) in zip(own, found, strict=True):
                yield record_of(run, scores, seconds / len(own), checks)

    def check(self, record: Record, earlier: Sequence[Record]) -> None:
        lost = cast(Checks, record.checks)["lost"]
        if self._in_float32 and record.width == self._large.width and lost > MOST_LOST:
            raise UpdatesLost
