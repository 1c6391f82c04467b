"""Deterministic curves on a mixture, for one network or a grid. The compiled core integrates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit import _core
from widelimit._descriptions.descent import CONVERGED, Clock, DescentOptions, check_stability
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture, has_spike
from widelimit._descriptions.network import Network, lower
from widelimit._errors import report_inaccuracy
from widelimit._results.curve import Curve, CurveGrid
from widelimit._runtime.config import thread_count
from widelimit._runtime.jit import compiled
from widelimit._runtime.memory import ledger
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import map_in_threads
from widelimit._theory import recursion
from widelimit._theory.coefficients import final_states, layer_states
from widelimit._theory.long_rows import with_longest_row
from widelimit._theory.validity import all_suit_closed_form, has_closed_form
from widelimit._types import Array

DEFAULT_RTOL = 1e-10
# The core is asked for rtol over this factor, since its mesh is fitted to only a few of the steps,
# and error rates magnify its error.
SAFETY = 100
# The best relative accuracy. A loss of 1e-300 is exp(−700), which magnifies rounding 700 times.
BEST_RTOL = 1e-12
VALUES_PER_CALL = 250_000  # so that a batch stays in cache, and Ctrl-C is heard between batches
# Where eigenvalues reach down to zero, the default steps end as if the smallest were the mean
# eigenvalue divided by this.
WIDEST_SPAN = 1e8


class Outputs(NamedTuple):
    """The core's curves, in the order of `Output` in cpp/curves/asymptotic.hpp."""

    train_loss: Array
    test_loss: Array
    test_error: Array
    ensemble_error: Array
    labels: Array
    init: Array
    spike: Array
    spread: Array

    def terms(self, spike: bool) -> dict[str, Array]:
        return {"labels": self.labels, "init": self.init} | ({"spike": self.spike} if spike else {})


def integrate(problems: Array, steps: Array, discrete: bool, rtol: float) -> Array:
    """The `Outputs` of each problem, as an array of shape (8, problems, steps).

    The columns of `problems` are those of `Parameter` in cpp/curves/asymptotic.hpp.
    """
    wanted = max(rtol / SAFETY, 1e-14)
    if len(problems) == 1:
        values, error = _core.asymptotic(problems, steps, discrete, wanted, 1)
    else:
        shape = len(Outputs._fields), len(problems), len(steps)
        ledger().hold(
            8 * (math.prod(shape) + problems.size), "This grid of curves", "Use fewer steps"
        )
        values, error = np.empty(shape), 0.0
        starts = range(0, len(problems), max(1, VALUES_PER_CALL // (8 * len(steps) + 100)))

        def batch(start: int) -> float:
            part = slice(start, start + starts.step)
            values[:, part], worst = _core.asymptotic(
                problems[part], steps, discrete, wanted, thread_count()
            )
            return worst

        with progress("Curves", len(starts), "batches") as advance:
            for worst in map_in_threads(batch, starts, thread_count()):
                error = max(error, worst)
                advance()
    if not max(error, BEST_RTOL) <= rtol:
        report_inaccuracy(
            error,
            f"The curves are good to about {max(error, BEST_RTOL):.0e}, not rtol={rtol:g}. Raise "
            "rtol.",
            "rtol",
        )
    return values


def _horizon(beta0: Any, beta1: Any, ratio: Any, penalty: Any) -> Any:
    """The flow time that the slowest mode takes to converge; for numbers or arrays."""
    edge = beta1 * np.square(1 - np.sqrt(ratio))
    slowest = np.where((ratio > 1) & (beta0 > 0), 0, edge) + beta0 + penalty
    return -math.log(CONVERGED) / 2 / np.maximum(slowest, (beta0 + beta1) / WIDEST_SPAN + 1e-300)


def mixture_clock(layers: Layers, mixture: GaussianMixture, descent: DescentOptions) -> Clock:
    """The clock of descent on a mixture, with its defaults from the NTK's limiting spectrum."""
    state = layer_states(layers)[-1]
    beta0, beta1, ratio = state[recursion.BETA0], state[recursion.BETA1], mixture.n / mixture.p
    top = recursion.top_eigenvalue(state, mixture.n, mixture.p, mixture.snr)
    if recursion.is_steep(state, mixture.p):
        top = with_longest_row(layers, mixture, top)
    return descent.clock(
        mixture.n, top, lambda penalty: float(_horizon(beta0, beta1, ratio, penalty))
    )


def _parameters(
    state: Any, n: Any, p: Any, snr: Any, rate: Any, penalty: Any, subtract_init: bool
) -> tuple[Any, ...]:
    """One problem for `integrate`, from a state of the recursion, a mixture and the descent."""
    k, theta, alpha0, alpha1, beta0, beta1 = state[:6]
    initial = (0.0, 0.0, 0.0) if subtract_init else (alpha0, alpha1, k)
    return *initial, beta0, beta1, n * theta + beta0 + beta1, n / p, snr, rate, penalty


def problem_rows(*arguments: Any) -> Array:
    """`_parameters` of arrays, with a row for each element of their broadcast shape."""
    columns = np.broadcast_arrays(*_parameters(*arguments))
    return np.stack(columns, axis=-1).reshape(-1, len(columns))


def asymptotic_curve(
    layers: Layers, mixture: GaussianMixture, descent: DescentOptions, rtol: float
) -> Curve:
    steps, lr, max_lr, discrete, rate, penalty = mixture_clock(layers, mixture, descent)
    check_stability(lr, max_lr, discrete)
    state = layer_states(layers)[-1]
    problem = _parameters(
        state, mixture.n, mixture.p, mixture.snr, rate, penalty, descent.subtract_init
    )
    values = integrate(np.array([problem]), steps, discrete, rtol)[:, 0]
    found = Outputs(*map(values.__getitem__, range(len(values))))  # quicker than NumPy's iterator
    terms = found.terms(state[recursion.BETA1] > 0 and has_spike(mixture))
    return Curve(steps, lr, max_lr, "asymptotic", *found[:4], {}, terms)


def asymptotic_grid(
    nets: Sequence[Network],
    mixtures: Sequence[GaussianMixture],
    descent: DescentOptions,
    rtol: float,
) -> CurveGrid | None:
    """Return None if the closed form does not hold for some pair."""
    if not all(map(has_closed_form, mixtures)):
        return None
    shape = len(nets), len(mixtures)
    ledger().hold(200 * math.prod(shape), "This grid of curves", "Sweep fewer networks")
    lowered = [lower(net) for net in nets]
    states = final_states(lowered)
    if not all_suit_closed_form(lowered, states, mixtures):
        return None
    sizes = np.array([(mixture.n, mixture.p, mixture.snr) for mixture in mixtures], float)
    top = np.empty(shape)
    compiled(recursion.top_eigenvalues)(states, sizes, top)
    n, p, snr = sizes.T
    state = states.T[:, :, None]
    lr, max_lr, rate, penalty = descent.rates(n, top)
    lr = np.broadcast_to(lr, shape)
    steps = descent.steps
    if steps is None:
        horizon = _horizon(state[recursion.BETA0], state[recursion.BETA1], n / p, penalty)
        steps = descent.default_steps(float(np.min(max_lr / lr)), float(np.max(horizon / rate)))
    least_stable = np.argmax(lr / max_lr)
    check_stability(lr.flat[least_stable], max_lr.flat[least_stable], descent.discrete)
    problems = problem_rows(state, n, p, snr, rate, penalty, descent.subtract_init)
    found = Outputs(
        *integrate(problems, steps, descent.discrete, rtol).reshape(-1, *shape, len(steps))
    )
    blind = states[:, recursion.BETA1] == 0  # with no linear term, the signal makes no spike
    found.spike[blind] = 0
    terms = found.terms(not blind.all() and any(has_spike(mixture) for mixture in mixtures))
    return CurveGrid(
        steps, lr, max_lr, "asymptotic", *found[:4], {}, terms, nets, mixtures, _blind=blind
    )
