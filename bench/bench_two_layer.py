"""Two-layer risk: the formulas on a grid, and the simulator."""

import math

import numpy as np
from harness import check, race, ratio, sized, timed
from scipy.optimize import brentq

from widelimit import Activation, two_layer

RELU = Activation("relu").moments()


def by_brentq(gamma1, gamma2, ridge):
    c2, rest, mu, g = RELU.linear_variance, RELU.nonlinear_variance, min(1, gamma2), abs(1 - gamma2)

    def parts(log_u):
        u = math.exp(log_u)
        p = gamma1 / (gamma1 + c2 * u)
        return u, p, u * (rest + c2 * p), 2 * ridge * u / (g + math.sqrt(g * g + 4 * ridge * u))

    def excess(log_u):
        _, _, q, delta = parts(log_u)
        return q + delta - mu

    bounds = (
        math.log(gamma2 / (2 * ridge + 2 * (1 + gamma2) * RELU.variance)),
        math.log(2 * gamma2 / ridge),
    )
    u, p, q, delta = parts(brentq(excess, *bounds))
    a, c, e = delta + 1 - mu, delta + gamma2 - mu, u * (rest + c2 * p * p)
    return (p * (e + c * p) + q * e + c * (c2 * u * p) ** 2 / gamma1) / (e * (a + c) + a * c)


def risk_grid():
    gammas = np.linspace(0.1, 3, 1000)
    some = gammas[::10].tolist()

    def loop():
        return [[by_brentq(a, b, 0.01) for b in some] for a in some]

    def ours():
        return two_layer.risk("second_layer", "relu", gammas[:, None], gammas, ridge=0.01).total

    check(ours()[::10, ::10] / loop(), 1, 1e-10)
    slow, fast = race(loop, ours)
    yield ratio(
        "Random-features risk, a million points: brentq loop / ours", 100 * slow, fast, ">= 50"
    )


def by_pinv(n, d, widths, repeats, m=1000):
    risks = np.empty((repeats, len(widths)))
    for row, seed in zip(risks, np.random.SeedSequence(0).spawn(repeats), strict=True):
        rng = np.random.default_rng(seed)  # in the simulator's order, so the draws are the same
        X, _, W = (
            rng.standard_normal((n + m, d)),
            rng.standard_normal(n),
            rng.standard_normal((widths[-1], d)) / d**0.5,
        )
        y = -X.sum(axis=1) / d**0.5
        for i, h in enumerate(widths):
            features = np.maximum(X @ W[:h].T, 0)
            learner = features[n:] @ np.linalg.pinv(features[:n])
            row[i] = np.square(learner @ y[:n] - y[n:]).mean() + np.square(learner).sum() / m
    return risks.mean(axis=0)


def second_layer_simulation():
    n, d, widths, repeats = 1000, 500, np.arange(100, 3001, sized(100, 1000)), 2
    slow, expected = timed(by_pinv, n, d, widths, repeats)
    fast, found = timed(
        lambda: two_layer.simulate("second_layer", "relu", n, d, widths, repeats=repeats)
    )
    check((found.total / expected)[widths != n], 1, 1e-8)
    yield ratio(
        f"Second-layer simulation, {len(widths)} widths: pinv loop / ours", slow, fast, ">= 3"
    )


def many_times():
    """All the times come from one run, which is scored at each of them."""
    times, answers = np.geomspace(0.1, 50, 30), {}

    def work(name, time):
        def run():
            answers[name] = two_layer.simulate(
                "vanishing", "tanh", 200, 50, 400, repeats=2, time=time
            ).total

        return run

    many, last = race(work("many", times), work("last", times[-1]), rounds=3)
    check(answers["many"][-1], answers["last"], 1e-12)
    yield ratio("`simulate` at 30 times / at the last alone", many, last, "<= 3.5")


BENCHMARKS = [risk_grid, second_layer_simulation, many_times]
