"""The exact infinite-width curves, from the kernels on samples.

The kernels and solvers are imported late, which keeps `import widelimit` quick.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._backends import Backend, choose_backend
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import Dataset, altered, held_out_rows
from widelimit._descriptions.described import Described, draw_samples, held_out_count
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.recipe import optimiser_of
from widelimit._methods.method import Data, KernelMaker, Method, Request
from widelimit._results.curve import Curve
from widelimit._runtime.memory import accounting
from widelimit._theory.validity import counted_width
from widelimit._training.task import Task
from widelimit._types import Array

if TYPE_CHECKING:
    from widelimit._kernels.kernel import KernelPair
    from widelimit._solvers.problem import Problem


def samples_of(data: Data, request: Request, n_test: int | None = None) -> Dataset:
    if isinstance(data, Dataset):
        return data
    return data.sample(held_out_count(data) if n_test is None else n_test, request.seed)


def backend_for(data: Data, request: Request) -> Backend:
    return choose_backend(request.backend, data.n**2 * (data.p + data.n))


def kernel_problem(
    kernels: KernelMaker, layers: Layers, data: Dataset, request: Request, backend: Backend
) -> Problem:
    from widelimit._solvers.problem import Problem

    return Problem(
        *kernels(layers, data.X, request.dtype, backend),
        data.y.reshape(data.n, -1),
        data.X_test,
        None if data.y_test is None else data.y_test.reshape(len(data.y_test), -1),
        data.classes is not None,
        request.descent,
        request.rtol,
        request.seed,
        None if data.y_test is None else held_out_rows(data).halves(),
    )


def curve_from_kernels(
    name: str, kernels: KernelMaker, layers: Layers, data: Dataset, request: Request
) -> Curve:
    from widelimit._solvers.choice import kernel_curve

    backend = backend_for(data, request)
    with accounting(), backend.running():
        rows = altered(data, X_test=None) if data.y_test is None else data
        problem = kernel_problem(kernels, layers, rows, request, backend)
        return kernel_curve(problem, name, request.solver)


def exact_kernels(layers: Layers, X: Array, dtype: np.dtype[Any], backend: Backend) -> KernelPair:
    from widelimit._kernels import exact

    return exact.exact_kernels(layers, X, dtype, backend)


def sample_curve(
    layers: Layers, rows: Dataset, request: Request, rng: np.random.Generator
) -> Curve:
    """The curve on a sample of described data. If a readout's width counts, its units are drawn."""
    from widelimit._solvers.sizes.units import with_real_units

    with accounting():
        if counted_width(layers) < math.inf:
            with (backend := backend_for(rows, request)).running():
                layers, rows = with_real_units(layers, rows, rng, backend)
        return curve_from_kernels("kernel", exact_kernels, layers, rows, request)


def _curve(layers: Layers, data: Data, request: Request) -> Curve:
    if isinstance(data, Dataset):
        return curve_from_kernels("kernel", exact_kernels, layers, data, request)
    with accounting():
        rng = np.random.default_rng(request.seed)
        return sample_curve(layers, draw_samples(data, held_out_count(data), rng), request, rng)


def _recipe_limit(task: Task) -> str | None:
    if optimiser_of(task.recipe).adaptive:
        return task.recipe.optimizer
    return "weight decay" if task.recipe.weight_decay > 0 else task.layers.beyond_kernels


def _under_recipe(task: Task, request: Request) -> Curve:
    from widelimit._copies.kernel_forecast import kernel_recipe_curve

    samples, backend = samples_of(task.data, request), backend_for(task.data, request)
    with backend.running():
        pair = exact_kernels(task.layers, samples.X, request.dtype, backend)
        return kernel_recipe_curve(
            task, samples, pair, request.rtol, request.entropy(), request.timer or Timer()
        )


METHOD = Method(
    "kernel",
    _curve,
    data=(Dataset, Described),
    infinite_width=True,
    kernels=exact_kernels,
    counts_readout=True,
    under_recipe=_under_recipe,
    recipe_limit=_recipe_limit,
)
