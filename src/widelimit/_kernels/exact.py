"""The exact kernels: a tile of inner products from BLAS, then one fused map through the layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from widelimit._backends.cpu import Backend, TileState
from widelimit._descriptions.network import Network
from widelimit._kernels import series
from widelimit._kernels.rows import RowRecursion, Stage, keeps_table, table_bytes
from widelimit._kernels.source import KernelSource, Operator
from widelimit._kernels.tiles import Block, Tile, TileStore, blocks, triangle
from widelimit._runtime.config import settings
from widelimit._runtime.memory import require_memory
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import blas_threads, map_in_threads, stop_if_cancelled
from widelimit._types import Array, DeviceArray

SMALLEST_SIDE = 64


class ExactKernels(KernelSource):
    def __init__(
        self, net: Network, X: Array, X_test: Array | None, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        rows = len(X) + (0 if X_test is None else len(X_test))
        copies = dtype != X.dtype or backend.name != "cpu"
        self._held = (
            table_bytes(net, rows, dtype) + copies * rows * int(X.shape[1]) * dtype.itemsize
        )
        require_memory(
            self._held, f"Preparing {rows} rows for {net.depth} layers", "Use fewer rows"
        )
        super().__init__(X, X_test, dtype, backend)
        self._net = net
        recursion = RowRecursion(net, self.squared_norms, self.p, dtype, backend)
        keep = keeps_table(net)
        with blas_threads(1):  # after a tiny product, BLAS's threads would spin against the core's
            self._stages = [stage for stage in recursion.stages(check_range=True) if keep]
        self._diagonals = recursion.diagonals
        self._series = any(stage.series for stage in self._stages)
        self.entry_error = 8 * (
            series.truncation_error(dtype) if self._series else float(np.finfo(dtype).eps)
        )

    def held_bytes(self) -> int:
        return self._held

    def diagonal(self, which: str) -> Array:
        return self._diagonals[which]

    def fill(self, tile: Tile, ck: DeviceArray | None, ntk: DeviceArray | None) -> None:
        """Compute a tile of either kernel or both, into the arrays given."""
        backend, xp = self.backend, self.backend.xp
        wanted = [array for array in (ck, ntk) if array is not None]

        def scratch(needed: bool) -> DeviceArray:
            return xp.empty(tile.shape, self.dtype) if needed else None

        state = TileState(
            tile.rows.start,
            tile.columns.start,
            scratch(True) if ck is None else ck,
            scratch(True) if ntk is None else ntk,
            scratch(len(self._stages) != 1),
            scratch(self._series),
            scratch(self._series),
        )
        left, right = (self._features(block) for block in tile)
        xp.matmul(left, right.T, out=state.rho)
        if tile.on_diagonal:  # exactly, whatever the order of summation in BLAS
            norms = self.squared_norms[tile.rows.span]
            xp.fill_diagonal(state.rho, backend.asarray(norms, self.dtype))
        stages: Iterable[Stage] = self._stages
        if not stages:
            norms = np.concatenate(
                [self.squared_norms[block.span] for block in dict.fromkeys(tile)]
            )
            stages = RowRecursion(self._net, norms, self.p, self.dtype, backend).stages(
                check_range=False
            )
            state = state._replace(first_row=0, first_column=len(norms) - tile.shape[1])
        for stage in stages:
            stop_if_cancelled()
            if stage.series:
                stage.series.fill(state)
            backend.advance(stage.layers, stage.fields, state, stage.last)
        for array in wanted if tile.on_diagonal else ():
            backend.mirror(array, array)

    def _features(self, block: Block) -> DeviceArray:
        return self.parts[block.part][self._within_part(block)]

    def _within_part(self, block: Block) -> slice:
        return slice(block.start - block.part * self.n, block.stop - block.part * self.n)

    def _blocks(self, part: int, side: int) -> list[Block]:
        return blocks(part, part * self.n, self.sizes[part], side)

    def matrices(self, row_part: int, column_part: int, which: Sequence[str]) -> list[DeviceArray]:
        backend = self.backend
        shape = self.sizes[row_part], self.sizes[column_part]
        results = {name: backend.xp.empty(shape, self.dtype) for name in which}
        # Smaller tiles give a small matrix work for every thread.
        side = min(backend.tile_side, max(backend.tile_side, *shape) // 4 + 1)
        rows, columns = (self._blocks(part, side) for part in (row_part, column_part))
        symmetric = row_part == column_part
        tiles = (
            triangle(rows, columns) if symmetric else [Tile(i, j) for i in rows for j in columns]
        )

        def compute(tile: Tile) -> None:
            i, j = map(self._within_part, tile)
            views = {name: result[i, j] for name, result in results.items()}
            self.fill(tile, views.get("ck"), views.get("ntk"))
            for name, view in views.items() if symmetric and not tile.on_diagonal else ():
                backend.mirror(view, results[name][j, i])

        with progress("Kernels", len(tiles), "tiles") as advance:
            for _ in map_in_threads(compute, tiles, backend.workers()):
                advance()
        return list(results.values())

    def scratch_bytes(self, side: int) -> int:
        """What the workers need while each computes a tile of this side."""
        side = min(side, max(self.sizes))
        if self._series:  # the entries out of the series' reach have several indices and values
            return (
                self.backend.workers()
                * side
                * (side * (5 * self.dtype.itemsize + 64) + series.SCRATCH_PER_ROW)
            )
        return self.backend.workers() * side * side * 3 * self.dtype.itemsize

    def _tiles(self, which: str, side: int) -> list[Tile]:
        rows = self._blocks(0, side) + self._blocks(1, side)
        return triangle(rows, rows if which == "ck" else self._blocks(0, side))

    def operator_bytes(self, which: str) -> tuple[int, int]:
        if settings().client is not None:
            return 0, 0
        side = 2 * self.backend.tile_side
        columns = self.n + self.m * (which == "ck")
        entries = (
            columns * (self.n + self.m - columns) + columns * (columns + min(side, columns)) // 2
        )
        return self.scratch_bytes(SMALLEST_SIDE), self.scratch_bytes(
            side
        ) + entries * self.dtype.itemsize

    @contextmanager
    def operator(self, which: str, memory: int) -> Iterator[Operator]:
        columns = self.n + self.m * (which == "ck")
        side = 2 * self.backend.tile_side
        if (client := settings().client) is not None:
            from widelimit._kernels.cluster import on_cluster

            with on_cluster(
                client, self, which, self._tiles(which, min(side, math.ceil(columns / 4))), columns
            ) as apply:
                yield apply
            return
        keeps_all = memory >= self.operator_bytes(which)[1]
        while not keeps_all and side > SMALLEST_SIDE and self.scratch_bytes(side) > memory / 4:
            side //= 2
        store = TileStore(
            self, which, self._tiles(which, side), columns, memory - self.scratch_bytes(side)
        )
        try:
            yield store.multiply
        finally:
            store.clear()
