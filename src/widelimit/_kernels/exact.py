"""The exact kernels: a tile of inner products from BLAS, then one fused map through the layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from widelimit._backends.cpu import Backend, TileState
from widelimit._checks import is_sparse
from widelimit._descriptions.layers import Layers
from widelimit._kernels import series
from widelimit._kernels.cluster import ClusterStore
from widelimit._kernels.kernel import OWN, Kernel, KernelPair, Samples
from widelimit._kernels.rows import RowRecursion, Stage, keeps_table, table_bytes
from widelimit._kernels.tiles import SMALLEST_SIDE, Tile, TileStore, blocks, fitting_side, triangle
from widelimit._runtime.blas import blas_threads
from widelimit._runtime.config import settings
from widelimit._runtime.memory import accounting
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads, stop_if_cancelled
from widelimit._types import Array, DeviceArray

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
ROUNDED_ERROR = 2 * float(np.finfo(FLOAT32).eps)  # of an entry, with that of the products' sums
FEW_TILES = 12  # along a kernel's side, up to which tiles are kept at the back end's usual size


class LayeredSamples(Samples):
    """Samples with a table of each row's values in every layer, from which tiles are computed."""

    def __init__(self, net: Layers, X: Array, dtype: np.dtype[Any], backend: Backend) -> None:
        self.net = net
        self.has_series = any(activation.closed_form is None for activation in net.activations)
        super().__init__(X, dtype, backend)

    def _add(self, X: Array) -> None:
        super()._add(X)
        self.stages: list[Stage] = []
        self._diagonals: tuple[Array, Array] | None = None

    @property
    def nbytes(self) -> int:
        table = table_bytes(self.net, len(self.squared_norms), self.dtype)
        values = (part.data if is_sparse(part) else part for part in self.parts)
        return table + sum(int(each.nbytes) for each in values)

    @property
    def row_bytes(self) -> int:
        return super().row_bytes + table_bytes(self.net, 1, self.dtype)

    def prepare(self) -> tuple[Array, Array]:
        """Take the rows through the layers, once, and return the diagonals of the CK and NTK."""
        if self._diagonals is None and self._joined:  # the joined table starts with these rows
            self._diagonals, self.stages = self._joined[1].prepare(), self._joined[1].stages
        if self._diagonals is None:
            count = len(self.squared_norms)
            work = f"Preparing {count} rows for {self.net.depth} layers"
            needed = table_bytes(self.net, count, self.dtype)
            self.backend.memory().hold(needed, work, "Use fewer rows")
            rows = RowRecursion(self.net, self.squared_norms, self.p, self.dtype, self.backend)
            keep = keeps_table(self.net)
            with blas_threads(1):  # after a tiny product, BLAS's threads would spin against ours
                self.stages = [stage for stage in rows.stages(check_range=True) if keep]
            self._diagonals = rows.diagonals
        return self._diagonals

    def fill(self, tile: Tile, ck: DeviceArray = None, ntk: DeviceArray = None) -> None:
        """After `prepare`, compute a tile of either kernel or both, into the arrays given."""
        backend, xp = self.backend, self.backend.xp
        wanted = [array for array in (ck, ntk) if array is not None]

        def scratch(needed: bool) -> DeviceArray:
            return xp.empty(tile.shape, self.dtype) if needed else None

        state = TileState(
            tile.rows.start,
            tile.columns.start,
            scratch(True) if ck is None else ck,
            scratch(True) if ntk is None else ntk,
            scratch(len(self.stages) != 1),
            scratch(self.has_series),
            scratch(self.has_series),
        )
        left, right = (
            self.parts[block.part][block.within(self.span((block.part,)))] for block in tile
        )
        self.inner_products(left, right, state.rho)
        if tile.on_diagonal:  # these must equal the stored norms, however BLAS ordered its sums
            norms = self.squared_norms[tile.rows.span]
            xp.fill_diagonal(state.rho, backend.asarray(norms, self.dtype))
        stages: Iterable[Stage] = self.stages
        if not stages:  # no table is kept, so run the recursion again for this tile's rows
            norms = np.concatenate(
                [self.squared_norms[block.span] for block in dict.fromkeys(tile)]
            )
            stages = RowRecursion(self.net, norms, self.p, self.dtype, backend).stages(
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


@dataclass(eq=False)
class ExactKernel(Kernel):
    """A network's infinite-width NTK if `tangent`, and otherwise its CK, computed in tiles."""

    samples: LayeredSamples
    tangent: bool
    lenders: Sequence[ExactKernel] | None = None  # set by `as_float32`, and then tiles are float32
    offset: float = 0.0  # is taken from such tiles, so that they lose less to rounding
    _store: TileStore | ClusterStore | None = field(default=None, init=False)
    _side: int = field(default=0, init=False)  # of the tiles in a local store
    # The CK's tiles in float32, after `keep_ck_tiles`.
    _ck_tiles: dict[Tile, DeviceArray] | None = field(default=None, init=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.samples.dtype if self.lenders is None else FLOAT32

    @property
    def entry_error(self) -> float:
        if self.is_rounded:
            return ROUNDED_ERROR
        if self.samples.has_series:
            return 8 * series.truncation_error(self.dtype)
        return super().entry_error

    def diagonal(self) -> Array:
        return self.samples.prepare()[self.tangent][self.samples.span(self.row_parts)]

    def tiles(self, side: int) -> list[Tile]:
        self.samples.prepare()
        rows, columns = (
            [block for part in parts for block in blocks(part, self.samples.span((part,)), side)]
            for parts in (self.row_parts, self.column_parts)
        )
        return triangle(rows) if self.symmetric else [Tile(i, j) for i in rows for j in columns]

    @property
    def row_span(self) -> slice:
        return self.samples.span(self.row_parts)

    @property
    def input_bytes(self) -> int:
        return self.samples.nbytes

    def tile(self, tile: Tile, out: DeviceArray | None = None) -> DeviceArray:
        """One tile, copied from a lender that has it, or else computed."""
        xp, precise = self.backend.xp, self.samples.dtype
        out = xp.empty(tile.shape, self.dtype) if out is None else out
        loans = (lender._lend(tile, self.tangent) for lender in self.lenders or ())
        values = next((loan for loan in loans if loan is not None), None)
        if values is None:
            values = out if self.dtype == precise else xp.empty(tile.shape, precise)
            other = xp.empty(tile.shape, precise)
            self.samples.fill(tile, *((other, values) if self.tangent else (values, other)))
            if self._ck_tiles is not None:
                self._ck_tiles[tile] = other.astype(FLOAT32, copy=False)
        if values is not out:
            xp.subtract(values, self.offset, out=out)
        return out

    def _lend(self, tile: Tile, tangent: bool) -> DeviceArray | None:
        """This tile of the NTK or the CK, if this kernel holds it."""
        if tangent == self.tangent:
            return self._store.kept(tile) if isinstance(self._store, TileStore) else None
        return (self._ck_tiles or {}).get(tile)

    def on(self, X: Array) -> ExactKernel:
        """The kernel of the same network, with X for its own rows."""
        samples = LayeredSamples(self.samples.net, X, self.samples.dtype, self.backend)
        return ExactKernel(samples, (OWN,), (OWN,), self.tangent)

    def keep_ck_tiles(self) -> None:
        self._ck_tiles = {} if self.tangent else None

    def as_float32(self, lenders: Sequence[Self] = ()) -> Self:
        in_range = 1e-20 < self.diagonal().max() < 1e20
        if self.dtype == FLOAT32:
            return replace(self, lenders=lenders)
        if not in_range or settings().client is not None:
            return self
        typical = float(self.tile(self.tiles(max(*self.shape, 2048) // 32)[0]).mean())
        return replace(self, lenders=lenders, offset=typical)

    def rounding_errors(self, rows: Array, own: Array, vectors: Array) -> Array:
        backend, X, total = self.backend, self.samples.parts[OWN], 0
        rows = rows.astype(self.dtype).astype(FLOAT64)
        row_bytes = 3 * self.samples.row_bytes + 8 * (2 * self.samples.p + 6 * len(rows))
        for part in backend.memory().batches(len(X), row_bytes, 4096):
            with accounting():
                own_rows = backend.host(X[part]).astype(FLOAT64)
                rounded_kernel, precise_kernel = (
                    exact_kernels(self.samples.net, own_rows, dtype, backend)[self.tangent].cross(
                        rows
                    )
                    for dtype in (self.dtype, FLOAT64)
                )
                errors = backend.host(rounded_kernel.dense() - precise_kernel.dense())
            here = np.flatnonzero((own >= part.start) & (own < part.stop))
            errors[here, own[here] - part.start] = 0  # the diagonal is computed apart, and exactly
            total += errors @ vectors[part]
        return np.asarray(total)

    def dense(self) -> DeviceArray:
        return self._dense([self])[0]

    def dense_with(self, other: Self) -> list[DeviceArray]:
        return self._dense([self, other])

    def _dense(self, kernels: Sequence[Self]) -> list[DeviceArray]:
        backend, row_span = self.backend, self.row_span
        results = {each.tangent: backend.xp.empty(self.shape, self.dtype) for each in kernels}
        # Smaller tiles give a small matrix work for every thread.
        tiles = self.tiles(min(backend.tile_side, max(backend.tile_side, *self.shape) // 4 + 1))

        def compute(tile: Tile) -> None:
            i, j = tile.rows.within(row_span), tile.columns.span
            views = {tangent: result[i, j] for tangent, result in results.items()}
            self.samples.fill(tile, views.get(False), views.get(True))
            for tangent, view in views.items() if self.symmetric and not tile.on_diagonal else ():
                backend.mirror(view, results[tangent][j, i])

        with progress("Kernels", len(tiles), "tiles") as advance:
            for _ in map_in_threads(compute, tiles, backend.workers()):
                advance()
        return [results[each.tangent] for each in kernels]

    def norm(self) -> float:
        """The Frobenius norm. Tiles that are not kept are computed one at a time."""
        unit, xp = float(self.diagonal().max()) or 1.0, self.backend.xp

        def squares(tile: Tile) -> float:
            kept = self._lend(tile, self.tangent)
            total = float(xp.square((self.tile(tile) if kept is None else kept) / unit).sum())
            return total * (2 if self.symmetric and not tile.on_diagonal else 1)

        tiles = self.tiles(self._side or self.backend.tile_side)
        return unit * math.sqrt(sum(map_in_threads(squares, tiles, self.backend.workers())))

    def scratch_bytes(self, side: int) -> int:
        side, size = min(side, max(self.shape)), self.samples.dtype.itemsize
        if self.samples.has_series:  # entries out of the series' reach have indices and values
            return side * (side * (5 * size + 64) + series.SCRATCH_PER_ROW)
        return side * side * 3 * size

    def product_bytes(self) -> tuple[int, int]:
        if settings().client is not None:
            return 0, 0
        side, workers, (m, n) = 2 * self.backend.tile_side, self.backend.workers(), self.shape
        entries = n * (n + min(side, n)) // 2 if self.symmetric else m * n
        most = workers * self.scratch_bytes(side) + entries * self.dtype.itemsize
        return workers * self.scratch_bytes(SMALLEST_SIDE), most

    def _local_store(self, memory: int) -> TileStore:
        side, workers = self.backend.tile_side, self.backend.workers()
        # Larger tiles suit BLAS better. But those on the diagonal hold each entry twice, and among
        # few tiles they are a large share.
        if self.samples.span((OWN,)).stop > FEW_TILES * side:
            side *= 2
        if memory < self.product_bytes()[1]:
            side = min(side, fitting_side(self, memory, workers))
        self._side = side
        return TileStore(self, self.tiles(side), memory - workers * self.scratch_bytes(side))

    def whole_store(self) -> TileStore | None:
        return self._store if isinstance(self._store, TileStore) and self._store.is_whole else None

    def keep_within(self, memory: int) -> None:
        scratch = self.backend.workers() * self.scratch_bytes(self._side)
        if not isinstance(self._store, TileStore) or self._store.nbytes + scratch <= memory:
            return
        if scratch <= memory / 2 or self._side <= SMALLEST_SIDE:
            self._store.evict(memory - scratch)
        else:  # smaller tiles need less scratch space
            self._store = None
            self._store = self._local_store(memory)

    @contextmanager
    def prepared(self, memory: int, share: float = 1.0) -> Iterator[None]:
        with ExitStack() as stack:
            if (client := settings().client) is None:
                self._store = self._local_store(memory)
            else:
                self._store = stack.enter_context(closing(ClusterStore(client, self, share)))
            stack.callback(vars(self).update, _store=None, _ck_tiles=None)
            yield

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_store": None}

    def matmul(self, block: DeviceArray) -> DeviceArray:
        store = self._store or TileStore(self, self.tiles(self.backend.tile_side), 0)
        return self._with_offset(store.multiply(block), block)

    def precise_matmul(self, block: DeviceArray) -> DeviceArray:
        if not isinstance(self._store, TileStore):
            return self.matmul(block)
        return self._with_offset(self._store.multiply(block, in_float64=True), block)

    def _with_offset(self, product: DeviceArray, block: DeviceArray) -> DeviceArray:
        return product + self.offset * block.sum(axis=0) if self.offset else product


def exact_kernel(net: Layers, name: str, X: Array, backend: Backend) -> ExactKernel:
    """The "ck" or the "ntk" alone, in float64."""
    return ExactKernel(LayeredSamples(net, X, FLOAT64, backend), (OWN,), (OWN,), name == "ntk")


def exact_kernels(net: Layers, X: Array, dtype: np.dtype[Any], backend: Backend) -> KernelPair:
    samples = LayeredSamples(net, X, dtype, backend)
    kinds = False, not net.readout_only
    return KernelPair(*(ExactKernel(samples, (OWN,), (OWN,), tangent) for tangent in kinds))
