"""A symmetric kernel as one triangle of tiles, which are kept or recomputed as memory allows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads
from widelimit._types import DeviceArray

if TYPE_CHECKING:
    from widelimit._kernels.exact import ExactKernels


class Block(NamedTuple):
    """Consecutive rows of the training or the test set, numbered through both."""

    part: int
    start: int
    stop: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


class Tile(NamedTuple):
    rows: Block
    columns: Block

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def on_diagonal(self) -> bool:
        return self.rows == self.columns


def blocks(part: int, start: int, count: int, side: int) -> list[Block]:
    """Nearly equal blocks of at most `side` rows."""
    pieces = -(-count // side)
    edges = [start + count * piece // pieces for piece in range(pieces)] + [start + count]
    return [Block(part, *pair) for pair in itertools.pairwise(edges)]


def triangle(rows: Sequence[Block], columns: Sequence[Block]) -> list[Tile]:
    """The lower tiles. Those on the diagonal cost least, and come last to even out the threads."""
    tiles = [Tile(i, j) for i in rows for j in columns if j.start <= i.start]
    return sorted(tiles, key=lambda tile: tile.on_diagonal)


class TileStore:
    """Some tiles of a kernel with `columns` columns. As many as fit in `memory` are kept."""

    def __init__(
        self, source: ExactKernels, which: str, tiles: Sequence[Tile], columns: int, memory: float
    ) -> None:
        self._source = source
        self._which = which
        self._tiles = tiles
        self._columns = columns
        sizes = itertools.accumulate(source.dtype.itemsize * t.shape[0] * t.shape[1] for t in tiles)
        fitting = [tile for tile, total in zip(tiles, sizes, strict=True) if total <= memory]
        self._kept: dict[Tile, DeviceArray] = {}
        with progress("Kernel", len(fitting), "tiles") as advance:
            computed = map_in_threads(self._compute, fitting, source.backend.workers())
            for values, tile in zip(computed, fitting, strict=True):
                self._kept[tile] = values
                advance()

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self._kept.values())

    def clear(self) -> None:
        self._kept = {}

    def _compute(self, tile: Tile) -> DeviceArray:
        values = self._source.backend.xp.empty(tile.shape, self._source.dtype)
        self._source.fill(tile, *((values, None) if self._which == "ck" else (None, values)))
        return values

    def multiply(self, block: DeviceArray) -> DeviceArray:
        """These tiles' share of kernel @ block."""
        source, backend = self._source, self._source.backend
        vectors = backend.xp.ascontiguousarray(block.T, source.dtype)

        def products(tile: Tile) -> list[tuple[slice, DeviceArray]]:
            rows, columns = tile.rows.span, tile.columns.span
            mirrored = not tile.on_diagonal and rows.start < self._columns
            direct, transposed = backend.multiply_tile(
                self._kept[tile] if tile in self._kept else self._compute(tile),
                vectors[:, columns],
                vectors[:, rows] if mirrored else None,
            )
            return [(rows, direct), (columns, transposed)] if mirrored else [(rows, direct)]

        result = backend.xp.zeros((len(vectors), source.n + source.m), np.float64)
        for found in map_in_threads(products, self._tiles, backend.workers()):
            for span, product in found:
                result[:, span] += product
        return result.T
