"""A sparse approximation to (Θ + shift)⁻¹, in which a row depends only on its nearest earlier rows.

This is Vecchia's approximation. It is good where the rows have few dimensions, which is also where
near neighbours give the kernel many small eigenvalues, and Lanczos is slow.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from widelimit._kernels.tiles import Block, Tile, TileStore
from widelimit._runtime.config import thread_count
from widelimit._runtime.threads import map_in_threads
from widelimit._types import Array

NEIGHBOURS = 20


def _nearest_earlier(tiles: list[tuple[Tile, Array]], diagonal: Array) -> Array:
    """Find them for one block of rows, by the kernel's own distance. Missing ones are arbitrary."""
    distances, places = [], []
    for tile, values in tiles:
        own = (diagonal[tile.columns.span] / 2 - values).astype(np.float32)
        if tile.on_diagonal:
            own[np.triu_indices(len(own))] = np.inf
        nearest = np.argpartition(own, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
        distances.append(np.take_along_axis(own, nearest, axis=1))
        places.append(nearest + tile.columns.start)
    nearest = np.argsort(np.hstack(distances), axis=1)[:, :NEIGHBOURS]
    return np.take_along_axis(np.hstack(places), nearest, axis=1)


class Neighbours:
    """The kernel on each row and its neighbours. The first rows, which have too few, get none."""

    def __init__(self, store: TileStore, diagonal: Array) -> None:
        by_rows: dict[Block, list[tuple[Tile, Array]]] = defaultdict(list)
        for tile, values in store:
            by_rows[tile.rows].append((tile, values))

        def of_block(block: Block) -> tuple[Array, Array]:
            nearest = _nearest_earlier(by_rows[block], diagonal)
            rows = np.c_[np.arange(block.start, block.stop), -np.sort(-nearest, axis=1)]
            rows = rows[max(NEIGHBOURS - block.start, 0) :]
            return rows, store.submatrices(rows)

        found = list(map_in_threads(of_block, sorted(by_rows), thread_count()))
        self._rows = np.concatenate([rows for rows, _ in found])
        self._matrices, self._diagonal = [matrices for _, matrices in found], diagonal
        self._factors: dict[float, Any] = {}

    def _factor(self, shift: float) -> Any:
        """The sparse U, with UᵀU ≈ (Θ + shift)⁻¹."""
        from scipy.sparse import csr_array

        identity = np.eye(NEIGHBOURS + 1)

        def rows_of(matrices: Array) -> Array:
            solved = np.linalg.solve(matrices + shift * identity, identity[None, :, :1])[..., 0]
            return np.asarray(solved / np.sqrt(np.abs(solved[:, :1])))

        values = np.concatenate(list(map_in_threads(rows_of, self._matrices, thread_count())))
        first, n = np.arange(NEIGHBOURS), len(self._diagonal)
        entries = np.append((self._diagonal[first] + shift) ** -0.5, values)
        ends = np.append(first, NEIGHBOURS + (NEIGHBOURS + 1) * np.arange(len(values) + 1))
        return csr_array((entries, np.append(first, self._rows), ends), shape=(n, n))

    def solve(self, right: Array, shift: float) -> Array:
        """Roughly (Θ + shift)⁻¹ @ right. Each new shift takes about as long as a product or two."""
        if shift not in self._factors:
            self._factors[shift] = self._factor(shift)
        return np.asarray(self._factors[shift].T @ (self._factors[shift] @ right))
