"""Block Lanczos with full reorthogonalisation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._solvers.modes import EPSILON
from widelimit._types import Array, DeviceArray

PAGE_ROWS = 256  # the basis is kept in pages: large enough for BLAS, and never copied whole
WELL_CONDITIONED = 1e-8  # a block's Gram matrix, which is far cheaper than its QR, serves above it


class RitzPairs(NamedTuple):
    values: Array
    vectors: DeviceArray  # in the basis
    coordinates: Array  # of the start block, along each pair
    leak: Array


def basis_bytes(rows: int, extra_rows: int, block: int, dimension: int) -> int:
    """Memory for a basis and its images, two sets of Ritz pairs, and the blocks in flight."""
    return 8 * (
        dimension * (rows + 4 * extra_rows + 6 * dimension)
        + (rows + extra_rows) * (8 * block + min(PAGE_ROWS, dimension))
    )


class Krylov:
    """An orthonormal basis Q of span{S, AS, A²S, …}, with T = QᵀAQ.

    Directions that have run out are dropped, so blocks can shrink, and finally be empty.
    """

    def __init__(self, kernel: Kernel, start: DeviceArray) -> None:
        self._kernel = kernel
        backend = self.backend = kernel.backend
        self._pages: list[DeviceArray] = []  # rows of Qᵀ
        self._columns: list[Array] = []  # of T's upper triangle, a block at a time
        self._norm = 0.0
        self.dimension = 0
        sizes = backend.host(abs(start).max(axis=0))
        sizes[sizes == 0] = 1
        self._block, factor = self._orthonormalise(
            start / backend.asarray(sizes), EPSILON * len(start)
        )
        self._start = factor * sizes
        self._coupling = np.empty((0, 0))

    @property
    def block_size(self) -> int:
        return int(self._block.shape[1])

    @property
    def iterations(self) -> int:
        return len(self._columns)

    def _project_out(self, block: DeviceArray) -> list[DeviceArray]:
        """Remove the basis from `block` in place, and return what was removed."""
        parts = [page @ block for page in self._pages]
        for page, part in zip(self._pages, parts, strict=True):
            block -= (part.T @ page).T
        return parts

    def _singular_factors(self, block: DeviceArray) -> tuple[DeviceArray, Array, Array, Array]:
        """B, L, s and R, with block = BL·diag(s)·R, s descending, and BL nearly orthonormal."""
        backend = self.backend
        squares, turn = np.linalg.eigh(backend.host(block.T @ block))
        if squares[0] > WELL_CONDITIONED * squares[-1] > 0:
            singular, turn = np.sqrt(squares[::-1]), turn[:, ::-1]
            return block, turn / singular, singular, turn.T
        basis, factor = backend.xp.linalg.qr(block)
        return basis, *np.linalg.svd(backend.host(factor), full_matrices=False)

    def _orthonormalise(self, block: DeviceArray, noise: float) -> tuple[DeviceArray, Array]:
        """Q and R with block = QR up to `noise`, and Q orthogonal to the basis."""
        backend = self.backend
        room = len(block) - self.dimension
        basis, left, singular, right = self._singular_factors(block)
        rank = min(int(np.count_nonzero(singular > noise)), room)
        basis, factor = (
            basis @ backend.asarray(left[:, :rank]),
            singular[:rank, None] * right[:rank],
        )
        if rank:
            # Normalising magnifies what the first pass left of the basis, so a second follows it.
            self._project_out(basis)
            lengths, turn = np.linalg.eigh(backend.host(basis.T @ basis))
            new = lengths > 0.25  # anything shorter was rounding noise inside the basis
            roots, turn = np.sqrt(lengths[new]), turn[:, new]
            basis, factor = basis @ backend.asarray(turn / roots), (turn * roots).T @ factor
        return basis, factor

    def extend(self) -> None:
        """Add the next block to the basis."""
        backend, xp = self.backend, self.backend.xp
        block = self._block
        remainder = self._kernel.matmul(block)
        if self._pages and len(self._pages[-1]) + block.shape[1] <= PAGE_ROWS:
            self._pages[-1] = xp.concatenate([self._pages[-1], block.T])
        else:
            self._pages.append(xp.ascontiguousarray(block.T))
        self.dimension += block.shape[1]
        self._columns.append(backend.host(xp.concatenate(self._project_out(remainder))))
        self._norm = max(self._norm, float(np.abs(self._columns[-1]).max()))
        unit = self._norm or 1.0  # keeps squares in range, whatever the kernel's scale
        self._block, factor = self._orthonormalise(
            remainder / unit, 4 * EPSILON * math.sqrt(len(block))
        )
        self._coupling = factor * unit

    def ritz_pairs(self) -> RitzPairs:
        backend = self.backend
        lower = np.zeros((self.dimension, self.dimension))
        for column in self._columns:
            lower[len(column) - column.shape[1] : len(column), : len(column)] = column.T
        values, vectors = backend.eigh(backend.asarray(lower))
        first = backend.host(vectors[: len(self._start)])
        last = backend.host(vectors[self.dimension - self._coupling.shape[1] :])
        return RitzPairs(
            backend.host(values), vectors, first.T @ self._start, self._coupling @ last
        )

    def vectors_from(self, first: int) -> Iterator[DeviceArray]:
        """The columns of Q from `first` on, a page at a time."""
        for page in self._pages:
            if first < len(page):
                yield page[max(first, 0) :].T
            first -= len(page)

    def combine(self, weights: DeviceArray) -> DeviceArray:
        """Q @ weights."""
        ends = np.cumsum([len(page) for page in self._pages]).tolist()
        return sum(
            page.T @ weights[end - len(page) : end]
            for page, end in zip(self._pages, ends, strict=True)
        )
