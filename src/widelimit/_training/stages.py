"""The stages of a network's forward and backward passes.

Arrays have shape (copies, rows, units), for copies of a network that train side by side. Buffers
are allocated once, and no stage waits for the device.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from widelimit._backends.cpu import Backend, Gradient
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._training.optimisers import Parameter
from widelimit._types import DeviceArray

Gradients = Sequence[tuple[Parameter, Gradient]]


class Mode(enum.Enum):
    TRAINING = enum.auto()
    EVALUATION = enum.auto()
    CALIBRATION = enum.auto()  # as in training, but a batch norm adopts these rows' statistics


class Buffer:
    """Views of one array, which grows to the largest shape that is asked for."""

    def __init__(self, backend: Backend, dtype: Any, fill: float | None = None) -> None:
        self._xp, self._fill = backend.xp, fill
        self._whole = backend.xp.empty(0, dtype)
        self._views: dict[tuple[int, ...], DeviceArray] = {}

    def __call__(self, *shape: int) -> DeviceArray:
        if shape not in self._views:
            if (size := math.prod(shape)) > self._whole.size:
                self._views.clear()
                self._whole = self._xp.empty(size, self._whole.dtype)
                if self._fill is not None:
                    self._whole.fill(self._fill)
            self._views[shape] = self._whole[:size].reshape(shape)
        return self._views[shape]


class Workspace:
    """What the stages of one model share."""

    def __init__(self, backend: Backend, dtype: Any) -> None:
        self.backend, self.dtype = backend, dtype
        self.scratch = self.buffer()
        self._ones = Buffer(backend, dtype, fill=1)

    def buffer(self) -> Buffer:
        return Buffer(self.backend, self.dtype)

    def summed(self, errors: DeviceArray) -> Gradient:
        """Return the errors' sum over the rows, as a matrix product like other gradients."""
        return Gradient(self._ones(1, 1, errors.shape[1]), errors, self.scratch)


class Stage:
    parameters: Sequence[Parameter] = ()

    def forward(self, values: DeviceArray, mode: Mode) -> DeviceArray:
        """Return the output. It may overwrite `values`, unless they are the network's inputs."""
        raise NotImplementedError

    def backward(self, errors: DeviceArray) -> tuple[DeviceArray, Gradients]:
        """Backpropagate `errors`, the gradient with respect to the most recent output.

        Returns the gradients with respect to the stage's input and its parameters.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Forget what calibration set."""


class Dense(Stage):
    """A linear layer, with weights (copies, fan_in, fan_out) and a bias (copies, 1, fan_out)."""

    def __init__(
        self, weights: Parameter, bias: Parameter | None, first: bool, space: Workspace
    ) -> None:
        self.weights, self.bias, self._first, self._space = weights, bias, first, space
        self.parameters = [each for each in (weights, bias) if each and each.multiplier]
        self._outputs, self._errors = space.buffer(), space.buffer()

    def forward(self, values: DeviceArray, mode: Mode) -> DeviceArray:
        self.inputs, weights = values, self.weights.values
        out = self._outputs(len(weights), values.shape[1], weights.shape[2])
        return self._space.backend.dense(values, weights, self.bias and self.bias.values, out)

    def backward(self, errors: DeviceArray) -> tuple[DeviceArray, Gradients]:
        space, earlier, gradients = self._space, None, []
        if not self._first:
            turned = self.weights.values.swapaxes(1, 2)
            earlier = space.backend.dense(errors, turned, None, self._errors(*self.inputs.shape))
        if self.weights.multiplier:
            gradient = Gradient(self.inputs.swapaxes(1, 2), errors, space.scratch)
            gradients.append((self.weights, gradient))
        if self.bias:
            gradients.append((self.bias, space.summed(errors)))
        return earlier, gradients


class Activate(Stage):
    def __init__(self, activation: Nonlinearity, centre: float, space: Workspace) -> None:
        self._activation, self._centre = activation, centre
        self._backend, self._slopes = space.backend, space.buffer()

    def forward(self, values: DeviceArray, mode: Mode) -> DeviceArray:
        self._backend.activate(self._activation, values, self._slopes(*values.shape))
        if self._centre:
            values -= self._centre
        return values

    def backward(self, errors: DeviceArray) -> tuple[DeviceArray, Gradients]:
        errors *= self._slopes(*errors.shape)
        return errors, ()


class Dropout(Stage):
    """Dropout whose masks are regenerated from `keys`, a random integer for each copy."""

    def __init__(self, rate: float, keys: DeviceArray, space: Workspace) -> None:
        self._rate, self._keys, self._backend, self._mask = rate, keys, space.backend, 0

    def forward(self, values: DeviceArray, mode: Mode) -> DeviceArray:
        # A batch norm's running statistics come from training, and so include dropout's noise.
        if mode is not Mode.EVALUATION:
            self._mask += 1
            self._backend.drop_out(values, self._keys, self._mask, self._rate)
        return values

    def backward(self, errors: DeviceArray) -> tuple[DeviceArray, Gradients]:
        self._backend.drop_out(errors, self._keys, self._mask, self._rate)
        return errors, ()

    def reset(self) -> None:
        self._mask = 0
