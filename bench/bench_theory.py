"""The methods that need no data."""

import math
import subprocess
import sys

import numpy as np
from harness import check, race, ratio, sized
from scipy.integrate import quad

import widelimit as wl

SINE = wl.Network("sin", 3, centered=True)


def quad_loop(mixture, times):
    """Theorem 4's training loss, with one adaptive integral for each time."""
    found, c, s = wl.coefficients(SINE), mixture.n / mixture.p, mixture.snr
    alpha0, alpha1, beta0, beta1 = found.alpha0, found.alpha1, found.beta0, found.beta1
    low, high, spike = (1 - c**0.5) ** 2, (1 + c**0.5) ** 2, 1 + c + c * s + 1 / s

    def integrand(x, t):
        arch = math.sqrt((x - low) * (high - x)) / (2 * math.pi * c)
        weight = (1 / (1 + s) + alpha0 + alpha1 * x) / x + 1 / (1 + s) / (spike - x)
        return arch * weight * math.exp(-2 * t * (beta0 + beta1 * x))

    bulk = np.array(
        [
            quad(integrand, low, high, (t,), epsabs=0, epsrel=1e-10, limit=200)[0]
            for t in times.tolist()
        ]
    )
    null = (1 - 1 / c) * (1 / (1 + s) + alpha0) * np.exp(-2 * times * beta0)
    signal = (1 - 1 / (c * s * s)) * s / (1 + s) * np.exp(-2 * times * (beta0 + beta1 * spike))
    return (bulk + null + signal) / 2


def asymptotic():
    mixture, times = wl.GaussianMixture(5200, 5000, 32), 0.01 * np.arange(501)
    check(wl.forecast(SINE, mixture, 500, lr=0.01).train_loss / quad_loop(mixture, times), 1, 1e-9)
    snrs = iter(np.linspace(32, 32.1, 10**5).tolist())

    def forecasts(network):
        for _ in range(200):
            wl.forecast(network(), wl.GaussianMixture(5200, 5000, next(snrs)), 500, lr=0.01)

    slow, known, new = race(
        lambda: quad_loop(mixture, times),
        lambda: forecasts(lambda: SINE),
        lambda: forecasts(lambda: wl.Network("sin", 3, centered=True)),
        rounds=9,
    )
    yield ratio("Asymptotic curves, new mixture: quad loop / ours", slow, known / 200, ">= 2000")
    yield ratio("The same with a new network too", slow, new / 200, ">= 2000")


def sweep():
    def networks():
        names = ("relu", "erf", "sin", "abs", "leaky_relu")
        return [
            wl.Network(a, depth, weight_std=w, centered=True)
            for a in names
            for depth in range(1, 11)
            for w in np.linspace(0.8, 1.6, sized(20, 4))
        ]

    mixtures = [
        wl.GaussianMixture(n, 1000, snr)
        for n in range(250, 2750, 250)
        for snr in np.geomspace(0.1, 30, 10)
    ]
    # Each turn has new networks, since a network keeps what has been computed for it.
    rounds = 3
    fresh = [networks() for _ in range(2 * (rounds + 1))]  # for both sides, and for the check

    def loop():
        return [[wl.forecast(net, m, 20).test_loss for m in mixtures] for net in fresh.pop()]

    def grid():
        return wl.sweep(fresh.pop(), mixtures, 20).test_loss

    check(grid() / loop(), 1, 1e-10)  # which also compiles the recursion
    times = race(loop, grid, rounds=rounds)
    yield ratio("Sweep of 1,000 × 100 × 20 steps: our loop / sweep", *times, ">= 5")


def startup():
    ours = (
        "import sys, widelimit as wl; "
        "wl.forecast(wl.Network('sin', 3, centered=True), wl.GaussianMixture(5200, 5000, 32), "
        "500, lr=0.01); assert 'numba' not in sys.modules"
    )

    def inside(code):
        timer = (
            f"import time; start = time.perf_counter(); {code}; print(time.perf_counter() - start)"
        )
        return float(
            subprocess.run([sys.executable, "-c", timer], check=True, stdout=subprocess.PIPE).stdout
        )

    times = np.transpose([[inside(ours), inside("import numpy")] for _ in range(9)])
    yield ratio("Import and one forecast / import numpy", *times, "<= 2")


BENCHMARKS = [asymptotic, sweep, startup]
