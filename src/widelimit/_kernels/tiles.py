"""A kernel as tiles, which are kept or recomputed as memory allows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from widelimit._backends import Backend
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads
from widelimit._types import DeviceArray

SMALLEST_SIDE = 64


class Block(NamedTuple):
    """Consecutive rows of one part of the samples, numbered through all the parts."""

    part: int
    start: int
    stop: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def within(self, span: slice) -> slice:
        return slice(self.start - span.start, self.stop - span.start)


class Tile(NamedTuple):
    rows: Block
    columns: Block

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def on_diagonal(self) -> bool:
        return self.rows == self.columns


def blocks(part: int, span: slice, side: int) -> list[Block]:
    """Nearly equal blocks of at most `side` rows."""
    start, count = span.start, span.stop - span.start
    pieces = -(-count // side)
    edges = [start + count * piece // pieces for piece in range(pieces)] + [start + count]
    return [Block(part, *pair) for pair in itertools.pairwise(edges)]


def triangle(rows: Sequence[Block]) -> list[Tile]:
    """The lower tiles. Those on the diagonal cost least, and come last to even out the threads."""
    tiles = [Tile(i, j) for i in rows for j in rows if j.start <= i.start]
    return sorted(tiles, key=lambda tile: tile.on_diagonal)


class Tiled(Protocol):
    """A kernel that can compute any one of its tiles. A symmetric one has only a triangle."""

    @property
    def backend(self) -> Backend: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def symmetric(self) -> bool: ...
    @property
    def row_span(self) -> slice: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def input_bytes(self) -> int: ...
    def tiles(self, side: int) -> list[Tile]: ...
    def tile(self, tile: Tile) -> DeviceArray: ...
    def scratch_bytes(self, side: int) -> int:
        """What one thread needs while it computes a tile of this side."""


def fitting_side(source: Tiled, memory: float, threads: int) -> int:
    """The side of tiles whose scratch space leaves most of `memory` for keeping them."""
    side = 2 * source.backend.tile_side
    while side > SMALLEST_SIDE and threads * source.scratch_bytes(side) > memory / 4:
        side //= 2
    return side


class TileStore:
    """Some tiles of a kernel. As many as fit in `memory` are kept."""

    def __init__(self, source: Tiled, tiles: Sequence[Tile], memory: float) -> None:
        self._source = source
        self._tiles = tiles
        sizes = itertools.accumulate(source.dtype.itemsize * t.shape[0] * t.shape[1] for t in tiles)
        fitting = [tile for tile, total in zip(tiles, sizes, strict=True) if total <= memory]
        self._kept: dict[Tile, DeviceArray] = {}
        with progress("Kernel", len(fitting), "tiles") as advance:
            computed = map_in_threads(source.tile, fitting, source.backend.workers())
            for values, tile in zip(computed, fitting, strict=True):
                self._kept[tile] = values
                advance()

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self._kept.values())

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker that spills the store is short of memory, and had better recompute it."""
        return vars(self) | {"_kept": {}}

    def multiply(self, block: DeviceArray) -> DeviceArray:
        """These tiles' share of kernel @ block."""
        source, backend, row_span = self._source, self._source.backend, self._source.row_span
        vectors = backend.xp.ascontiguousarray(block.T, source.dtype)

        def products(tile: Tile) -> list[tuple[slice, DeviceArray]]:
            rows, columns = tile.rows.within(row_span), tile.columns.span
            mirrored = source.symmetric and not tile.on_diagonal
            direct, transposed = backend.multiply_tile(
                self._kept[tile] if tile in self._kept else source.tile(tile),
                vectors[:, columns],
                vectors[:, rows] if mirrored else None,
            )
            return [(rows, direct), (columns, transposed)] if mirrored else [(rows, direct)]

        result = backend.xp.zeros((len(vectors), row_span.stop - row_span.start), np.float64)
        for found in map_in_threads(products, self._tiles, backend.workers()):
            for span, product in found:
                result[:, span] += product
        return result.T
