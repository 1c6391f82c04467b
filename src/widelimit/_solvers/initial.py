"""The network's random output at initialisation, which is N(0, CK) over all the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._errors import AccuracyWarning, warn
from widelimit._kernels.source import TEST, TRAIN, KernelSource, Operator
from widelimit._runtime.progress import progress
from widelimit._solvers.budget import share_memory
from widelimit._solvers.krylov import Krylov
from widelimit._types import Array, DeviceArray

PROBES = 32
DEFLATED = 8
ROOT_TOLERANCE = 1e-2  # of the draws; the variances that they give are far better than this


class InitialOutputs(NamedTuple):
    """Columns over the training and test rows, with CK = exact·exactᵀ + E[probe·probeᵀ].

    The exact columns take the large eigenvalues, which would cause most of the sampling noise.
    """

    columns: Array
    exact: int  # how many of the first columns; the rest are independent probes

    @property
    def probes(self) -> int:
        return int(self.columns.shape[1]) - self.exact

    @property
    def weights(self) -> Array:
        return np.append(np.ones(self.exact), np.full(self.probes, 1 / max(self.probes, 1)))


def factor_whole_kernel(source: KernelSource) -> InitialOutputs:
    """Exact columns alone, for a small problem."""
    backend = source.backend
    train, cross, test = (
        backend.host(source.matrices(*parts, ["ck"])[0])
        for parts in ((TRAIN, TRAIN), (TEST, TRAIN), (TEST, TEST))
    )
    values, vectors = np.linalg.eigh(np.block([[train, cross.T], [cross, test]]).astype(np.float64))
    kept = values > 1e-14 * values[-1]
    return InitialOutputs(vectors[:, kept] * np.sqrt(values[kept]), int(kept.sum()))


def _square_root_times(
    apply: Operator, noise: DeviceArray, source: KernelSource, max_dimension: int
) -> DeviceArray:
    """K^½ @ noise by Lanczos."""
    backend = source.backend
    krylov = Krylov(apply, noise, backend)
    previous = np.empty((0, noise.shape[1]))
    with progress("Initial outputs", None, "blocks") as advance:
        while True:
            for _ in range(max(2, krylov.iterations // 4)):
                if krylov.block_size and krylov.dimension + krylov.block_size <= max_dimension:
                    krylov.extend()
                    advance()
            values, vectors, coordinates, _ = krylov.ritz_pairs()
            along = np.sqrt(np.maximum(values, 0))[:, None] * coordinates
            weights = backend.host(vectors) @ along
            change = weights.copy()
            change[: len(previous)] -= previous
            # Judged against what deflation will leave, since that is what the probes estimate.
            converged = np.linalg.norm(change) <= ROOT_TOLERANCE * np.linalg.norm(along[:-DEFLATED])
            if converged or not krylov.block_size:
                break
            if krylov.dimension + krylov.block_size > max_dimension:
                warn(
                    AccuracyWarning,
                    "The initial outputs did not converge in the memory allowed. Raise "
                    "config(memory=...).",
                )
                break
            previous = weights
    return krylov.combine(backend.asarray(weights))


def draw_initial_outputs(
    source: KernelSource, rng: np.random.Generator, effort: int = 1
) -> InitialOutputs:
    backend = source.backend
    rows, probes = source.n + source.m, PROBES * effort
    shares = share_memory(source, "ck", probes)
    with source.operator("ck", shares.operator_bytes) as apply:
        draws = source.draw(rng, probes)
        if draws is None:
            noise = backend.asarray(rng.standard_normal((rows, probes)))
            draws = _square_root_times(apply, noise, source, shares.max_dimension)
        image = apply(backend.asarray(rng.standard_normal((rows, min(DEFLATED * effort, rows)))))
        directions = backend.xp.linalg.qr(image)[0]
        image = backend.host(apply(directions))
    # Conditioning on the outputs along any fixed directions splits the Gaussian exactly.
    directions = backend.host(directions)
    values, vectors = np.linalg.eigh(directions.T @ image)
    kept = values > 100 * source.entry_error * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    exact, draws = image @ whitening, backend.host(draws)
    remainder = draws - exact @ (whitening.T @ (directions.T @ draws))
    return InitialOutputs(np.hstack([exact, remainder]), int(kept.sum()))


def controlled_mean(values: Array, controls: Array, expected: float) -> tuple[Array, Array]:
    """The mean of each row of per-probe `values`, and its standard error.

    `controls` are the values before training, whose expectation the kernel's diagonal gives.
    Regressing on them removes the noise early in training, where it is largest.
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
    # The jackknife: squares are skewed, which biases the regression and its textbook error.
    shifts = (
        residuals
        * (offset * centred / spread - 1 / count)
        / (1 - 1 / count - np.square(centred) / spread)
    )
    estimate = values.mean(axis=1) - slopes * offset - unit * (count - 1) * shifts.mean(axis=1)
    return np.maximum(estimate, 0), unit * np.sqrt((count - 1) * shifts.var(axis=1))
