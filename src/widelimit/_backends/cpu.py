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

MAX_HELPERS = 15  # extra threads in training; a minibatch's product has too little work for more
# A Cholesky factor of more rows is made in panels. On two threads, OpenBLAS's own has crashed
# at 20,000 rows, and Ctrl-C would have to wait for it.
WHOLE_FACTOR, PANEL = 10_000, 1024


class TileState(NamedTuple):
    """A tile of kernel entries between two layers (see cpp/kernels/kernel_map.hpp).

    Attributes:
        first_row, first_column: Where the tile's rows and columns start in the table of samples.
        rho: The correlations of the pre-activations. It holds inner products before the input
            layer, and the conjugate kernel after the last layer.
        ntk: The tangent kernel so far.
        gap: 1 − rho, kept separately for accuracy. It is needed only between calls to `advance`.
        lost, rate: For a layer without a closed form, 1 − C and dC/d(rho), where C is the
            correlation of the activations.
    """

    first_row: int
    first_column: int
    rho: DeviceArray
    ntk: DeviceArray
    gap: DeviceArray | None = None
    lost: DeviceArray | None = None
    rate: DeviceArray | None = None


class SeriesRows(NamedTuple):
    """The samples on one side of a tile, for Mehler's series (see cpp/kernels/mehler.hpp).

    Attributes:
        terms: Each sample's normalised Hermite coefficients, from order 1.
        reach: A number for each sample and each length of the series. That length is enough for a
            pair of samples if rho² is at most the product of their two numbers.
    """

    terms: DeviceArray
    reach: DeviceArray


class Placed(NamedTuple):
    """A tile of a matrix, with the position of its first entry (see cpp/kernels/tile_product.hpp).

    `direct` and `transposed` say whether to multiply by the tile, by its transpose, or by both.
    """

    values: DeviceArray
    row: int
    column: int
    direct: bool = True
    transposed: bool = False

    @property
    def spans(self) -> tuple[slice, slice]:
        """The rows and the columns of the whole matrix that the tile covers."""
        rows, columns = self.values.shape
        return slice(self.row, self.row + rows), slice(self.column, self.column + columns)


def turned(tiles: Sequence[Placed]) -> list[Placed]:
    """Return the same tiles, marked so that only their transposes are multiplied by."""
    return [tile._replace(direct=False, transposed=True) for tile in tiles]


class Step(NamedTuple):
    """The rule and settings for one update of a parameter (see cpp/formulas/optimisers.hpp)."""

    rule: str
    rate: float
    gradient_scale: float = 1.0
    decay: float = 0.0
    shrink: float = 1.0
    beta1: float = 0.0
    beta2: float = 0.0
    epsilon: float = 0.0


class Gradient(NamedTuple):
    """A gradient in factored form: left @ right, for each copy of a network.

    `scratch` takes a shape and returns an array for the product, should it have to be formed.
    """

    left: DeviceArray
    right: DeviceArray
    scratch: Callable[..., DeviceArray]


class Backend:
    """The array operations that algorithms use. This class runs them on the CPU."""

    name = "cpu"
    xp: Any = np  # the array module
    tile_side = 512  # rows of a kernel's tile: enough for BLAS, and few enough to stay in cache
    rows_at_once = 1  # multiplies the number of rows on which a network is evaluated at a time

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

    def require_on_host(self, needed: float, work: str, remedy: str) -> None:
        """Refuse work whose arrays on the host cannot fit. Here `memory` counts them already."""

    def running(self, training: bool = False) -> AbstractContextManager[object]:
        """The context for all work on this back end. Real `training` may multiply in TF32."""
        return blas_threads(thread_limit())

    def training_threads(self, rows: int) -> AbstractContextManager[object]:
        """Return a context that keeps a thread pool for training on batches of `rows` rows."""
        helpers = thread_count() - 1 if self.multiplies_in_core(rows) else 0
        return _core.ThreadPool(min(helpers, MAX_HELPERS)) if helpers else nullcontext()

    def thread_pool(self) -> AbstractContextManager[object]:
        """Return a context in which calls to the core share one pool of threads."""
        return _core.ThreadPool(self.workers() - 1) if self.workers() > 1 else nullcontext()

    def asarray(self, array: Array, dtype: Any = None) -> DeviceArray:
        """Return a NumPy array as an array of this back end."""
        return np.asarray(array, dtype)

    def host(self, array: DeviceArray) -> Array:
        """Return an array of this back end as a NumPy array."""
        return np.asarray(array)

    def fetch(self, *arrays: DeviceArray) -> list[Array]:
        """`host` for several arrays of one type, with a single wait for a device."""
        return list(arrays)

    def eigh(self, matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        values, vectors = self.xp.linalg.eigh(matrix)
        return values, vectors

    def cholesky(self, matrix: DeviceArray) -> DeviceArray | None:
        """Return L with LLᵀ = matrix, which it may overwrite, or None if there is none."""
        from scipy.linalg.lapack import dpotrf

        # The transpose of a symmetric matrix is the same one, in the order that LAPACK wants.
        if len(matrix) <= WHOLE_FACTOR:
            with blas_threads(thread_limit()):
                factor, failure = dpotrf(matrix.T, lower=True, overwrite_a=True)
            return None if failure else factor
        for start in range(0, len(matrix), PANEL):  # the matrix becomes Lᵀ, from the top down
            above, panel = matrix[:start, start:], matrix[start : start + PANEL]
            rest, rows = panel[:, start:], len(panel)
            rest -= above[:, :rows].T @ above
            if (corner := self.cholesky(rest[:, :rows].copy())) is None:
                return None
            rest[:, rows:] = self.solve_lower(corner, rest[:, rows:])
            panel[:, :start], rest[:, :rows] = 0, corner.T
        return matrix.T

    def solve_lower(
        self, factor: DeviceArray, right: DeviceArray, transposed: bool = False
    ) -> DeviceArray:
        """Return L⁻¹ @ right or L⁻ᵀ @ right, for L from `cholesky`. It may overwrite `right`."""
        from scipy.linalg import solve_triangular

        with blas_threads(thread_limit()):
            return solve_triangular(
                factor, right, int(transposed), lower=True, overwrite_b=True, check_finite=False
            )

    def advance(self, layers: Array, table: DeviceArray, tile: TileState, last: bool) -> None:
        """Apply the kernel recursion of some layers to a tile, in place.

        `layers` has a row of settings for each layer, and `table` each sample's values at each
        layer. `last` says that the network ends with these layers.
        """
        _core.advance(layers, table, *tile, last, thread_count())

    def series(
        self, tile: TileState, rows: SeriesRows, columns: SeriesRows, levels: Sequence[int]
    ) -> int:
        """Fill the tile's `lost` and `rate` by Mehler's series, with a length from `levels`.

        Returns how many entries need more terms than the last level. They get NaN in `lost`.
        """
        outputs: tuple[Any, Any] = tile.lost, tile.rate
        return _core.mehler_series(tile.rho, *rows, *columns, levels, *outputs, thread_count())

    def mirror(self, source: DeviceArray, target: DeviceArray) -> None:
        """Set target = sourceᵀ. If they are one array, copy its upper triangle to its lower."""
        _core.mirror(source, target)

    def multiply_tiles(
        self, tiles: Sequence[Placed], vectors: DeviceArray, out: DeviceArray
    ) -> None:
        """Add the tiles' products with `vectors` to the float64 `out`. Each vector is a row."""
        _core.multiply_tiles(tiles, vectors, out, thread_count())

    def error_chances(
        self,
        outputs: DeviceArray,
        targets: DeviceArray,
        variances: DeviceArray,
        rough: bool = False,
    ) -> DeviceArray:
        """Return the probability of a wrong class when Gaussian noise is added to the outputs.

        `outputs` has shape (m, steps, k). The noise's `variances` and the result have (m, steps).
        `rough` allows a quicker approximation, which adds an error of about 1e-7.
        """
        flat = outputs.reshape(len(outputs), -1)
        return _core.error_chances(flat, targets, variances, rough, thread_count())

    def take(self, array: DeviceArray, rows: DeviceArray, out: DeviceArray) -> DeviceArray:
        return array.take(rows, 0, out, "clip")  # the default mode would copy twice

    def multiplies_in_core(self, rows: int) -> bool:
        """Return whether the compiled core, and not BLAS, multiplies batches of `rows` rows.

        It is faster on a minibatch, if the processor has wide vector registers.
        """
        return rows <= _core.WHOLE_DEPTH and _core.instruction_set() != "baseline"

    def matmul(self, left: DeviceArray, right: DeviceArray, out: DeviceArray) -> DeviceArray:
        """out = left @ right for each copy on the first axis, where a factor may have only one."""
        return self.xp.matmul(left, right, out=out)

    def dense(
        self, inputs: DeviceArray, weights: DeviceArray, bias: DeviceArray | None, out: DeviceArray
    ) -> DeviceArray:
        """out = inputs @ weights + bias. The first axis holds the copies of a network."""
        if self.multiplies_in_core(out.shape[1]):
            _core.multiply(inputs, weights, bias, out, thread_count())
        else:
            self.matmul(inputs, weights, out)
            if bias is not None:
                out += bias
        return out

    def update(
        self, step: Step, values: DeviceArray, state: Sequence[DeviceArray], gradient: Gradient
    ) -> None:
        """Apply an optimiser's step to `values` and up to two arrays of state, in place."""
        left, right, scratch = gradient
        if not self.multiplies_in_core(right.shape[1]):
            left, right = self.matmul(left, right, scratch(*values.shape)), None
        first, second, *_ = *state, values, values  # `values` stands in for state that is unused
        self._update(_core.RULES.index(step.rule), step[1:], values, first, second, left, right)

    def _update(self, rule: int, settings: Sequence[float], *arrays: DeviceArray) -> None:
        values, first, second, left, right = arrays
        _core.update(rule, settings, values, first, second, left, right, thread_count())

    def score(
        self, loss: str, outputs: DeviceArray, targets: DeviceArray, scale: float, out: DeviceArray
    ) -> None:
        """Replace outputs by scale × the loss's gradient.

        `out` gets every row's loss, and then for every row 1 if its class is wrong, or else 0.
        """
        _core.score(_core.LOSSES.index(loss), outputs, targets, scale, out)

    def drop_out(self, values: DeviceArray, keys: DeviceArray, mask: int, rate: float) -> None:
        """Apply dropout in place. The mask is a hash of each copy's key and the counter `mask`."""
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
