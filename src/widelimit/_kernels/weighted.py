"""A kernel whose rows have sample weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._types import Array, DeviceArray, Rows


@dataclass(eq=False)
class WeightedKernel(Kernel):
    """The kernel √s·Θ·√s, for the sample weights s.

    Descent on ½ Σ s‖f − y‖² follows it, with √s·y for targets. New rows are not weighted. To speed
    up products, prepare `plain`, the unweighted Θ.
    """

    plain: Kernel
    roots: Array  # √s, for each of its own rows

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.plain.dtype

    @property
    def entry_error(self) -> float:
        return self.plain.entry_error

    def cross(self, X: Rows) -> Self:
        plain = self.plain.cross(X)
        return replace(self, samples=plain.samples, row_parts=plain.row_parts, plain=plain)

    def diagonal(self) -> Array:
        return self.plain.diagonal() * (np.square(self.roots) if self.symmetric else 1)

    def dense(self) -> DeviceArray:
        matrix, roots = self.plain.dense(), self.backend.asarray(self.roots)
        matrix *= roots
        if self.symmetric:
            matrix *= roots[:, None]
        return matrix

    def matmul(self, block: DeviceArray) -> DeviceArray:
        roots = self.backend.asarray(self.roots)[:, None]
        product = self.plain.matmul(roots * block)
        return roots * product if self.symmetric else product


def weighted(kernel: Kernel, weights: Array) -> WeightedKernel:
    parts = kernel.samples, kernel.row_parts, kernel.column_parts
    return WeightedKernel(*parts, kernel, np.sqrt(weights))
