"""The back end for an NVIDIA GPU: CuPy for linear algebra, and kernels.cu for the fused maps."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from widelimit import _core
from widelimit._backends.cpu import Backend, Placed, SeriesRows, TileState
from widelimit._descriptions.nonlinearity import Nonlinearity
from widelimit._errors import BackendError, MemoryBudgetError, NoDeviceError, WidelimitError
from widelimit._runtime.config import settings
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import USABLE_SHARE, Ledger, describe_bytes, ledger
from widelimit._types import Array, DeviceArray
from widelimit._wording import MEMORY, named

# The files of cpp/formulas that kernels.cu needs, each after those that it includes.
HEADERS = (
    "common",
    "horner",
    "polynomials",
    "elementary",
    "activations",
    "kernel_layers",
    "optimisers",
    "losses",
    "dropout",
    "error_chance",
)
# Lambdas need --device-as-default-execution-space. CuPy adds that, and NVRTC 12 refuses it twice.
OPTIONS = ("--std=c++17",)
BLOCK_THREADS = 256
MAX_BLOCKS = 65_535
PATCH = 256, 128  # the rows and columns that a warp takes in the CUDA kernel `tile_products`
WARP = 32  # threads
# The most vectors that `tile_products` keeps in registers. With more, the arithmetic costs more
# than reading the tile twice, so two ordinary products are used.
FEW_VECTORS = 8
# CuPy makes some copies that no budget counts. They are avoided from this many bytes on.
UNCOUNTED_BYTES = 2**20
UPLOADED_AT_ONCE = 2**24  # bytes, which bounds the host's copy in another type or order
OLDEST_CARD_OF_CUDA_13 = 7, 5  # as a compute capability


def cuda_source(dtype: np.dtype[Any]) -> str:
    """Return the CUDA source as one text, so that CuPy's cache notices a change to any header."""
    paths = [Path(_core.__file__).parent / "formulas" / f"{name}.hpp" for name in HEADERS]
    text = "\n".join(path.read_text() for path in [*paths, Path(__file__).with_name("kernels.cu")])
    real = "float" if dtype == np.float32 else "double"
    return f"using Real = {real};\n" + re.sub(
        r'^#(pragma once|include ".*")$', "", text, flags=re.M
    )


def _row_stride(array: DeviceArray) -> int:
    return int(array.strides[0] // array.itemsize)


class GpuBackend(Backend):
    name = "gpu"
    tile_side = 4096
    rows_at_once = 16

    def __init__(self, cupy: Any, cupyx: Any) -> None:
        self.xp = cupy
        self._cupyx = cupyx
        self._modules: dict[np.dtype[Any], Any] = {}

    def describe(self) -> str:
        runtime, budget = self.xp.cuda.runtime, describe_bytes(self._budget())
        card = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        return f"{card}, CuPy {self.xp.__version__}, a memory budget of {budget}"

    def workers(self) -> int:
        return 1

    def memory(self) -> Ledger:
        return ledger(self._budget)

    def require_on_host(self, needed: float, work: str, remedy: str) -> None:
        ledger().require(needed, f"{work}, copied to the host,", remedy)

    def _budget(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
        return min(int(USABLE_SHARE * free), settings().memory or int(free))

    @contextmanager
    def _products(self, tf32: bool) -> Iterator[None]:
        """Turn TF32 on or off for float32 matrix products, whatever CUPY_TF32 says.

        That variable would otherwise leave float32 kernel matrices with only three digits.
        """
        linalg = self.xp._core._routines_linalg
        before = linalg.get_compute_type(np.float32)
        wanted = linalg.COMPUTE_TYPE_TF32 if tf32 else linalg.COMPUTE_TYPE_DEFAULT
        linalg.set_compute_type(np.float32, wanted)
        try:
            yield
        finally:
            linalg.set_compute_type(np.float32, before)

    @contextmanager
    def running(self, training: bool = False) -> Iterator[None]:
        """Return the context for work on the GPU, in which CUDA's errors become our own.

        It also makes cuSOLVER raise on failure, which by default it does not.
        """
        tf32, instead = training and bool(settings().tf32), named("backend", "cpu")
        try:
            with super().running(), self._products(tf32), self._cupyx.errstate(linalg="raise"):
                yield
        except WidelimitError:
            raise
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise MemoryBudgetError(
                f"The GPU ran out of memory ({error}). Lower "
                + MEMORY
                + ", or use "
                + instead
                + ".",
                argument="memory",
            ) from None
        except self.xp.cuda.compiler.CompileException as error:
            raise BackendError(
                "The CUDA compiler refused widelimit's kernels. Use " + instead + ", and please "
                f"report this with the output of widelimit info.\n{error}",
                argument="backend",
            ) from error
        except Exception as error:
            if not (
                isinstance(error, np.linalg.LinAlgError)
                or type(error).__module__.startswith("cupy")
            ):
                raise
            raise BackendError(
                f"The GPU failed ({error}). Use " + instead + ".", argument="backend"
            ) from error

    def asarray(self, array: Array, dtype: Any = None) -> DeviceArray:
        if not isinstance(array, np.ndarray) or array.nbytes < UNCOUNTED_BYTES:
            return self.xp.asarray(array, dtype=dtype, order="C")
        # CuPy's `asarray` goes through a pinned buffer of the same size, and keeps it afterwards.
        result = self.xp.empty(array.shape, dtype or array.dtype)
        rows = max(1, UPLOADED_AT_ONCE * len(array) // array.nbytes)
        for part in (slice(start, start + rows) for start in range(0, len(array), rows)):
            result[part].set(np.ascontiguousarray(array[part], result.dtype))
        return result

    def host(self, array: DeviceArray) -> Array:
        if array.nbytes >= UNCOUNTED_BYTES:
            self.require_on_host(array.nbytes, f"An array of shape {array.shape}", "Use fewer rows")
        result: Array = array.get()
        return result

    def fetch(self, *arrays: DeviceArray) -> list[Array]:
        joined = self.host(self.xp.concatenate([array.reshape(-1) for array in arrays]))
        parts = np.split(joined, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def eigh(self, matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        with self.running():  # here too, so that the caller can turn to another solver
            return super().eigh(matrix)

    def cholesky(self, matrix: DeviceArray) -> DeviceArray | None:
        try:
            return self.xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None

    def solve_lower(
        self, factor: DeviceArray, right: DeviceArray, transposed: bool = False
    ) -> DeviceArray:
        # CuPy copies a factor that is not in Fortran's order, so this solves with the transpose of
        # the upper triangular Lᵀ, which is.
        solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
        trans = "N" if transposed else "T"
        return solve(factor.T, right, trans=trans, lower=False, overwrite_b=True)

    def _launch(self, name: str, like: DeviceArray, *arguments: Any, items: int = 0) -> None:
        """Launch the CUDA kernel `name`, compiled for the dtype of `like`.

        Its first argument is the size of `like`, followed by `arguments`. It runs with a thread for
        each of `items`, or else for each element of `like`, up to the limit on blocks.
        """
        if like.dtype not in self._modules:
            self._modules[like.dtype] = self.xp.RawModule(
                code=cuda_source(like.dtype), options=OPTIONS
            )
        scalars = {int: np.int64, bool: np.int64, float: np.float64}
        typed = tuple(
            scalars[type(a)](a) if type(a) in scalars else a for a in (like.size, *arguments)
        )
        blocks = min((items or like.size) // BLOCK_THREADS + 1, MAX_BLOCKS)
        self._modules[like.dtype].get_function(name)((blocks,), (BLOCK_THREADS,), typed)

    def advance(self, layers: Array, table: DeviceArray, tile: TileState, last: bool) -> None:
        rho, ntk = tile.rho, tile.ntk
        gap, lost, rate = (rho if part is None else part for part in tile[4:])  # unread if absent
        program = self.asarray(layers), len(layers), table, _row_stride(table), *tile[:2]
        state = rho, _row_stride(rho), ntk, _row_stride(ntk), gap, tile.gap is not None, lost, rate
        self._launch("advance_tile", rho, rho.shape[1], *program, *state, last)

    def series(
        self, tile: TileState, rows: SeriesRows, columns: SeriesRows, levels: Sequence[int]
    ) -> int:
        xp, rho = self.xp, tile.rho
        lost: Any = tile.lost
        lost.fill(np.nan)
        sides = *rows, xp.ascontiguousarray(columns.terms.T), columns.reach
        counts = self.asarray(np.array(levels, np.int64)), len(levels)
        self._launch(
            "mehler_series",
            rho,
            rho.shape[1],
            rho,
            _row_stride(rho),
            *sides,
            *counts,
            lost,
            tile.rate,
        )
        return int(xp.isnan(lost).sum())

    def mirror(self, source: DeviceArray, target: DeviceArray) -> None:
        self._launch(
            "mirror",
            target,
            target.shape[1],
            source,
            _row_stride(source),
            target,
            _row_stride(target),
        )

    def multiply_tiles(
        self, tiles: Sequence[Placed], vectors: DeviceArray, out: DeviceArray
    ) -> None:
        for tile in tiles:
            rows, columns = tile.spans
            if tile.direct and tile.transposed and len(vectors) <= FEW_VECTORS:
                self._both_products(tile, vectors, out)
                continue
            if tile.direct:
                out[:, rows] += vectors[:, columns] @ tile.values.T
            if tile.transposed:
                out[:, columns] += vectors[:, rows] @ tile.values

    def _both_products(self, tile: Placed, vectors: DeviceArray, out: DeviceArray) -> None:
        """Add the products with a tile and with its transpose to `out`, reading the tile once."""
        values, (rows, columns) = tile.values, tile.spans
        down, across = (-(-size // side) for size, side in zip(values.shape, PATCH, strict=True))
        direct = self.xp.empty((across, len(vectors), values.shape[0]), values.dtype)
        transposed = self.xp.empty((down, len(vectors), values.shape[1]), values.dtype)
        inputs = len(vectors), _row_stride(vectors), vectors[:, columns], vectors[:, rows]
        arguments = values, values.shape[1], *inputs, direct, transposed
        self._launch("tile_products", values, *arguments, items=WARP * down * across)
        out[:, rows] += direct.sum(axis=0)
        out[:, columns] += transposed.sum(axis=0)

    def error_chances(
        self,
        outputs: DeviceArray,
        targets: DeviceArray,
        variances: DeviceArray,
        rough: bool = False,
    ) -> DeviceArray:
        errors, whole = self.xp.empty(variances.shape, np.float64), self.xp.ascontiguousarray
        arrays = whole(outputs), outputs.shape[2], whole(targets), whole(variances)
        self._launch("error_map", errors, errors.shape[1], *arrays, errors)
        return errors

    def take(self, array: DeviceArray, rows: DeviceArray, out: DeviceArray) -> DeviceArray:
        return self.xp.take(array, rows, axis=0, out=out)

    def multiplies_in_core(self, rows: int) -> bool:
        return False

    def matmul(self, left: DeviceArray, right: DeviceArray, out: DeviceArray) -> DeviceArray:
        """Unlike its 2-D product, CuPy's 3-D one ignores TF32, and copies a transposed factor.

        So the copies of a network are multiplied one by one, unless neither of those matters.
        """
        linalg = self.xp._core._routines_linalg
        tf32 = linalg.get_compute_type(out.dtype) == linalg.COMPUTE_TYPE_TF32
        copied = sum(each.nbytes for each in (left, right) if not each.flags.c_contiguous)
        if not tf32 and len(out) > 1 and copied < UNCOUNTED_BYTES:
            return super().matmul(left, right, out)
        for copy in range(len(out)):
            self.xp.matmul(left[copy % len(left)], right[copy % len(right)], out=out[copy])
        return out

    def _update(self, rule: int, settings: Sequence[float], *arrays: DeviceArray) -> None:
        self._launch("update_map", arrays[0], rule, *map(float, settings), *arrays[:4])

    def score(
        self, loss: str, outputs: DeviceArray, targets: DeviceArray, scale: float, out: DeviceArray
    ) -> None:
        arrays = outputs, outputs.shape[2], targets, targets.shape[2]
        self._launch("score_map", outputs, _core.LOSSES.index(loss), *arrays, scale, out)

    def drop_out(self, values: DeviceArray, keys: DeviceArray, mask: int, rate: float) -> None:
        self._launch("dropout_map", values, values, values.size // len(keys), keys, mask, rate)

    def activate(self, activation: Nonlinearity, values: DeviceArray, slopes: DeviceArray) -> None:
        if activation.built_in is None:
            raise BackendError(
                f"The GPU trains only the built-in activations, and {activation.name!r} is a "
                "Python function. Use "
                + named("backend", "cpu")
                + ". Its kernels and forecasts do run on the GPU.",
                argument="backend",
            )
        self._launch("activation_map", values, *activation.built_in.code[:2], values, slopes)


def _check_device(runtime: Any) -> None:
    """Refuse a machine with no device, or whose driver or card is too old for this CuPy."""
    instead = ", or use " + named("backend", "cpu") + "."
    older = "uninstall CuPy and install the extra cuda12"
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        # CUDA calls the driver insufficient also where there is none, whose version is then 0.
        driver, needed = runtime.driverGetVersion() // 1000, runtime.runtimeGetVersion() // 1000
        if 0 < driver < needed:
            remedy = f"Update the driver, or {older}" if driver == 12 else "Update the driver"
            raise BackendError(
                f"The NVIDIA driver is for CUDA {driver}, but this CuPy is built for CUDA "
                f"{needed}. {remedy}" + instead,
                argument="backend",
            ) from error
        raise NoDeviceError(
            f"There is no working CUDA device ({error}). Check nvidia-smi" + instead,
            argument="backend",
        ) from error
    card = runtime.getDeviceProperties(runtime.getDevice())
    too_old = (card["major"], card["minor"]) < OLDEST_CARD_OF_CUDA_13
    if too_old and runtime.runtimeGetVersion() >= 13_000:
        raise BackendError(
            f"CUDA 13 cannot compile for the {card['name'].decode()}, so {older}" + instead,
            argument="backend",
        )


@functools.cache
def open_gpu() -> GpuBackend:
    """Return the GPU back end, after testing a matrix product and one of our own CUDA kernels."""
    purpose = named("backend", "gpu") + " (on CUDA 12, take the extra cuda12 instead)"
    cupy, cupyx = (import_extra(name, "cuda13", purpose) for name in ("cupy", "cupyx"))
    _check_device(cupy.cuda.runtime)
    backend = GpuBackend(cupy, cupyx)
    try:
        with backend.running():
            trial = backend.asarray(np.eye(2))
            backend.mirror(trial @ trial, trial)
            backend.host(trial)
    except WidelimitError:
        raise
    except (ImportError, OSError, RuntimeError) as error:  # as CuPy loads its libraries
        raise BackendError(
            f"There is a CUDA device, but CuPy cannot start on it ({error}). Install the extra "
            "cuda12 or cuda13, whichever nvidia-smi's CUDA version is.",
            argument="backend",
        ) from error
    return backend
