"""Choosing between the dense and the Lanczos solver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from widelimit._descriptions.curve import Curve
from widelimit._errors import BackendError, MemoryBudgetError
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.config import settings
from widelimit._solvers import dense, lanczos
from widelimit._solvers.convergence import SlowConvergence
from widelimit._solvers.initial import DEFLATED, PROBES
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._wording import named

ALWAYS_DENSE = 1000  # rows, up to which the exact answer takes well under a second
USUAL_BLOCKS = 25

Result = TypeVar("Result")


def either(
    kernel: Kernel,
    solver: str,
    dense_bytes: float,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[], Result],
) -> Result:
    """The solver that is named, or for "auto" the dense one wherever it can run."""
    memory = kernel.backend.memory()
    if solver == "lanczos" or (solver == "auto" and dense_bytes > memory.free):
        return by_lanczos()
    work = f"The dense solver on {len(kernel)} rows"
    memory.require(dense_bytes, work, "Use " + named("solver", "lanczos"))
    try:
        return by_dense()
    except (BackendError, MemoryBudgetError) as error:
        if solver == "dense":
            error.args = (error.args[0] + " Or try " + named("solver", "lanczos") + ".",)
        if solver == "dense" or kernel.backend.name == "cpu":
            raise
    return by_lanczos()  # the device's eigensolver has limits on size that Lanczos avoids


def _run(
    problem: Problem,
    solver: str,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[bool], Result],
) -> Result:
    needed = dense.dense_bytes(problem.n, problem.m, problem.outputs)
    if solver == "auto" and settings().client is not None:
        solver = "lanczos"
    block = problem.outputs + (1 if problem.schedule.subtract_init else PROBES + DEFLATED)
    large = problem.n > max(ALWAYS_DENSE, 2 * USUAL_BLOCKS * block)
    if solver == "auto" and large and needed <= problem.backend.memory().free:
        with suppress(SlowConvergence):
            return by_lanczos(True)
    return either(problem.ntk, solver, needed, by_dense, lambda: by_lanczos(False))


def kernel_curve(problem: Problem, method: str, solver: str) -> Curve:
    return _run(
        problem,
        solver,
        lambda: dense.dense_curve(problem, method),
        lambda impatient: lanczos.lanczos_curve(problem, method, impatient),
    )


def kernel_modes(problem: Problem, solver: str) -> Modes:
    """The spectral measure that the labels see."""
    return _run(
        problem,
        solver,
        lambda: dense.dense_modes(problem),
        lambda impatient: lanczos.lanczos_modes(problem, impatient),
    )
