"""The back-end interface, as the CPU implements it with NumPy and the compiled core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from widelimit import _core
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._runtime.blas import blas_threads
from widelimit._runtime.config import thread_count, thread_limit
from widelimit._runtime.memory import Ledger, describe_bytes, ledger
from widelimit._types import Array, DeviceArray

MAX_HELPERS = 15  # a minibatch's product has no work for more


class TileState(NamedTuple):
    """A tile of kernel entries between two layers (see cpp/kernels/kernel_map.hpp)."""

    first_row: int
    first_column: int
    rho: DeviceArray
    ntk: DeviceArray
    gap: DeviceArray | None = None
    lost: DeviceArray | None = None
    rate: DeviceArray | None = None


class SeriesRows(NamedTuple):
    """The rows on one side of a tile, for Mehler's series (see cpp/kernels/mehler.hpp)."""

    terms: DeviceArray
    reach: DeviceArray


class Placed(NamedTuple):
    """A part of a matrix, to multiply by as it is, transposed or both (see tile_product.hpp)."""

    values: DeviceArray
    row: int
    column: int
    direct: bool = True
    transposed: bool = False

    @property
    def spans(self) -> tuple[slice, slice]:
        rows, columns = self.values.shape
        return slice(self.row, self.row + rows), slice(self.column, self.column + columns)


def turned(tiles: Sequence[Placed]) -> list[Placed]:
    """To multiply by their transposes alone."""
    return [tile._replace(direct=False, transposed=True) for tile in tiles]


class Step(NamedTuple):
    """One update of a parameter (see cpp/formulas/optimisers.hpp)."""

    rule: str
    rate: float
    gradient_scale: float = 1.0
    decay: float = 0.0
    shrink: float = 1.0
    beta1: float = 0.0
    beta2: float = 0.0
    epsilon: float = 0.0


class Gradient(NamedTuple):
    """left @ right, for each copy of a network. `scratch` gives an array that can hold it."""

    left: DeviceArray
    right: DeviceArray
    scratch: Callable[..., DeviceArray]


class Backend:
    name = "cpu"
    xp: Any = np
    tile_side = 512  # large enough for BLAS, small enough to stay in cache for the map
    rows_at_once = 1  # multiples of what a CPU evaluates at a time

    def describe(self) -> str:
        return (
            f"{thread_count()} threads, a memory budget of {describe_bytes(self.memory().budget)}"
        )

    def workers(self) -> int:
        """How many tiles or repeats to run side by side."""
        return thread_count()

    def memory(self) -> Ledger:
        """The present call's ledger for this back end's arrays."""
        return ledger()

    def running(self, training: bool = False) -> AbstractContextManager[object]:
        """The context for all work on this back end. Real `training` may multiply in TF32."""
        return blas_threads(thread_limit())

    def training_threads(self, rows: int) -> AbstractContextManager[object]:
        """Threads that stand by for the many small products of training on batches of this size."""
        helpers = thread_count() - 1 if self.multiplies_in_core(rows) else 0
        return _core.ThreadPool(min(helpers, MAX_HELPERS)) if helpers else nullcontext()

    def thread_pool(self) -> AbstractContextManager[object]:
        """Threads for a run of calls to the core, which would otherwise each start their own."""
        return _core.ThreadPool(self.workers() - 1) if self.workers() > 1 else nullcontext()

    def asarray(self, array: Array, dtype: Any = None) -> DeviceArray:
        return np.asarray(array, dtype)

    def host(self, array: DeviceArray) -> Array:
        return np.asarray(array)

    def fetch(self, *arrays: DeviceArray) -> list[Array]:
        """`host` for several arrays of one type, with a single wait for a device."""
        return list(arrays)

    def eigh(self, matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        values, vectors = self.xp.linalg.eigh(matrix)
        return values, vectors

    def advance(self, layers: Array, table: DeviceArray, tile: TileState, last: bool) -> None:
        """Take a tile through some layers, in place."""
        _core.advance(layers, table, *tile, last, thread_count())

    def series(
        self, tile: TileState, rows: SeriesRows, columns: SeriesRows, levels: Sequence[int]
    ) -> int:
        """Fill the tile's `lost` and `rate`, and count the entries that are out of reach."""
        outputs: tuple[Any, Any] = tile.lost, tile.rate
        return _core.mehler_series(tile.rho, *rows, *columns, levels, *outputs, thread_count())

    def mirror(self, source: DeviceArray, target: DeviceArray) -> None:
        """target = sourceᵀ; for one and the same square, its lower triangle from its upper."""
        _core.mirror(source, target)

    def multiply_tiles(
        self, tiles: Sequence[Placed], vectors: DeviceArray, out: DeviceArray
    ) -> None:
        """Add the tiles' products to `out`, which is float64. Both hold their vectors as rows."""
        _core.multiply_tiles(tiles, vectors, out, thread_count())

    def error_chances(
        self,
        outputs: DeviceArray,
        targets: DeviceArray,
        variances: DeviceArray,
        rough: bool = False,
    ) -> DeviceArray:
        """The chance of a wrong class, (m, steps), when outputs (m, steps, k) have noise added.

        It may be `rough`, to 1e-7, if that is quicker.
        """
        flat = outputs.reshape(len(outputs), -1)
        return _core.error_chances(flat, targets, variances, rough, thread_count())

    def take(self, array: DeviceArray, rows: DeviceArray, out: DeviceArray) -> DeviceArray:
        return array.take(rows, 0, out, "clip")  # the default mode would copy twice

    def multiplies_in_core(self, rows: int) -> bool:
        """Our own products beat those of BLAS on a minibatch, given wide vector registers."""
        return rows <= _core.WHOLE_DEPTH and _core.instruction_set() != "baseline"

    def dense(
        self, inputs: DeviceArray, weights: DeviceArray, bias: DeviceArray | None, out: DeviceArray
    ) -> DeviceArray:
        """out = inputs @ weights + bias. The first axis holds the copies of a network."""
        if self.multiplies_in_core(out.shape[1]):
            _core.multiply(inputs, weights, bias, out, thread_count())
        else:
            self.xp.matmul(inputs, weights, out=out)
            if bias is not None:
                out += bias
        return out

    def update(
        self, step: Step, values: DeviceArray, state: Sequence[DeviceArray], gradient: Gradient
    ) -> None:
        """Step `values` and up to two arrays of state, in place and in one pass."""
        left, right, scratch = gradient
        if not self.multiplies_in_core(right.shape[1]):
            left, right = self.xp.matmul(left, right, out=scratch(*values.shape)), None
        first, second, *_ = *state, values, values
        self._update(_core.RULES.index(step.rule), step[1:], values, first, second, left, right)

    def _update(self, rule: int, settings: Sequence[float], *arrays: DeviceArray) -> None:
        values, first, second, left, right = arrays
        _core.update(rule, settings, values, first, second, left, right, thread_count())

    def score(
        self, loss: str, outputs: DeviceArray, targets: DeviceArray, scale: float, out: DeviceArray
    ) -> None:
        """Replace outputs by scale × the loss's gradient. `out` gets each row's loss and error."""
        _core.score(_core.LOSSES.index(loss), outputs, targets, scale, out)

    def drop_out(self, values: DeviceArray, keys: DeviceArray, mask: int, rate: float) -> None:
        """Apply each copy's mask of this number, in place."""
        _core.drop_out(values, keys, mask, rate)

    def activate(self, activation: Nonlinearity, values: DeviceArray, slopes: DeviceArray) -> None:
        """Replace pre-activations by activations, and write the derivatives to `slopes`."""
        if activation.built_in:
            _core.activate(*activation.built_in.code[:2], values, slopes, thread_count())
        else:
            points = values.astype(np.float64).ravel()
            if np.isfinite(points).all():  # or else descent has diverged, which its loss shows
                slopes[...] = activation.slope(points).reshape(values.shape)
                values[...] = activation.value(points).reshape(values.shape)
