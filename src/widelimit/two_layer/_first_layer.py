"""Training the first layer by real gradient descent."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._descriptions.activation import nonlinearity
from widelimit._errors import DivergenceError, InputError, NotCoveredError
from widelimit._training.loop import Loop, Recorder
from widelimit._training.losses import SummedSquares
from widelimit._training.lost_updates import Watched
from widelimit._training.model import Block, Perceptron
from widelimit._training.optimisers import GradientDescent, Parameter
from widelimit._types import Array, DeviceArray
from widelimit._wording import named
from widelimit.two_layer._arguments import FROM_ZERO
from widelimit.two_layer._experiment import Experiment, Instance, balanced_signs
from widelimit.two_layer._formulas import rate_from_zero

FITTED = 1e-4  # the training error, over the noise's variance, at which lazy training stops
STALLED = 1e-6  # training has stalled if the loss falls by under this share between two checks
# The run to a finite time starts with FINE_STEPS steps of FINE_STEP/k. Its steps then double
# whenever the time has, as far as stability allows.
FINE_STEP = 0.025
FINE_STEPS = 40
TRAJECTORY_POINTS = 200  # the most snapshots that are kept of a neuron's path


class StepRule(NamedTuple):
    """What sets a model's step size and its stopping time.

    Attributes:
        rate: The rate k at which it learns the linear part of the labels.
        plateau: The time that stands for infinity, if training further would fit the noise and
            leave the theory's regime. None to train until the labels are fitted.
        least_curvature: A floor on the curvature that limits the step size, since training may make
            the loss sharper than it is at initialisation.
    """

    rate: float
    plateau: float | None
    least_curvature: float

    @classmethod
    def of(cls, experiment: Experiment) -> StepRule:
        activation = experiment.activation
        nonlinearity(activation).require_derivative()
        if experiment.model not in FROM_ZERO:
            moments = activation.moments(experiment.init_scale)
            return cls(moments.slope_mean**2 or moments.slope_variance, None, 0)
        root = math.sqrt(experiment.d / experiment.n * (2 if experiment.model == "mirrored" else 1))
        try:
            rate = rate_from_zero(experiment.model, activation)
        except NotCoveredError:  # outside the theory, there is no plateau to stop on
            moments = activation.moments()
            rate = moments.slope_mean**2 + moments.slope_variance
            return cls(rate, None, 2 * rate * (1 + root) ** 2)
        slowest = max((1 - root) ** 2, experiment.n**-2.0)
        return cls(rate, 3 / (rate * slowest), rate * max(4, (1 + root) ** 2))


def _divergence(step: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged by step {step}. Lower init_scale or the labels' variances.",
        argument="init_scale",
        step=step,
    )


def _not_converged(max_steps: int, needed: str = "") -> InputError:
    return InputError(
        "Descent does not converge within "
        + named("max_steps", max_steps)
        + f" steps{needed}. Raise that, give a finite "
        + named("time")
        + ", or move d/n away from the interpolation threshold.",
        argument="max_steps",
    )


class _StopWhenFitted:
    """A stopping rule: the mean squared error is small enough, or has stalled.

    A stall counts only once the error has fallen by a tenth from its first value.
    """

    def __init__(self, good_enough: float) -> None:
        self._good_enough = good_enough
        self._first: float | None = None
        self._previous = math.inf

    def __call__(self, loss: Array) -> bool:
        error = 2 * float(loss[0])
        first = self._first = error if self._first is None else self._first
        stalled = 0 <= self._previous - error <= STALLED * error < 0.9 * STALLED * first
        self._previous = error
        return error <= self._good_enough or stalled


class _Checkpoint(NamedTuple):
    """The weights after some steps, with the path so far, from which training can resume."""

    steps: int
    weights: DeviceArray
    path: list[Array]


class _Trainer:
    """Trains one network of width h on one set of labels, to each time that is asked for."""

    def __init__(
        self,
        experiment: Experiment,
        step_rule: StepRule,
        instance: Instance,
        h: int,
        labels: Array,
        backend: Backend,
    ) -> None:
        self._experiment, self._step_rule, self._backend = experiment, step_rule, backend
        self._labels = labels
        paired = experiment.model == "lazy_paired"
        weights = (
            np.repeat(instance.weights[: h // 2], 2, axis=0) if paired else instance.weights[:h]
        )
        self._weights = backend.asarray(np.array(weights.T[None], experiment.dtype, order="C"))
        signs = backend.asarray(balanced_signs(h)[None, :, None], experiment.dtype)
        blocks = (
            Block(Parameter(self._weights, 1), activation=nonlinearity(experiment.activation)),
            Block(Parameter(signs, 0)),
        )
        self._model = Perceptron(blocks, instance.X, backend)
        self._loss = SummedSquares(labels[:, None], experiment.dtype, backend)
        self._test_rows = self._model.rows(instance.X_test)
        self._model.forward()
        curvature = self._model.top_curvature(1 / len(labels))
        self._longest_step = 1 / (max(curvature, step_rule.least_curvature) or 1)
        self._start = _Checkpoint(0, self._weights.copy(), [weights[:, :2].copy()])
        self._furthest = self._start  # the latest point on a run that several times share
        self.lost = 0.0
        self.path: list[Array] = []

    def _resume(self, checkpoint: _Checkpoint) -> None:
        self._weights[...] = checkpoint.weights
        self.path = list(checkpoint.path)

    def _run(self, step: float, count: int, good_enough: float | None = None) -> bool:
        """Take up to `count` steps of the size `step`, and return whether it stopped early.

        It does so only with `good_enough`, once the error is that small or has stalled.
        """
        moments = range(1, count + 1) if self._experiment.trajectories else ()
        recorder = Recorder(moments, lambda: self._weights[0, :2].T)
        descent = Watched(GradientDescent(step / len(self._labels)))
        loop = Loop(self._model, self._loss, descent, self._backend, 1e-36, _divergence)
        stopped = loop.run(
            count, recorder, stop=None if good_enough is None else _StopWhenFitted(good_enough)
        )
        self.path += list(recorder.results().get("snapshots", ()))
        if count > 1:
            lost = descent.lost_share(self._backend, len(self._labels) * loop.usual_loss)
            self.lost = max(self.lost, lost)
        return stopped

    def test_outputs(self) -> Array:
        return self._backend.host(self._model.evaluate(self._test_rows))[0, :, 0]

    def _stages(self, time: float) -> list[tuple[float, int]]:
        """Return the size and the number of the whole steps before `time`, in each stage."""
        stages, count = [], FINE_STEPS
        step = min(FINE_STEP / (self._step_rule.rate or 1), self._longest_step)
        while step < self._longest_step and time >= step * count:
            stages.append((step, count))
            time -= step * count
            step, count = min(2 * step, self._longest_step), FINE_STEPS // 2
        return [*stages, (step, math.floor(time / step))]

    def _run_to(self, time: float) -> None:
        """Go on along the one run that all times share, and leave it by a shorter step."""
        stages, most = self._stages(time), self._experiment.max_steps
        if sum(count for _, count in stages) > most:
            raise InputError(
                f"Reaching time={time:g} takes more than max_steps={most} steps. Raise that, or "
                "stop sooner.",
                argument="max_steps",
            )
        self._resume(self._furthest)
        steps = 0
        for step, count in stages:
            steps += count
            if steps > self._furthest.steps:
                self._run(step, min(count, steps - self._furthest.steps))
        self._furthest = _Checkpoint(steps, self._weights.copy(), list(self.path))
        self._run(max(time - sum(step * count for step, count in stages), 0), 1)

    def _converge(self) -> None:
        """Train for "infinite" time: to the plateau if there is one, or else until fitted."""
        experiment, plateau, step = self._experiment, self._step_rule.plateau, self._longest_step
        self._resume(self._start)
        if plateau is None:
            scale = max(experiment.noise_var, 0.01 * float(np.square(self._labels).mean()), 1e-12)
            if not self._run(step, experiment.max_steps, FITTED * scale):
                raise _not_converged(experiment.max_steps)
        else:
            count = math.ceil(plateau / step)
            if count > experiment.max_steps:
                raise _not_converged(experiment.max_steps, f": it takes {count:,}")
            self._run(plateau / count, count)

    def train_until(self, time: float) -> None:
        """Train to `time`, which must not be before a time that was asked for earlier.

        The steps that are taken to reach it do not depend on the other times.
        """
        if time == math.inf:
            self._converge()
        else:
            self._run_to(time)


class FirstLayer(NamedTuple):
    """One repeat of training the first layer, as a function of its seed."""

    experiment: Experiment
    step_rule: StepRule

    def __call__(self, seed: Any) -> dict[str, Any]:
        """The bias and variance, of shape (widths, times).

        The network is trained on the noise and on its negative. Half the sum of the two sets of
        predictions gives the bias, and half their difference the variance.
        """
        experiment, backend = self.experiment, choose_backend(self.experiment.backend)
        instance = experiment.draw(seed)
        signs = (1, -1) if experiment.noise_var else (1,)
        outputs = np.empty(
            (len(signs), len(experiment.widths), len(experiment.ridges_or_times), experiment.n_test)
        )
        lost, extras = 0.0, {}
        with backend.running(), np.errstate(over="ignore", invalid="ignore"):
            for s, i in np.ndindex(outputs.shape[:2]):
                labels = instance.clean + signs[s] * instance.noise
                trainer = _Trainer(
                    experiment, self.step_rule, instance, experiment.widths[i], labels, backend
                )
                for j, time in enumerate(experiment.ridges_or_times):
                    trainer.train_until(time)
                    outputs[s, i, j] = trainer.test_outputs()
                lost = max(lost, trainer.lost)
                if experiment.trajectories and s == 0:
                    # Snapshots are spaced geometrically, since most of the movement is early.
                    moments = np.unique(
                        np.geomspace(1, len(trainer.path), TRAJECTORY_POINTS).round().astype(int)
                        - 1
                    )
                    extras["trajectories"] = np.array([trainer.path[moment] for moment in moments])
        mean = outputs.mean(axis=0)
        risks = {
            "bias": np.square(mean - instance.clean_test).mean(axis=2),
            "variance": np.square(outputs[0] - mean).mean(axis=2),
        }
        return risks | extras | {"lost": lost}
