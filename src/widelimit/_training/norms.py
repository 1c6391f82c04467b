"""Layer and batch norms: gain·(x − mean)/√(variance + ε) + shift, over the units or the rows."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.layers import Norm
from widelimit._training.optimisers import Parameter
from widelimit._training.stages import Gradients, Mode, Stage, Workspace
from widelimit._types import DeviceArray


class LayerNorm(Stage):
    axis = 2
    _own_statistics = True  # whether the last pass took its mean and variance from its input

    def __init__(self, norm: Norm, copies: int, units: int, space: Workspace) -> None:
        self._norm, self._space, self._xp = norm, space, space.backend.xp
        self._shape = copies, 1, units
        self.take(*(Parameter(self._filled(value), 1.0, norm.gradient_scale) for value in (1, 0)))
        self._normalised, self._weighted, self._errors = (space.buffer() for _ in range(3))
        self.reset()

    def take(self, gain: Parameter, shift: Parameter) -> None:
        self._gain, self._shift = self.parameters = [gain, shift]

    def _filled(self, value: float) -> DeviceArray:
        return self._space.backend.asarray(np.full(self._shape, value), self._space.dtype)

    def _mean(self, values: DeviceArray) -> DeviceArray:
        return values.sum(axis=self.axis, keepdims=True) / values.shape[self.axis]

    def _centre(self, values: DeviceArray, centred: DeviceArray, mode: Mode) -> DeviceArray:
        """Fill `centred`, and return the variance. `values` is overwritten."""
        self._last_mean = self._mean(values)
        self._xp.subtract(values, self._last_mean, out=centred)
        return self._mean(self._xp.square(centred, out=values))

    def forward(self, values: DeviceArray, mode: Mode) -> DeviceArray:
        xp, normalised = self._xp, self._normalised(*values.shape)
        self._inverse = 1 / xp.sqrt(self._centre(values, normalised, mode) + self._norm.eps)
        normalised *= self._inverse
        xp.multiply(normalised, self._gain.values, out=values)
        values += self._shift.values
        return values

    def backward(self, errors: DeviceArray) -> tuple[DeviceArray, Gradients]:
        xp, shape, space = self._xp, errors.shape, self._space
        normalised, weighted = self._normalised(*shape), self._weighted(*shape)
        earlier = xp.multiply(errors, self._gain.values, out=self._errors(*shape))
        if self._own_statistics:
            along = self._mean(xp.multiply(earlier, normalised, out=weighted))
            earlier -= self._mean(earlier)
            earlier -= xp.multiply(normalised, along, out=weighted)
        earlier *= self._inverse
        xp.multiply(errors, normalised, out=weighted)
        return earlier, [(self._gain, space.summed(weighted)), (self._shift, space.summed(errors))]


class BatchNorm(LayerNorm):
    axis = 1

    def reset(self) -> None:
        self._running_mean, self._running_variance = self._filled(0), self._filled(1)

    def adopt(self, mean: DeviceArray, variance: DeviceArray) -> None:
        self._running_mean, self._running_variance = mean, variance

    def _centre(self, values: DeviceArray, centred: DeviceArray, mode: Mode) -> DeviceArray:
        self._own_statistics = mode is not Mode.EVALUATION
        if mode is Mode.EVALUATION:
            self._xp.subtract(values, self._running_mean, out=centred)
            return self._running_variance
        variance, rows = super()._centre(values, centred, mode), values.shape[1]
        share = self._norm.momentum if mode is Mode.TRAINING else 1.0
        self._running_mean += share * (self._last_mean - self._running_mean)
        self._running_variance += share * (variance * (rows / (rows - 1)) - self._running_variance)
        return variance


NORMS = {"layer": LayerNorm, "batch": BatchNorm}
