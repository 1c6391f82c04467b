"""Block Lanczos with full reorthogonalisation."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widelimit._backends.cpu import Backend, Placed, turned
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.blas import blas_threads_for
from widelimit._solvers.modes import EPSILON
from widelimit._types import Array, DeviceArray

# The basis is stored in pages of about this many vectors, which is enough for BLAS to be efficient,
# and lets the basis grow without being copied.
PAGE_ROWS = 256
# A block is factored through its Gram matrix, which is far cheaper than QR, if the ratio of that
# matrix's smallest eigenvalue to its largest is above this.
WELL_CONDITIONED = 1e-8
FREE_VECTORS = 5  # a product with up to this many takes about as long as reading the kernel does
NARROW_BLOCK = 64  # vectors, up to which BLAS is held to one thread for the work on a block


class RitzPairs(NamedTuple):
    """The eigenpairs of T = QᵀAQ, which approximate those of A."""

    values: Array
    vectors: DeviceArray  # as columns of coefficients in the basis Q
    coordinates: Array  # of the start block, along each pair
    ritz_residuals: Array  # Au − λu for each pair, as columns in an orthonormal basis


def basis_bytes(rows: int, extra_rows: int, block: int, dimension: int, threads: int) -> int:
    """The bytes for a Krylov basis of this `dimension`, and for the work that goes with it.

    That covers its products with the kernel on `extra_rows` test rows, two sets of Ritz pairs, and
    the blocks being worked on.
    """
    in_flight = (6 + threads) * block + min(PAGE_ROWS, dimension)
    return 8 * (
        dimension * (rows + 4 * extra_rows + 6 * dimension) + (rows + extra_rows) * in_flight
    )


def lanczos_flops(rows: int, block: float, blocks: int, itemsize: int = 8) -> float:
    """The time of a Krylov space, as the arithmetic that BLAS does in it.

    That is the products with the kernel, the orthogonalisation, and the checks of convergence.
    """
    dimension = block * blocks
    products = 2 * rows**2 * max(block, FREE_VECTORS * 1.5) * blocks * itemsize / 8
    return products + 4 * rows * dimension**2 + 30 * dimension**3


class Subspace(ABC):
    """A growing orthonormal basis Q, on which a kernel A is projected."""

    kernel: Kernel
    backend: Backend
    dimension: int

    @property
    @abstractmethod
    def block_size(self) -> int:
        """The most vectors that `extend` will add. It is 0 once the answers are exact."""

    @property
    @abstractmethod
    def iterations(self) -> int: ...

    @property
    def flops(self) -> float:
        block, itemsize = self.dimension / (self.iterations or 1), self.kernel.dtype.itemsize
        return lanczos_flops(len(self.kernel), block, self.iterations, itemsize)

    @abstractmethod
    def extend(self) -> None:
        """Add the next block to the basis."""

    @abstractmethod
    def ritz_pairs(self) -> RitzPairs: ...

    @abstractmethod
    def vectors_from(self, first: int) -> Iterator[DeviceArray]:
        """The columns of Q from `first` on, some at a time."""

    @abstractmethod
    def combine(self, weights: DeviceArray) -> DeviceArray:
        """Q @ weights."""


class Krylov(Subspace):
    """An orthonormal basis Q of span{S, AS, A²S, …}, with T = QᵀAQ.

    A is the kernel and S the start block. Linearly dependent directions are dropped, so blocks can
    shrink, and an empty block means that the space is exhausted. Vectors are stored as rows. On a
    GPU each block synchronises twice, to fetch the two small matrices that decide its rank.
    """

    def __init__(self, kernel: Kernel, start: Array) -> None:
        self.kernel = kernel
        backend = self.backend = kernel.backend
        self._pages: list[Placed] = []  # rows of Qᵀ
        # The last page, with its unused rows.
        self._page: DeviceArray = backend.xp.empty((0, len(start)), np.float64)
        self._recent: list[Placed] = []  # the last two blocks
        self._bands: list[tuple[slice, slice, Array]] = []  # of T's lower triangle
        self._unit = float(kernel.diagonal().max()) or 1.0  # the unit of A, against overflow
        self._norm = 0.0  # the largest entry of T so far, in that unit
        self.dimension = 0
        sizes = np.abs(start).max(axis=0)
        sizes[sizes == 0] = 1
        rows = np.ascontiguousarray((start / sizes).T)
        if not rows.any():  # start from an arbitrary vector, along which S has no component
            rows[0], sizes[0] = 1, 0
        with blas_threads_for(len(rows) > NARROW_BLOCK):
            self._block, factor = self._orthonormalise(
                backend.asarray(rows), rows @ rows.T, EPSILON * len(start)
            )
        self._start = factor * sizes  # the coefficients of S in the first block
        self._coupling = np.empty((0, 0))  # the block of T that links the next block to the last

    @property
    def block_size(self) -> int:
        return len(self._block)

    @property
    def iterations(self) -> int:
        return len(self._bands)

    @property
    def next_block(self) -> DeviceArray:
        """The rows in which `RitzPairs.ritz_residuals` are coefficients."""
        return self._block

    def _project_out(self, block: DeviceArray, basis: list[Placed]) -> DeviceArray:
        """Orthogonalise `block` in place against `basis`, and return the coefficients removed."""
        parts = self.backend.xp.zeros((len(block), self.dimension), np.float64)
        self.backend.multiply_tiles(basis, block, parts)
        self.backend.multiply_tiles(turned(basis), -1 * parts, block)
        return parts

    def _singular_factors(
        self, block: DeviceArray, gram: Array
    ) -> tuple[DeviceArray, Array, Array, Array]:
        """The singular value decomposition of `block`, from its Gram matrix if that is accurate.

        It returns B, L, s and R, with blockᵀ = BᵀL·diag(s)·R, s descending, and BᵀL nearly
        orthonormal.
        """
        squares, rotation = np.linalg.eigh(gram)
        if squares[0] > WELL_CONDITIONED * squares[-1] > 0:
            singular, rotation = np.sqrt(squares[::-1]), rotation[:, ::-1]
            return block, rotation / singular, singular, rotation.T
        basis, factor = self.backend.xp.linalg.qr(block.T)
        return basis.T, *np.linalg.svd(self.backend.host(factor), full_matrices=False)

    def _orthonormalise(
        self, block: DeviceArray, gram: Array, noise: float
    ) -> tuple[DeviceArray, Array]:
        """Qᵀ and R with blockᵀ = QR up to `noise`, and Q orthogonal to the basis."""
        backend = self.backend
        room = block.shape[1] - self.dimension
        basis, left, singular, right = self._singular_factors(block, gram)
        rank = min(int(np.count_nonzero(singular > noise)), room)
        basis = backend.asarray(left[:, :rank].T) @ basis
        factor = singular[:rank, None] * right[:rank]
        if rank:
            # Normalising magnifies the rounding along the basis, so the full pass comes after it.
            self._project_out(basis, self._pages)
            lengths, rotation = np.linalg.eigh(backend.host(basis @ basis.T))
            new = lengths > 0.25  # anything shorter was rounding noise inside the basis
            roots, rotation = np.sqrt(lengths[new]), rotation[:, new]
            basis, factor = (
                backend.asarray((rotation / roots).T) @ basis,
                (rotation * roots).T @ factor,
            )
        return basis, factor

    def _append(self, block: DeviceArray) -> None:
        """Store `block` in the last page, or in a new one if it does not fit."""
        count = len(block)
        used = len(self._pages.pop().values) if self._pages else 0
        if used + count > len(self._page):
            if used:
                self._pages.append(Placed(self._page[:used], self.dimension - used, 0))
            capacity = count * max(1, min(self.dimension, PAGE_ROWS) // count)
            self._page, used = self.backend.xp.empty((capacity, block.shape[1]), np.float64), 0
        self._page[used : used + count] = block
        self._pages.append(Placed(self._page[: used + count], self.dimension - used, 0))
        newest = Placed(self._page[used : used + count], self.dimension, 0)
        self._recent = [*self._recent[-1:], newest]
        self.dimension += count

    def extend(self) -> None:
        backend = self.backend
        remainder = backend.xp.ascontiguousarray(self.kernel.matmul(self._block.T).T)
        remainder /= self._unit
        self._append(self._block)
        # Apart from rounding, the product is orthogonal to all but the last two blocks.
        span = slice(self._recent[0].row, self.dimension)
        band = self._project_out(remainder, self._recent)[:, span]
        band, gram = backend.fetch(band, remainder @ remainder.T)
        self._bands.append((self._recent[-1].spans[0], span, band * self._unit))
        self._norm = max(self._norm, float(np.abs(band).max()))
        noise = 4 * EPSILON * math.sqrt(remainder.shape[1]) * (self._norm or 1.0)
        self._block, factor = self._orthonormalise(remainder, gram, noise)
        self._coupling = factor * self._unit

    def ritz_pairs(self) -> RitzPairs:
        backend = self.backend
        lower = np.zeros((self.dimension, self.dimension))
        for rows, columns, band in self._bands:
            lower[rows, columns] = band
        values, vectors = backend.eigh(backend.asarray(lower))
        values, first, last = backend.fetch(
            values, vectors[: len(self._start)], vectors[self.dimension - self._coupling.shape[1] :]
        )
        return RitzPairs(values, vectors, first.T @ self._start, self._coupling @ last)

    def vectors_from(self, first: int) -> Iterator[DeviceArray]:
        for page in self._pages:
            if first < page.row + len(page.values):
                yield page.values[max(first - page.row, 0) :].T

    def combine(self, weights: DeviceArray) -> DeviceArray:
        xp = self.backend.xp
        result = xp.zeros((weights.shape[1], len(self.kernel)), np.float64)
        self.backend.multiply_tiles(turned(self._pages), xp.ascontiguousarray(weights.T), result)
        return result.T
