"""Curves from the full eigendecomposition of the training kernel."""

from __future__ import annotations

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.schedule import Clock
from widelimit._kernels.source import TEST, TRAIN, KernelSource
from widelimit._solvers.curves import Problem, measure
from widelimit._solvers.initial import InitialOutputs, draw_initial_outputs, factor_whole_kernel
from widelimit._solvers.modes import CHUNK_ARRAYS, Modes, chunk_values
from widelimit._types import Array, DeviceArray

EXACT_ERROR_ROWS = 700  # up to here, one network's error rate needs no random probes
EXACT_ERROR_STEPS = 2000


def dense_bytes(source: KernelSource) -> int:
    """LAPACK's eigensolver takes five copies of the matrix; cuSOLVER has been seen to take six."""
    n, m = source.sizes
    return source.held_bytes() + 8 * (6 * n * n + 4 * n * m) + 8 * CHUNK_ARRAYS * chunk_values()


def matrix(source: KernelSource, row_part: int, which: str) -> DeviceArray:
    """A kernel against the training rows, in float64."""
    if not source.sizes[row_part]:
        return source.backend.xp.zeros((0, source.n), np.float64)
    return source.matrices(row_part, TRAIN, [which])[0].astype(np.float64, copy=False)


def decompose(source: KernelSource, start: Array, which: str = "ntk") -> tuple[Modes, DeviceArray]:
    """The modes, and the eigenvectors."""
    backend = source.backend
    values, vectors = backend.eigh(matrix(source, TRAIN, which))
    coordinates = backend.host(vectors.T @ backend.asarray(start))
    test_map = matrix(source, TEST, which) @ vectors
    return Modes(source, backend.host(values), coordinates, test_map, which=which), vectors


def initial_terms(
    problem: Problem, modes: Modes, vectors: DeviceArray, clock: Clock
) -> dict[str, Array]:
    """k·tr(r²K)/2n, and k·tr(K** − 2Θ*gK*ᵀ + Θ*gKgΘ*ᵀ)/2m, exactly."""
    source, backend = problem.source, problem.source.backend
    n, m = source.sizes
    # In units of the largest eigenvalue, products of three kernels stay in range.
    unit = modes.top or 1.0
    turned = vectors.T @ (matrix(source, TRAIN, "ck") @ vectors)
    diagonal = np.maximum(backend.host(turned.diagonal()), 0)
    test_map = modes.test_map / unit
    cross = backend.host((test_map * (matrix(source, TEST, "ck") @ vectors)).sum(axis=0))
    if m:
        turned *= test_map.T @ test_map
    train, test = np.empty((2, len(clock.steps)))
    for part, residuals, gains in modes.chunks(clock, clock.steps, 1):
        train[part] = diagonal @ np.square(residuals)
        if m:
            scaled = unit * gains
            test[part] = (scaled * backend.host(turned @ backend.asarray(scaled))).sum(
                axis=0
            ) - 2 * cross @ scaled
    terms = {"train_init": problem.outputs * train / (2 * n)}
    if m:
        terms["test_init"] = (
            problem.outputs * np.maximum(test + source.diagonal("ck")[n:].sum(), 0) / (2 * m)
        )
    return terms


def _outputs_for_error_rate(problem: Problem) -> InitialOutputs | None:
    source, steps = problem.source, problem.schedule.steps
    if problem.schedule.subtract_init or not (problem.classification and source.m):
        return None
    if source.n + source.m <= EXACT_ERROR_ROWS and (
        steps is None or len(steps) <= EXACT_ERROR_STEPS
    ):
        return factor_whole_kernel(source)
    return draw_initial_outputs(source, np.random.default_rng(problem.seed))


def dense_curve(problem: Problem, method: str) -> Curve:
    initial = _outputs_for_error_rate(problem)
    modes, vectors = decompose(problem.source, problem.start_vectors(initial))
    clock = modes.checked_clock(problem.schedule, problem.outputs)
    found = measure(problem, modes, clock, initial)
    if not problem.schedule.subtract_init:
        for name, exact in initial_terms(problem, modes, vectors, clock).items():
            found.values[name] = exact
            found.stderr.pop(name, None)
    return found.curve(clock, method)
