"""Training the first layer by real gradient descent."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._errors import DivergenceError, InputError
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._training.descent import Descent, Layer, Pass
from widelimit._types import Array
from widelimit.two_layer._arguments import FROM_ZERO
from widelimit.two_layer._experiment import Experiment, Instance, balanced_signs
from widelimit.two_layer._formulas import rate_from_zero

FITTED = 1e-4  # the training error, over the noise's variance, at which lazy training stops
STALLED = 1e-6  # a relative fall in the loss between two checks: it cannot fit any better
STEPS_PER_CHECK = 10
FINE_STEP = 0.025  # over the rate k, for a curve in time; or 1/200 of the time if that is more
TRAJECTORY_POINTS = 200


class Pace(NamedTuple):
    """How a model is stepped and stopped."""

    rate: float  # k, at which it learns the linear part
    plateau: float | None  # when to stop, if fitting the noise would leave the theory's regime
    least_curvature: float  # that the loss may reach, whatever the initial tangent kernel says

    @classmethod
    def of(cls, experiment: Experiment) -> Pace:
        activation = experiment.activation
        activation._require_derivative()
        if experiment.model not in FROM_ZERO:
            moments = activation.moments(experiment.init_scale)
            return cls(moments.slope_mean**2 or moments.slope_variance, None, 0)
        root = math.sqrt(experiment.d / experiment.n * (2 if experiment.model == "mirrored" else 1))
        try:
            rate = rate_from_zero(experiment.model, activation)
        except InputError:  # outside the theory, there is no plateau to stop on
            moments = activation.moments()
            rate = moments.slope_mean**2 + moments.slope_variance
            return cls(rate, None, 2 * rate * (1 + root) ** 2)
        slowest = max((1 - root) ** 2, experiment.n**-2.0)
        return cls(rate, 3 / (rate * slowest), rate * max(4, (1 + root) ** 2))


class _Trainer:
    def __init__(
        self,
        experiment: Experiment,
        pace: Pace,
        instance: Instance,
        h: int,
        labels: Array,
        backend: Backend,
    ) -> None:
        self._experiment, self._pace, self._backend = experiment, pace, backend
        self._X, self._labels = instance.X, labels[:, None]
        paired = experiment.model == "lazy_paired"
        weights = (
            np.repeat(instance.weights[: h // 2], 2, axis=0)
            if paired
            else instance.weights[:h].copy()
        )
        self._hidden = Layer(
            backend.asarray(weights, experiment.dtype), 0.0, activation=experiment.activation
        )
        self._readout = Layer(backend.asarray(balanced_signs(h)[None], experiment.dtype), 0.0)
        self.test = Pass(
            [self._hidden, self._readout], instance.X_test, backend, subtract_init=False
        )
        probe = self._descent(1.0)
        probe.residuals()
        curvature = np.linalg.eigvalsh(backend.host(probe.tangent_kernel()))[-1]
        self._longest_step = 1 / (max(float(curvature), pace.least_curvature) or 1)
        self._time = 0.0
        self.cut_short = False
        self.path = [weights[:, :2].copy()]

    def _descent(self, step: float) -> Descent:
        layers = [self._hidden._replace(weight_lr=step / len(self._X)), self._readout]
        return Descent(layers, self._X, self._labels, self._backend)

    def _run(self, step: float, count: int, good_enough: float | None = None) -> bool:
        """Take `count` steps, or stop and say so once the error is `good_enough` or has stalled."""
        descent, first, previous = self._descent(step), None, math.inf
        with progress("Training", None if good_enough else count, "steps") as advance:
            for taken in range(count + 1):
                stop_if_cancelled()
                residuals = descent.residuals()
                if taken % STEPS_PER_CHECK == 0 or taken == count:
                    error = float(np.square(self._backend.host(residuals)).mean())
                    first = error if first is None else first
                    if not error <= 1e6 * first + 1e-30:
                        raise DivergenceError(
                            f"Training diverged by step {taken}. Lower init_scale or the labels' "
                            "variances."
                        )
                    stalled = 0 <= previous - error <= STALLED * error < 0.9 * STALLED * first
                    if good_enough is not None and (error <= good_enough or stalled):
                        return True
                    previous = error
                if taken < count:
                    descent.step()
                    advance()
                    if self._experiment.trajectories:
                        self.path.append(self._backend.host(self._hidden.weights[:, :2]).copy())
        return False

    def train_until(self, time: float) -> None:
        experiment, pace = self._experiment, self._pace
        if time == math.inf and pace.plateau is None:
            scale = max(experiment.noise_var, 0.01 * float(np.square(self._labels).mean()), 1e-12)
            self.cut_short = not self._run(self._longest_step, experiment.max_steps, FITTED * scale)
            return
        step = self._longest_step
        if pace.plateau is not None and time == math.inf:
            self.cut_short = pace.plateau - self._time > step * experiment.max_steps
            time = min(pace.plateau, self._time + step * experiment.max_steps)
        else:
            step = min(step, max(FINE_STEP / (pace.rate or 1), time / 200))
            if time - self._time > step * experiment.max_steps:
                raise InputError(
                    f"Reaching time={time:g} takes more than max_steps={experiment.max_steps} "
                    "steps. Raise that, or stop sooner."
                )
        if (count := math.ceil((time - self._time) / step)) > 0:
            self._run((time - self._time) / count, count)
            self._time = time


class FirstLayer(NamedTuple):
    experiment: Experiment
    pace: Pace

    def __call__(self, seed: Any) -> dict[str, Any]:
        """The bias and variance, of shape (widths, times).

        The network is trained on the noise and on its negative. Half the sum of the two sets of
        predictions gives the bias, and half their difference the variance.
        """
        experiment, backend = self.experiment, choose_backend(self.experiment.backend)
        instance = experiment.draw(seed)
        signs = (1, -1) if experiment.noise_var else (1,)
        outputs = np.empty(
            (len(signs), len(experiment.widths), len(experiment.settings), experiment.n_test)
        )
        cut_short, extras = False, {}
        with backend.running(), np.errstate(over="ignore", invalid="ignore"):
            for s, i in np.ndindex(outputs.shape[:2]):
                labels = instance.clean + signs[s] * instance.noise
                trainer = _Trainer(
                    experiment, self.pace, instance, experiment.widths[i], labels, backend
                )
                for j, time in enumerate(experiment.settings):
                    trainer.train_until(time)
                    outputs[s, i, j] = backend.host(trainer.test.run())[:, 0]
                cut_short |= trainer.cut_short
                if experiment.trajectories and s == 0:  # most of the movement is early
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
        return risks | extras | {"cut_short": cut_short}
