"""Losses, which give a value and its gradient with respect to the outputs."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from widelimit._backends import Backend
from widelimit._training.stages import Buffer
from widelimit._types import Array, DeviceArray


class Loss(Protocol):
    def __call__(self, outputs: DeviceArray, rows: Any) -> tuple[DeviceArray, DeviceArray]:
        """Each copy's value on these rows, and the gradient, which may overwrite the outputs."""


class SummedSquares:
    """Descends ½ Σ‖f(x) − y‖² over all the rows, and reports it for each row.

    `mean_weight` is how much more the gradient weighs the mean residual than the rest.
    """

    def __init__(
        self, targets: Array, dtype: Any, backend: Backend, mean_weight: float = 1
    ) -> None:
        self._xp, self._mean_weight = backend.xp, mean_weight
        self._targets = backend.asarray(targets, dtype)
        self._squares = self._xp.empty((1, *targets.shape), np.float64)

    def __call__(self, outputs: DeviceArray, rows: None) -> tuple[DeviceArray, DeviceArray]:
        outputs -= self._targets
        self._squares[...] = outputs
        value = self._xp.square(self._squares, out=self._squares).sum(axis=(1, 2))
        if self._mean_weight != 1:
            outputs += (self._mean_weight - 1) * outputs.mean(axis=1)
        return value / (2 * len(self._targets)), outputs


class BatchMean:
    """One of the losses of cpp/formulas/losses.hpp, as a mean over the rows."""

    def __init__(
        self, kind: str, targets: Array, copies: int, dtype: Any, backend: Backend
    ) -> None:
        self._kind, self._backend = kind, backend
        self._targets = backend.asarray(targets, dtype)
        self._all = backend.asarray(np.tile(np.arange(len(targets)), (copies, 1)))
        self._chosen, self._scores = Buffer(backend, dtype), Buffer(backend, np.float64)

    def _by_row(self, outputs: DeviceArray, rows: DeviceArray | None) -> DeviceArray:
        backend, (copies, count, _) = self._backend, outputs.shape
        targets = self._chosen(copies, count, self._targets.shape[1])
        backend.take(self._targets, self._all if rows is None else rows, targets)
        scores = self._scores(2, copies, count)
        backend.score(self._kind, outputs, targets, 1 / count, scores)
        return scores

    def scores(self, outputs: DeviceArray, rows: DeviceArray | None = None) -> DeviceArray:
        """The loss and the error rate, of shape (2, copies). The outputs become the gradient."""
        return self._by_row(outputs, rows).sum(axis=2) / outputs.shape[1]

    def weighted_scores(
        self, outputs: DeviceArray, rows: DeviceArray, weights: DeviceArray
    ) -> DeviceArray:
        """Return the loss and error rate from a sample of the rows, whose `weights` sum to 1."""
        return (self._by_row(outputs, rows) * weights).sum(axis=2)

    def test_scores(self, outputs: DeviceArray, halves: DeviceArray) -> list[DeviceArray]:
        """Return `scores` on all the rows, their contrasts, and how unevenly the loss is spread.

        `halves` has +1 or −1 for each row. The last result is the mean of (a row's loss / the mean
        loss)², of shape (1, copies).
        """
        xp, by_row = self._backend.xp, self._by_row(outputs, None)
        means = by_row.mean(axis=2)
        squares = xp.square(by_row[:1] / (means[:1, :, None] + 1e-300)).mean(axis=2)
        return [means, (by_row * halves).mean(axis=2), squares]

    def __call__(self, outputs: DeviceArray, rows: Any) -> tuple[DeviceArray, DeviceArray]:
        return self.scores(outputs, rows)[0], outputs
