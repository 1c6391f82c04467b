"""Choosing between the dense and the Lanczos solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from widelimit._errors import BackendError, MemoryBudgetError
from widelimit._kernels.kernel import Kernel
from widelimit._results.curve import Curve
from widelimit._runtime import log
from widelimit._runtime.config import settings
from widelimit._runtime.memory import describe_bytes
from widelimit._solvers import dense, lanczos
from widelimit._solvers.convergence import SlowConvergence
from widelimit._solvers.initial import DEFLATED, PROBES
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._wording import named

ALWAYS_DENSE = 1000  # training rows, up to which the dense solver takes well under a second
USUAL_BLOCKS = 25  # Lanczos is tried first only if this many blocks hold under n/2 vectors

Result = TypeVar("Result")


def dense_or_lanczos(
    kernel: Kernel,
    solver: str,
    dense_bytes: float,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[], Result],
) -> Result:
    """Run the solver that is named, or for "auto" the dense one wherever it can run."""
    memory, place = kernel.backend.memory(), f"{len(kernel)} rows, on the {kernel.backend.name}"
    if solver == "lanczos":
        log.info("Lanczos solver on %s, as was asked", place)
        return by_lanczos()
    if solver == "auto" and dense_bytes > memory.free:
        needed = describe_bytes(dense_bytes)
        log.info("Lanczos solver on %s, since the dense one would need %s", place, needed)
        return by_lanczos()
    log.info("Dense solver on %s", place)
    work = f"The dense solver on {len(kernel)} rows"
    memory.require(dense_bytes, work, "Use " + named("solver", "lanczos"))
    try:
        return by_dense()
    except (BackendError, MemoryBudgetError) as error:
        if solver == "dense":
            error.args = (error.args[0] + " Or try " + named("solver", "lanczos") + ".",)
        if solver == "dense" or kernel.backend.name == "cpu":
            raise
        # The device's eigensolver has limits on size that Lanczos avoids.
        log.info("Lanczos solver, since the dense one failed: %s", error)
    return by_lanczos()


def _solve(
    problem: Problem,
    solver: str,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[bool], Result],
) -> Result:
    """Like `dense_or_lanczos`, except that "auto" tries Lanczos first on large problems.

    The argument of `by_lanczos` says whether it may give up by raising `SlowConvergence`.
    """
    needed = dense.dense_bytes(problem.n, problem.m, problem.outputs)
    if solver == "auto" and settings().client is not None:
        log.info("Lanczos solver on %d rows, since only it can use the Dask cluster", problem.n)
        return by_lanczos(False)
    block = problem.outputs + (1 if problem.descent.subtract_init else PROBES + DEFLATED)
    large = problem.n > max(ALWAYS_DENSE, 2 * USUAL_BLOCKS * block)
    if solver == "auto" and large and needed <= problem.backend.memory().free:
        log.info("Lanczos solver on %d rows, since it is usually quicker at this size", problem.n)
        try:
            return by_lanczos(True)
        except SlowConvergence:
            log.info("Lanczos converges slowly here, so the dense solver takes over")
    return dense_or_lanczos(problem.ntk, solver, needed, by_dense, lambda: by_lanczos(False))


def kernel_curve(problem: Problem, method: str, solver: str) -> Curve:
    return _solve(
        problem,
        solver,
        lambda: dense.dense_curve(problem, method),
        lambda may_give_up: lanczos.lanczos_curve(problem, method, may_give_up),
    )


def kernel_modes(problem: Problem, solver: str) -> Modes:
    """The modes of the training kernel, with the labels for their start vectors."""
    return _solve(
        problem,
        solver,
        lambda: dense.dense_modes(problem),
        lambda may_give_up: lanczos.lanczos_modes(problem, may_give_up),
    )
