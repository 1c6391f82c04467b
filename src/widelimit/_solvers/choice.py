"""The one choice of solver, by cost: Lanczos, a Cholesky factor or an eigendecomposition."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from widelimit._errors import BackendError, MemoryBudgetError
from widelimit._kernels.kernel import Kernel
from widelimit._results.curve import Curve
from widelimit._runtime import log
from widelimit._runtime.config import settings
from widelimit._runtime.memory import accounting, describe_bytes
from widelimit._solvers import dense, lanczos
from widelimit._solvers.cholesky import factor_bytes
from widelimit._solvers.initial import DEFLATED, PROBES
from widelimit._solvers.krylov import lanczos_flops
from widelimit._solvers.modes import Modes, SlowConvergence
from widelimit._solvers.problem import Problem
from widelimit._wording import named

ALWAYS_DENSE = 1000  # training rows, up to which any dense solver takes well under a second
PATIENCE = 0.6  # the share of a dense solver's time after which Lanczos hands over to it
EIGH_FLOPS = 10  # times n³, with allowance for the part that is bound by memory
WITH_INITIAL_OUTPUT = 2  # times the dense solver's work without it
CURVE_BLOCKS, PROBE_BLOCKS = 25, 20  # that Lanczos usually needs, for the labels and the probes

Result = TypeVar("Result")


class Dense(NamedTuple, Generic[Result]):
    """One exact way to an answer. `run` returns None if the kernel is too nearly singular."""

    name: str
    bytes: float
    flops: float
    run: Callable[[], Result | None]


def by_eigenvectors(n: int, run: Callable[[], Result], m: int = 0, k: int = 1) -> Dense[Result]:
    """For n training rows, and m test rows with k outputs."""
    return Dense("an eigendecomposition", dense.dense_bytes(n, m, k), EIGH_FLOPS * n**3, run)


def by_factors(
    kernel: Kernel, run: Callable[[], Result | None], count: float = 1, m: int = 0
) -> Dense[Result]:
    """For this `count` of Cholesky factors, each of which solves for m columns."""
    n = len(kernel)
    return Dense("a Cholesky factor", factor_bytes(kernel), count * n * n * (n / 3 + m), run)


def cheapest(
    kernel: Kernel,
    solver: str,
    ways: Sequence[Dense[Result]],
    by_lanczos: Callable[[float], Result],
    usual_flops: float = math.inf,
) -> Result:
    """Run the solver that is named, or for "auto" the quickest that fits and gives an answer.

    Args:
        ways: The dense ones, in the order in which to try them. One must give an answer.
        by_lanczos: Gets the flops after which it should raise `SlowConvergence`, or infinity.
        usual_flops: Those that Lanczos usually takes. It is tried first if they are few enough.
    """
    memory, place = kernel.backend.memory(), f"{len(kernel)} rows, on the {kernel.backend.name}"
    if solver == "lanczos":
        log.info("Lanczos solver on %s, as was asked", place)
        return by_lanczos(math.inf)
    reason = f"the dense one would need {describe_bytes(ways[-1].bytes)}"
    if solver == "auto":
        ways = [way for way in ways if way.bytes <= memory.free]
        if ways and len(kernel) > ALWAYS_DENSE and usual_flops < PATIENCE * ways[0].flops:
            log.info("Lanczos solver on %s, since it is usually quicker at this size", place)
            try:
                with accounting():
                    return by_lanczos(PATIENCE * ways[0].flops)
            except SlowConvergence:
                log.info("Lanczos converges slowly here, so the dense solver takes over")
    for way in ways:
        log.info("Dense solver on %s, by %s", place, way.name)
        work = f"The dense solver on {len(kernel)} rows"
        memory.require(way.bytes, work, "Use " + named("solver", "lanczos"))
        try:
            with accounting():
                if (found := way.run()) is not None:
                    return found
        except (BackendError, MemoryBudgetError) as error:
            if solver == "dense":
                error.args = (error.args[0] + " Or try " + named("solver", "lanczos") + ".",)
            if solver == "dense" or kernel.backend.name == "cpu":
                raise
            # The device's solvers have limits on size that Lanczos avoids.
            reason = f"the dense one failed: {error}"
    log.info("Lanczos solver on %s, since %s", place, reason)
    return by_lanczos(math.inf)


def _solve(
    problem: Problem,
    solver: str,
    by_dense: Callable[[], Result],
    by_lanczos: Callable[[bool], Result],
) -> Result:
    """The argument of `by_lanczos` says whether it may give up by raising `SlowConvergence`."""
    if solver == "auto" and settings().client is not None:
        log.info("Lanczos solver on %d rows, since only it can use the Dask cluster", problem.n)
        return by_lanczos(False)
    way = by_eigenvectors(problem.n, by_dense, problem.m, problem.outputs)
    usual = lanczos_flops(problem.n, problem.outputs + 1, CURVE_BLOCKS)
    if not problem.descent.subtract_init:
        way = way._replace(flops=WITH_INITIAL_OUTPUT * way.flops)
        usual += lanczos_flops(problem.n, PROBES + DEFLATED, PROBE_BLOCKS, itemsize=4)
    return cheapest(
        problem.ntk, solver, [way], lambda patience: by_lanczos(patience < math.inf), usual
    )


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
