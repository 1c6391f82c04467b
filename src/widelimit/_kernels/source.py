"""What the solvers need of a pair of kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from widelimit._backends import Backend
from widelimit._types import Array, DeviceArray

TRAIN, TEST = 0, 1
Operator = Callable[[DeviceArray], DeviceArray]


class KernelSource(ABC):
    """The "ck" and "ntk" of n training rows followed by m test rows."""

    entry_error: float  # of an entry, relative to the diagonal

    def __init__(
        self, X: Array, X_test: Array | None, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        self.backend = backend
        self.dtype = dtype
        self.n, self.p = len(X), int(X.shape[1])
        self.m = 0 if X_test is None else len(X_test)
        self.sizes = self.n, self.m
        with np.errstate(over="ignore"):  # the row norms report that
            self.parts = [backend.asarray(rows, dtype) for rows in (X, X_test) if rows is not None]
            self.squared_norms = np.concatenate(
                [rows[:, None, :] @ rows[:, :, None] for rows in (X, X_test) if rows is not None]
            ).ravel()

    @abstractmethod
    def held_bytes(self) -> int:
        """The memory that the source itself takes, besides the caller's arrays."""

    @abstractmethod
    def diagonal(self, which: str) -> Array:
        """Of shape (n + m,), on the host."""

    @abstractmethod
    def matrices(self, row_part: int, column_part: int, which: Sequence[str]) -> list[DeviceArray]:
        """The named kernels between the TRAIN or TEST rows and columns."""

    @abstractmethod
    def operator_bytes(self, which: str) -> tuple[int, int]:
        """The least memory that `operator` can work in, and the most that it can use."""

    @abstractmethod
    def operator(self, which: str, memory: int) -> AbstractContextManager[Operator]:
        """Multiplication of a float64 block by the kernel, giving n + m rows.

        The "ck" has n + m columns, and the "ntk" only the n of the training rows.
        """

    def draw(self, rng: np.random.Generator, count: int) -> DeviceArray | None:
        """Columns that are N(0, CK), if there is a quicker way than a square root."""
        return None
