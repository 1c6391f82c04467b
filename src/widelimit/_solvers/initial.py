"""The network's random output at initialisation, which is N(0, CK) over all the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._errors import MemoryBudgetError
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.blas import blas_threads_for
from widelimit._solvers.budget import KrylovBudget
from widelimit._solvers.krylov import NARROW_BLOCK, Krylov
from widelimit._solvers.modes import EPSILON
from widelimit._solvers.spectral import MatrixFunction, grow
from widelimit._solvers.variance import dense64
from widelimit._types import Array, DeviceArray
from widelimit._wording import MEMORY

PROBES = 32  # the usual number of random draws
MANY_ROWS = 10_000  # from which half as many do, since each draw averages over so many rows
DEFLATED = 8  # the usual number of leading directions that are treated exactly
# The relative error of √CK times the noise. The variances that the draws give are far more accurate
# than this.
ROOT_TOLERANCE = 1e-2


class InitialOutputs(NamedTuple):
    """Columns over the training and test rows, with CK = exact·exactᵀ + E[probe·probeᵀ].

    The exact columns take the large eigenvalues, which would cause most of the sampling noise. The
    others are independent random probes of the remainder.
    """

    columns: Array
    exact: int  # how many of the first columns are exact
    extra_variance: Array | None = None  # the variance of each test row that no column has

    @property
    def probes(self) -> int:
        return int(self.columns.shape[1]) - self.exact

    @property
    def weights(self) -> Array:
        """The weight of each column in a sum of squares: exact ones add, and probes average."""
        return np.append(np.ones(self.exact), np.full(self.probes, 1 / max(self.probes, 1)))


def factor_whole_kernel(ck: Kernel) -> InitialOutputs:
    """Factor the whole CK into exact columns, with no probes. This suits a small problem."""
    values, vectors = np.linalg.eigh(ck.backend.host(ck.dense()).astype(np.float64))
    kept = values > 1e-14 * values[-1]
    return InitialOutputs(vectors[:, kept] * np.sqrt(values[kept]), int(kept.sum()))


def _square_root_times(ck: Kernel, noise: Array, budget: KrylovBudget) -> DeviceArray:
    """√CK @ noise, by Lanczos."""
    # The tolerance ignores the leading directions, since the probes estimate only the rest.
    root = MatrixFunction(lambda values: np.sqrt(np.maximum(values, 0)), ROOT_TOLERANCE, DEFLATED)
    krylov = Krylov(ck, noise)
    if not grow(krylov, root, budget.max_dimension, "Initial outputs", budget.make_room_for):
        raise MemoryBudgetError(
            "The initial outputs did not converge in the memory allowed. Raise " + MEMORY + ".",
            argument="memory",
        )
    return root.result(krylov)


def _draws(ck: Kernel, rng: np.random.Generator, count: int, budget: KrylovBudget) -> DeviceArray:
    draws = ck.draw(rng, count)
    if draws is None:
        draws = _square_root_times(ck, rng.standard_normal((len(ck), count)), budget)
    return draws


def gaussian_draws(ck: Kernel, rng: np.random.Generator, count: int) -> Array:
    """`count` independent columns that are N(0, CK)."""
    budget = KrylovBudget(ck, PROBES)
    with budget.holding(ck):
        blocks = [_draws(ck, rng, PROBES, budget) for _ in range(0, count, PROBES)]
    return np.hstack(ck.backend.fetch(*blocks))[:, :count]


def draw_initial_outputs(
    ck: Kernel, rng: np.random.Generator, effort: int = 1, share: float = 1.0
) -> InitialOutputs:
    """Draw `effort` times the usual number of columns, within this `share` of the free memory.

    The exact columns are a randomised Nyström approximation of the CK.
    """
    backend, rows, probes = ck.backend, len(ck), PROBES * effort
    probes //= 2 if rows >= MANY_ROWS else 1
    budget = KrylovBudget(ck, probes, share=share)
    with budget.holding(ck):
        draws = _draws(ck, rng, probes, budget)
        sketch = backend.asarray(rng.standard_normal((rows, min(DEFLATED * effort, rows))))
        with blas_threads_for(probes > NARROW_BLOCK):
            directions = backend.xp.linalg.qr(ck.matmul(sketch))[0]
            draws, directions, image = backend.fetch(draws, directions, ck.matmul(directions))
            return _deflated(draws, directions, image, ck.entry_error)


def _deflated(draws: Array, directions: Array, image: Array, entry_error: float) -> InitialOutputs:
    """Split the draws into exact columns and probes, given `image` = CK @ directions.

    Conditioning on the outputs along any fixed directions splits the Gaussian exactly.
    """
    values, vectors = np.linalg.eigh(directions.T @ image)
    kept = values > 100 * entry_error * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    exact = image @ whitening
    remainder = draws - exact @ (whitening.T @ (directions.T @ draws))
    return InitialOutputs(np.hstack([exact, remainder]), int(kept.sum()))


class ConditionedOutputs:
    """Initial outputs that are drawn on the training rows alone, and extended to any test rows.

    Given the training outputs f₀, a test row's output is K*K⁺f₀ plus independent noise of the
    variance K** − K*K⁺K*ᵀ.
    """

    def __init__(self, ck: Kernel, rng: np.random.Generator) -> None:
        backend = self._backend = ck.backend
        values, vectors = backend.eigh(dense64(ck))
        values = backend.host(values)
        noise = max(len(ck) * EPSILON * values[-1], -2 * values[0])
        first = min(int(np.searchsorted(values, noise, side="right")), len(ck) - 1)
        roots = np.sqrt(np.maximum(values[first:], np.finfo(float).tiny))
        self._exact = min(DEFLATED, len(roots))
        weights = np.zeros((len(roots), self._exact + PROBES))
        weights[-self._exact :, : self._exact] = np.eye(self._exact)
        # The noise is drawn for the rows and then projected, so that the eigenvectors' arbitrary
        # signs do not matter.
        draws = backend.asarray(rng.standard_normal((len(ck), PROBES)))
        rest = vectors[:, first : -self._exact]
        weights[: -self._exact, self._exact :] = backend.host(rest.T @ draws)
        self._weights = backend.asarray(weights)
        self._train = backend.host(vectors[:, first:] @ backend.asarray(roots[:, None] * weights))
        self._whitening = vectors[:, first:] / backend.asarray(roots)

    def on(self, cross_ck: DeviceArray, prior: Array) -> InitialOutputs:
        """The outputs on the training rows and on some test rows, given K* and diag K**."""
        whitened = cross_ck @ self._whitening
        columns = whitened @ self._weights
        whitened *= whitened
        columns, explained = self._backend.fetch(columns, whitened.sum(axis=1))
        extra_variance = np.maximum(prior - explained, 0)
        return InitialOutputs(np.vstack([self._train, columns]), self._exact, extra_variance)


def controlled_mean(values: Array, controls: Array, expected: float) -> tuple[Array, Array]:
    """The mean of each row of per-probe `values` and its standard error, by a control variate.

    `controls` are the values before training, whose mean is known from the kernel's diagonal to be
    `expected`. Regressing on them removes the noise early in training, where it is largest.
    """
    count = len(controls)
    centred = controls - controls.mean()
    unit = float(np.abs(centred).max())
    if unit <= 1e-12 * float(controls.mean()) or unit == 0:
        return values.mean(axis=1), values.std(axis=1, ddof=1) / np.sqrt(count)
    centred, offset = centred / unit, (controls.mean() - max(expected, 0)) / unit
    spread = centred @ centred
    slopes = values @ centred / spread
    residuals = (values - values.mean(axis=1, keepdims=True) - slopes[:, None] * centred) / unit
    # Squares are skewed, which biases the regression and its textbook standard error, so the
    # jackknife corrects both. These are the changes in the estimate without each probe.
    shifts = (
        residuals
        * (offset * centred / spread - 1 / count)
        / (1 - 1 / count - np.square(centred) / spread)
    )
    estimate = values.mean(axis=1) - slopes * offset - unit * (count - 1) * shifts.mean(axis=1)
    return np.maximum(estimate, 0), unit * np.sqrt((count - 1) * shifts.var(axis=1))
