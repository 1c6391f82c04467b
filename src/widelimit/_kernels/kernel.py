"""One kernel matrix, as the solvers see it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit._backends import Backend
from widelimit._checks import is_sparse
from widelimit._types import Array, DeviceArray, Rows

OWN, NEW = 0, 1  # the parts of `Samples`


class Samples:
    """The rows that kernels are taken on: their own, and perhaps new ones, numbered after those."""

    def __init__(self, X: Array, dtype: np.dtype[Any], backend: Backend) -> None:
        self.dtype, self.backend, self.p = dtype, backend, int(X.shape[1])
        self.parts: tuple[DeviceArray, ...] = ()
        self.squared_norms = np.empty(0)
        self.copies = X.dtype != dtype or backend.name != "cpu"
        self._add(X)

    def _add(self, X: Rows) -> None:
        self._joined: tuple[Rows, Self] | None = None
        if is_sparse(X):  # which stays on the host
            self.parts = *self.parts, X
            self.squared_norms = np.append(self.squared_norms, X.multiply(X).sum(axis=1))
            return
        if X.dtype != self.dtype or self.backend.name != "cpu":
            work = f"Copying {len(X)} rows"
            self.backend.memory().hold(X.size * self.dtype.itemsize, work, "Use fewer rows")
        with np.errstate(over="ignore"):  # the kernels report that, from the norms
            self.parts = *self.parts, self.backend.asarray(X, self.dtype)
            self.squared_norms = np.append(self.squared_norms, X[:, None, :] @ X[:, :, None])

    def inner_products(self, left: DeviceArray, right: DeviceArray, out: DeviceArray) -> None:
        """Of two runs of rows from the parts, which are both sparse or both not."""
        if is_sparse(left):
            out[...] = self.backend.asarray((left @ right.T).toarray(), self.dtype)
        else:
            self.backend.xp.matmul(left, right.T, out=out)

    def on_host(self, rows: slice) -> Array:
        """Some of their own rows."""
        some = self.parts[OWN][rows]
        return np.asarray(some.toarray()) if is_sparse(some) else self.backend.host(some)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_joined": None}

    def joined(self, X: Array) -> Self:
        """These rows and new ones. The last result is kept, for the other kernel of a pair."""
        if self._joined is None or self._joined[0] is not X:
            both = copy.copy(self)
            both._add(X)
            self._joined = X, both
        return self._joined[1]

    @property
    def row_bytes(self) -> int:
        """What each further row takes."""
        return self.copies * self.p * self.dtype.itemsize

    def span(self, parts: tuple[int, ...]) -> slice:
        start = self.parts[OWN].shape[0] * (parts[0] == NEW)
        return slice(start, start + sum(self.parts[part].shape[0] for part in parts))


@dataclass(eq=False)
class Kernel(ABC):
    """k(x, x′) between two runs of the samples' parts; at first, their own rows with themselves."""

    samples: Samples
    row_parts: tuple[int, ...]
    column_parts: tuple[int, ...]

    @property
    def backend(self) -> Backend:
        return self.samples.backend

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.samples.dtype

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = map(self.samples.span, (self.row_parts, self.column_parts))
        return rows.stop - rows.start, columns.stop - columns.start

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def symmetric(self) -> bool:
        return self.row_parts == self.column_parts

    @property
    def entry_error(self) -> float:
        """Of an entry, relative to the diagonal."""
        return 8 * float(np.finfo(self.dtype).eps)

    def cross(self, X: Array) -> Self:
        """The kernel between m new rows and its own n, of shape (m, n)."""
        return replace(self, samples=self.samples.joined(X), row_parts=(NEW,))

    def including(self, X: Array) -> Self:
        """The kernel on its own n rows and then m new ones, of shape (n + m, n + m)."""
        both = OWN, NEW
        return replace(self, samples=self.samples.joined(X), row_parts=both, column_parts=both)

    @abstractmethod
    def diagonal(self) -> Array:
        """k(x, x) for the sample of each row, on the host."""

    @abstractmethod
    def dense(self) -> DeviceArray:
        """The whole matrix."""

    def dense_with(self, other: Self) -> list[DeviceArray]:
        """This matrix and its partner on the same rows, which may share work."""
        return [self.dense(), other.dense()]

    @abstractmethod
    def matmul(self, block: DeviceArray) -> DeviceArray:
        """kernel @ block, in float64."""

    def product_bytes(self) -> tuple[int, int]:
        """The least memory that products can work in, and the most that they can use."""
        return 0, 0

    @contextmanager
    def prepared(self, memory: int, share: float = 1.0) -> Iterator[None]:
        """Speed up many products, with `memory` here or `share` of what Dask's workers can keep."""
        yield

    def keep_within(self, memory: int) -> None:  # noqa: B027 (most kernels keep nothing)
        """While it is prepared, give up what it uses beyond `memory`."""

    def spare_ck(self) -> None:  # noqa: B027
        """When next prepared, keep the CK that comes with this NTK too, for `rounded`."""

    def rounded(self, lenders: Sequence[Self]) -> Self:
        """A kernel that may multiply in float32, and borrow what these prepared ones have."""
        return self

    def rounding(self, rows: Array, own: Array, vectors: Array) -> Array:
        """What rounding adds to k(rows, its own rows) @ vectors, beyond `entry_error`.

        The first of the `rows` are its own, with the numbers `own`.
        """
        return np.zeros((len(rows), vectors.shape[1]))

    def draw(self, rng: np.random.Generator, count: int) -> DeviceArray | None:
        """Columns that are N(0, kernel), if there is a quicker way than a square root."""
        return None


class KernelPair(NamedTuple):
    """The covariance of a network's initial outputs, and the kernel that training follows."""

    ck: Kernel
    ntk: Kernel
