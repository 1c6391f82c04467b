"""A `Curve` on described data, from the contour's ridge fits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from widelimit._descriptions.descent import CONVERGED, Clock, DescentOptions, check_stability
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.sphere import Sphere
from widelimit._results.curve import Curve
from widelimit._runtime.blas import blas_threads_for
from widelimit._runtime.memory import ledger
from widelimit._solvers.limit.contour import Contour
from widelimit._solvers.limit.cost import formula_cost
from widelimit._solvers.limit.expansion import gaussian_features
from widelimit._solvers.limit.features import Features
from widelimit._solvers.limit.harmonics import sphere_features
from widelimit._solvers.limit.pairs import DIAGONAL, Moments, Pairs
from widelimit._solvers.limit.resolvent import LARGE_BLOCK, Resolvent
from widelimit._solvers.limit.scores import error_rate, mean_test_loss
from widelimit._solvers.modes import slices
from widelimit._theory.validity import counted_width
from widelimit._types import Array

DEFAULT_RTOL, BEST_RTOL = 1e-6, 1e-12  # of the initial loss
BEYOND_ALL = 1e12  # times `Resolvent.far`: a ridge at which nothing is learnt
RIDGE_TIMES = 40  # over the ridge: the time by which training has ended
NEGLIGIBLE = 1e-6  # of the initial loss

Scorer = Callable[[Moments], dict[str, Array]]


def features_of(layers: Layers, data: Described, n: float) -> Features:
    with blas_threads_for(data.p > LARGE_BLOCK):
        if isinstance(data, Sphere):
            return sphere_features(layers, data, n)
        ledger().require(formula_cost(layers, data).bytes, "The formula", DIAGONAL)
        return gaussian_features(layers, data, n)


def resolvent_of(layers: Layers, data: Described) -> Resolvent:
    return Resolvent(features_of(layers, data, data.n), data.n, counted_width(layers))


def ridge_fit(resolvent: Resolvent, ridge: float) -> Moments:
    """The outputs at the end of training, as for a single time."""
    points = resolvent.at(np.array([max(ridge, resolvent.least_ridge)], complex))
    return Pairs(resolvent, points).summed(np.array([[0.5]]))


def end_of_training(resolvent: Resolvent, ridge: float, scores: Scorer) -> dict[str, Array]:
    """The `scores` of the ridge fit. Without a ridge, some are infinite at double descent's peak.

    There they go on growing as the ridge's inverse root, where all others have long settled.
    """
    if ridge:
        return scores(ridge_fit(resolvent, ridge))
    path = resolvent.least_ridge * np.array([100, 1], complex)
    found = scores(Pairs(resolvent, resolvent.at(path)).summed(np.eye(2) / 2))
    floor = NEGLIGIBLE * (resolvent.features.power + resolvent.features.diagonal)
    return {k: np.where(v[1] > 3 * v[0] + floor, math.inf, v[1:]) for k, v in found.items()}


def limit_clock(resolvent: Resolvent, descent: DescentOptions) -> Clock:
    def horizon(penalty: float) -> float:
        return min(resolvent.horizon, RIDGE_TIMES / (penalty or 1e-300))

    return descent.clock(round(resolvent.n), resolvent.top, horizon)


def _in_parts(
    resolvent: Resolvent, clock: Clock, rtol: float, scores: Scorer
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Yield the scores at all the steps, in parts, each with the places of its steps."""
    steps, ridge = clock.steps.astype(float), max(clock.penalty, resolvent.least_ridge)
    at_start = steps * clock.rate * resolvent.far * BEYOND_ALL < 1
    slowest = clock.rate * ridge  # the decay in a step, unless the top mode's overshoot is slower
    if clock.discrete:
        slowest = min(slowest, 2 - 2 * clock.lr / clock.max_lr)
    at_end = steps * slowest > RIDGE_TIMES
    if at_start.any():
        first = ridge_fit(resolvent, BEYOND_ALL * resolvent.far)
        yield np.flatnonzero(at_start), scores(first._replace(means=0 * first.means))
    if at_end.any():
        last = end_of_training(resolvent, clock.penalty, scores)
        if np.isinf(last["test_loss"]).any():
            at_end = steps == math.inf
        yield np.flatnonzero(at_end), last
    if len(between := np.flatnonzero(~(at_start | at_end))):
        contour = Contour(clock, steps[between].min(), steps[between].max(), rtol)
        pairs = Pairs(resolvent, resolvent.at(contour.z + clock.penalty))
        size = 4 * len(contour.z) * resolvent.features.targets.size**2
        for part in slices(len(between), min(size, 2**14)):
            yield between[part], scores(pairs.summed(contour.weights(steps[between[part]])))


def _scores(features: Features, with_initial: bool, found: Moments) -> dict[str, Array]:
    mean_loss, k = mean_test_loss(features, found), features.targets.shape[1]
    scores = {
        "labels": found.train_labels,
        "init": with_initial * found.train_initial,
        "ensemble_loss": mean_loss,
        "test_loss": mean_loss + with_initial * k / 2 * (found.initial @ features.priors),
    }
    if features.has_classes:
        scores["ensemble_error"] = error_rate(features, found, False)
        scores["test_error"] = (
            error_rate(features, found, True) if with_initial else scores["ensemble_error"]
        )
    return scores


def limit_curve(
    layers: Layers, data: Described, descent: DescentOptions, rtol: float | None
) -> Curve:
    resolvent, scores = resolvent_of(layers, data), dict[str, Array]()
    scorer = functools.partial(_scores, resolvent.features, not descent.subtract_init)
    with resolvent.threads():
        clock = limit_clock(resolvent, descent)
        check_stability(clock.lr, clock.max_lr, clock.discrete)
        rtol = max(rtol or DEFAULT_RTOL, BEST_RTOL)
        for places, found in _in_parts(resolvent, clock, rtol, scorer):
            for name, values in found.items():
                scores.setdefault(name, np.empty(len(clock.steps)))[places] = values
    train_loss, kept = scores["labels"] + scores["init"], slice(None)
    if descent.steps is None:  # the horizon is generous, so stop where neither loss moves
        losses = np.array([train_loss, scores["test_loss"]])
        moving = (np.abs(losses - losses[:, -1:]) > CONVERGED * losses[:, :1]).any(axis=0)
        kept = slice(int(np.flatnonzero(moving).max(initial=10)) + 2)
    scores = {name: values[kept] for name, values in scores.items()}
    terms = {name: scores.pop(name) for name in ("labels", "init")}
    rates = clock.lr, clock.max_lr
    return Curve(clock.steps[kept], *rates, "asymptotic", train_loss[kept], terms=terms, **scores)  # type: ignore[arg-type]
