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
from widelimit._kernels.tiles import TileStore
from widelimit._types import Array, DeviceArray, Rows

OWN, NEW = 0, 1  # indices into `Samples.parts`


class Samples:
    """The rows of data that kernels are evaluated on.

    Attributes:
        parts: The kernel's own rows, which are usually the training rows, and perhaps a second
            array of new ones. Rows are numbered through both.
        squared_norms: ‖x‖² for every row, on the host.
        needs_copy: Whether rows must be copied, to another dtype or to a device.
    """

    def __init__(self, X: Array, dtype: np.dtype[Any], backend: Backend) -> None:
        self.dtype, self.backend, self.p = dtype, backend, int(X.shape[1])
        self.parts: tuple[DeviceArray, ...] = ()
        self.squared_norms = np.empty(0)
        self.needs_copy = X.dtype != dtype or backend.name != "cpu"
        self._add(X)

    def _add(self, X: Rows) -> None:
        self._joined: tuple[Rows, Self] | None = None
        if is_sparse(X):  # sparse rows stay on the host
            self.parts = *self.parts, X
            self.squared_norms = np.append(self.squared_norms, X.multiply(X).sum(axis=1))
            return
        if X.dtype != self.dtype or self.backend.name != "cpu":
            work = f"Copying {len(X)} rows"
            self.backend.memory().hold(X.size * self.dtype.itemsize, work, "Use fewer rows")
        with np.errstate(over="ignore"):  # the kernels report overflow, from the norms
            self.parts = *self.parts, self.backend.asarray(X, self.dtype)
            self.squared_norms = np.append(self.squared_norms, X[:, None, :] @ X[:, :, None])

    def inner_products(self, left: DeviceArray, right: DeviceArray, out: DeviceArray) -> None:
        """Write left @ rightᵀ to `out`. The two must be both sparse or both dense."""
        if is_sparse(left):
            out[...] = self.backend.asarray((left @ right.T).toarray(), self.dtype)
        else:
            self.backend.xp.matmul(left, right.T, out=out)

    def on_host(self, rows: slice) -> Array:
        """These of the own rows, as a dense array on the host."""
        some = self.parts[OWN][rows]
        return np.asarray(some.toarray()) if is_sparse(some) else self.backend.host(some)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_joined": None}

    def joined(self, X: Array) -> Self:
        """The samples with X as their new rows.

        The last result is cached, so that the CK and the NTK of a pair share it.
        """
        if self._joined is None or self._joined[0] is not X:
            both = copy.copy(self)
            both._add(X)
            self._joined = X, both
        return self._joined[1]

    @property
    def row_bytes(self) -> int:
        """The bytes that each further row takes."""
        return self.p * self.dtype.itemsize if self.needs_copy else 0

    def span(self, parts: tuple[int, ...]) -> slice:
        """The numbers of the rows in these consecutive parts."""
        start = self.parts[OWN].shape[0] if parts[0] == NEW else 0
        return slice(start, start + sum(self.parts[part].shape[0] for part in parts))


@dataclass(eq=False)
class Kernel(ABC):
    """The matrix k(x, x′), for x in the `row_parts` of the samples and x′ in the `column_parts`.

    A kernel starts as the square matrix on its own rows. `cross` and `including` bring in new ones.
    """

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
        """The error of an entry, relative to the diagonal."""
        return 8 * float(np.finfo(self.dtype).eps)

    @property
    def is_rounded(self) -> bool:
        """Whether it is computed in float64, but multiplies in float32."""
        return self.dtype != self.samples.dtype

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
        """This matrix and the other kernel of its pair on the same rows, which may share work."""
        return [self.dense(), other.dense()]

    @abstractmethod
    def matmul(self, block: DeviceArray) -> DeviceArray:
        """kernel @ block, in float64."""

    def precise_matmul(self, block: DeviceArray) -> DeviceArray:
        """`matmul` with all its sums in float64, since float32 sums err more than the entries."""
        return self.matmul(block)

    def product_bytes(self) -> tuple[int, int]:
        """The fewest bytes that `matmul` can work in, and the most that it can make use of."""
        return 0, 0

    @contextmanager
    def prepared(self, memory: int, share: float = 1.0) -> Iterator[None]:
        """A context in which repeated products are quicker, since tiles are kept.

        They may take `memory` bytes here, or with Dask this `share` of what the workers can keep.
        """
        yield

    def whole_store(self) -> TileStore | None:
        """Its tiles, if it is prepared and keeps them all on this host."""
        return None

    def keep_within(self, memory: int) -> None:  # noqa: B027 (most kernels keep nothing)
        """While the kernel is prepared, release whatever it uses beyond `memory` bytes."""

    def keep_ck_tiles(self) -> None:  # noqa: B027
        """When this NTK is next prepared, also keep the CK's tiles, for `as_float32` to borrow.

        The CK is a by-product of computing the NTK.
        """

    def as_float32(self, lenders: Sequence[Self] = ()) -> Self:
        """A version of this kernel that multiplies in float32, if it can, for twice the speed.

        It copies the tiles that the prepared `lenders` hold, instead of computing them again.
        """
        return self

    def rounding_errors(self, rows: Array, own: Array, vectors: Array) -> Array:
        """The error that the dtype causes in k(rows, own rows) @ vectors.

        It is zero for a kernel whose rounding stays within `entry_error`. The first of the `rows`
        are among the kernel's own, and `own` holds their numbers.
        """
        return np.zeros((len(rows), vectors.shape[1]))

    def draw(self, rng: np.random.Generator, count: int) -> DeviceArray | None:
        """Columns that are N(0, kernel), if there is a quicker way than a square root."""
        return None


class KernelPair(NamedTuple):
    """The covariance of a network's initial outputs, and the kernel that training follows."""

    ck: Kernel
    ntk: Kernel
