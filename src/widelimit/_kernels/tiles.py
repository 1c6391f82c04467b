"""A kernel as tiles, which are kept or recomputed as memory allows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from widelimit._backends.cpu import Backend, Placed
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads
from widelimit._types import Array, DeviceArray

SMALLEST_SIDE = 64  # rows, below which tiles are not shrunk to save memory


class Block(NamedTuple):
    """Consecutive rows of one part of the samples, by their numbers among all the parts' rows."""

    part: int
    start: int
    stop: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def within(self, span: slice) -> slice:
        """The block's rows, counted from the start of `span`."""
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
    """The tiles on and below the diagonal.

    Those on it cost least, so they come last to even out the threads' work.
    """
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
        """The bytes that one thread needs while it computes a tile of this side."""


def fitting_side(source: Tiled, memory: float, threads: int) -> int:
    """The side of tiles whose scratch space leaves most of `memory` for keeping them."""
    side = 2 * source.backend.tile_side
    while side > SMALLEST_SIDE and threads * source.scratch_bytes(side) > memory / 4:
        side //= 2
    return side


class TileStore:
    """Multiplies by some tiles of a kernel.

    It keeps as many as fit in `memory` bytes, and recomputes the others for each product.
    """

    def __init__(self, source: Tiled, tiles: Sequence[Tile], memory: float) -> None:
        self._source = source
        self._tiles = tiles
        sizes = [tile.shape[0] * tile.shape[1] for tile in tiles]
        self._ends = [0, *itertools.accumulate(sizes)]
        count, backend = self._count_within(memory), source.backend
        # On the host, the tiles are views of one array. The allocator would hold on to small arrays
        # that are freed, but it gives back the end of a large one that shrinks.
        self._slab = np.empty(self._ends[count], source.dtype) if backend.name == "cpu" else None
        self._kept = self._tile_arrays(count)
        with progress("Kernel", count, "tiles") as advance:
            for _ in map_in_threads(self._fill, tiles[:count], backend.workers()):
                advance()

    def _count_within(self, memory: float) -> int:
        """How many of the first tiles fit in `memory` bytes."""
        return max(bisect.bisect_right(self._ends, memory / self._source.dtype.itemsize) - 1, 0)

    def _tile_arrays(self, count: int) -> dict[Tile, DeviceArray]:
        """An array for each of the first `count` tiles."""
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

    @property
    def is_whole(self) -> bool:
        """Whether it keeps every tile, on the host."""
        return self._slab is not None and len(self._kept) == len(self._tiles)

    def submatrices(self, rows: Array) -> Array:
        """A whole symmetric kernel's entries among each row of `rows`, which must descend."""
        assert self._slab is not None
        starts = sorted({tile.rows.start for tile in self._tiles})
        sides, places = np.diff([*starts, self._source.shape[0]]), np.zeros((len(starts),) * 2, int)
        for tile, place in zip(self._tiles, self._ends, strict=False):
            places[starts.index(tile.rows.start), starts.index(tile.columns.start)] = place
        owners = np.searchsorted(starts, rows, side="right") - 1
        within, (i, j) = rows - np.array(starts)[owners], np.triu_indices(rows.shape[1])
        flat = (
            places[owners[:, i], owners[:, j]] + within[:, i] * sides[owners][:, j] + within[:, j]
        )
        found = np.empty((*rows.shape, rows.shape[1]))
        found[:, i, j] = found[:, j, i] = self._slab[flat]
        return found

    def __iter__(self) -> Iterator[tuple[Tile, DeviceArray]]:
        """The tiles that it keeps, with their values."""
        return iter(self._kept.items())

    def evict(self, memory: float) -> None:
        """Let the last tiles go, until the rest fit in `memory`."""
        count = min(self._count_within(memory), len(self._kept))
        if self._slab is None:
            self._kept = dict(itertools.islice(self._kept.items(), count))
        else:
            self._kept = {}  # no view of the slab may outlive its resizing
            self._slab.resize(self._ends[count], refcheck=False)
            self._kept = self._tile_arrays(count)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the tiles, since a Dask worker that spills them is short of memory."""
        return vars(self) | {"_kept": {}, "_slab": None}

    def multiply(self, block: DeviceArray, in_float64: bool = False) -> DeviceArray:
        """These tiles' share of kernel @ block, summed in their own dtype or else `in_float64`."""
        source, backend, row_span = self._source, self._source.backend, self._source.row_span
        dtype = np.dtype(np.float64) if in_float64 else source.dtype
        vectors = backend.xp.ascontiguousarray(block.T, dtype)

        def mirrored(tile: Tile) -> bool:
            """Whether the tile also stands for its transpose, across the diagonal."""
            return source.symmetric and not tile.on_diagonal

        def alone(tile: Tile) -> DeviceArray:
            """Return one tile's product and its transpose's, side by side."""
            values = self._kept[tile] if tile in self._kept else source.tile(tile)
            own = Placed(values.astype(dtype, copy=False), 0, tile.shape[0], True, mirrored(tile))
            inputs = xp.empty((count, sum(tile.shape)), dtype)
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
            if dtype == source.dtype
        ]
        backend.multiply_tiles(kept, vectors, result)
        others = self._tiles[len(kept) :]
        found = map_in_threads(alone, others, backend.workers())
        for products, tile in zip(found, others, strict=True):
            result[:, tile.rows.within(row_span)] += products[:, : tile.shape[0]]
            if mirrored(tile):
                result[:, tile.columns.span] += products[:, tile.shape[0] :]
        return result.T
