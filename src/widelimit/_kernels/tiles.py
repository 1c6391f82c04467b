"""A kernel as tiles, which are kept or recomputed as memory allows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from widelimit._backends.cpu import Backend, Placed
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
    def tile(self, tile: Tile, out: DeviceArray | None = None) -> DeviceArray: ...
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
        sizes = [tile.shape[0] * tile.shape[1] for tile in tiles]
        self._ends = [0, *itertools.accumulate(sizes)]
        count, backend = self._fitting(memory), source.backend
        # The host's allocator keeps small freed arrays, but returns the end of one that shrinks.
        self._slab = np.empty(self._ends[count], source.dtype) if backend.name == "cpu" else None
        self._kept = self._places(count)
        with progress("Kernel", count, "tiles") as advance:
            for _ in map_in_threads(self._fill, tiles[:count], backend.workers()):
                advance()

    def _fitting(self, memory: float) -> int:
        return max(bisect.bisect_right(self._ends, memory / self._source.dtype.itemsize) - 1, 0)

    def _places(self, count: int) -> dict[Tile, DeviceArray]:
        source, tiles = self._source, self._tiles[:count]
        if self._slab is None:
            return {tile: source.backend.xp.empty(tile.shape, source.dtype) for tile in tiles}
        spans = zip(tiles, itertools.pairwise(self._ends), strict=False)
        return {tile: self._slab[slice(*ends)].reshape(tile.shape) for tile, ends in spans}

    def _fill(self, tile: Tile) -> None:
        self._source.tile(tile, self._kept[tile])

    @property
    def nbytes(self) -> int:
        return self._ends[len(self._kept)] * self._source.dtype.itemsize

    def kept(self, tile: Tile) -> DeviceArray | None:
        return self._kept.get(tile)

    def evict(self, memory: float) -> None:
        """Let the last tiles go, until the rest fit in `memory`."""
        count = min(self._fitting(memory), len(self._kept))
        if self._slab is None:
            self._kept = dict(itertools.islice(self._kept.items(), count))
        else:
            self._kept = {}  # the only views of it
            self._slab.resize(self._ends[count], refcheck=False)
            self._kept = self._places(count)

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker that spills the store is short of memory, and had better recompute it."""
        return vars(self) | {"_kept": {}, "_slab": None}

    def multiply(self, block: DeviceArray) -> DeviceArray:
        """These tiles' share of kernel @ block."""
        source, backend, row_span = self._source, self._source.backend, self._source.row_span
        vectors = backend.xp.ascontiguousarray(block.T, source.dtype)

        def mirrored(tile: Tile) -> bool:
            return source.symmetric and not tile.on_diagonal

        def recomputed(tile: Tile) -> DeviceArray:
            """Its products for its own rows and then its columns, side by side."""
            own = Placed(source.tile(tile), 0, tile.shape[0], True, mirrored(tile))
            inputs = xp.empty((count, sum(tile.shape)), source.dtype)
            inputs[:, own.column :] = vectors[:, tile.columns.span]
            if own.transposed:
                inputs[:, : own.column] = vectors[:, tile.rows.span]
            products = xp.zeros(inputs.shape, np.float64)
            backend.multiply_tiles([own], inputs, products)
            return products

        xp, count = backend.xp, len(vectors)
        result = xp.zeros((count, row_span.stop - row_span.start), np.float64)
        kept = [
            Placed(values, t.rows.start - row_span.start, t.columns.start, True, mirrored(t))
            for t, values in self._kept.items()
        ]
        backend.multiply_tiles(kept, vectors, result)
        others = self._tiles[len(kept) :]
        found = map_in_threads(recomputed, others, backend.workers())
        for products, tile in zip(found, others, strict=True):
            result[:, tile.rows.within(row_span)] += products[:, : tile.shape[0]]
            if mirrored(tile):
                result[:, tile.columns.span] += products[:, tile.shape[0] :]
        return result.T
