"""Losses: a value, and its gradient by the outputs."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from widelimit._backends import Backend
from widelimit._types import Array, DeviceArray


class Loss(Protocol):
    def __call__(self, outputs: DeviceArray, rows: Any) -> tuple[DeviceArray, DeviceArray]:
        """The value on these rows, and the gradient, in a buffer that the next call overwrites."""


class SummedSquares:
    """Descends ½ Σ‖f(x) − y‖² over all the rows, and reports it for each row.

    `mean_weight` is how much more the gradient weighs the mean residual than the rest.
    """

    def __init__(
        self, targets: Array, dtype: Any, backend: Backend, mean_weight: float = 1
    ) -> None:
        self._xp, self._mean_weight = backend.xp, mean_weight
        self._targets = backend.asarray(targets, dtype)
        self._errors = self._xp.empty_like(self._targets)
        self._squares = self._xp.empty(targets.shape, np.float64)

    def __call__(self, outputs: DeviceArray, rows: None) -> tuple[DeviceArray, DeviceArray]:
        errors = self._xp.subtract(outputs, self._targets, out=self._errors)
        self._squares[...] = errors
        value = self._xp.square(self._squares, out=self._squares).sum() / (2 * len(errors))
        if self._mean_weight != 1:
            errors += (self._mean_weight - 1) * errors.mean(axis=0)
        return value, errors
