"""Curves on real data, and at full size."""

import numpy as np
from harness import (
    Row,
    check,
    fashion_mnist,
    images,
    in_fresh_process,
    mnist_5k,
    peak_bytes,
    race,
    ratio,
    seconds,
    sized,
    timed,
)
from peer import neural_tangents

import widelimit as wl

RELU = wl.Network("relu", 3, weight_std=2**0.5)


def fashion(n, m):
    return wl.Dataset(*fashion_mnist(n, m)).standardized()


def fashion_curves():
    sizes = sized((8000, 2000), (1200, 300))
    pixels = fashion_mnist(*sizes)
    steps = np.geomspace(0.1, 1e6, 500)

    def ours():
        return wl.forecast(RELU, wl.Dataset(*pixels).standardized(), steps, subtract_init=True)

    curve, data = ours(), fashion(*sizes)
    arrays = {"X": data.X, "y": data.y, "X_test": data.X_test, "times": curve.time * data.y.size}
    with neural_tangents(RELU, **arrays) as peer:
        times = race(peer.work, ours, rounds=1, pause=0.2)
        expected = peer.answers()
    for loss, outputs, targets in (
        (curve.train_loss, expected["train"], data.y),
        (curve.test_loss, expected["test"], data.y_test),
    ):
        check(loss, np.square(outputs - targets).sum(axis=2).mean(axis=1) / 2, 1e-5)
    yield ratio(
        f"Fashion-MNIST curves, n = {data.n:,}, `subtract_init`: neural-tangents / ours",
        *times,
        ">= 15",
    )


def theorem_3():
    net = wl.Network("sin", 3, centered=True)
    data, found = (
        wl.GaussianMixture(*sized((5200, 5000), (2600, 2500)), 32).sample(seed=0),
        wl.coefficients(net),
    )

    def by_eigh():
        x, vectors = np.linalg.eigh(data.X @ data.X.T / data.p)
        weights = np.square(vectors.T @ data.y) + found.alpha0 + found.alpha1 * x
        return (
            np.exp(-0.02 * np.arange(501)[:, None] * (found.beta0 + found.beta1 * x))
            @ weights
            / (2 * data.n)
        )

    def ours():
        return wl.forecast(net, data, 500, lr=0.01, method="equivalent")

    expected, curve = by_eigh(), ours()
    assert np.all(np.abs(curve.train_loss - expected) <= 4 * curve.stderr["train_loss"])
    yield ratio(
        f"Theorem 3, n = {data.n:,}: Gram and eigh / ours", *race(by_eigh, ours, rounds=3), ">= 15"
    )


def forecast_fashion(n, m, dtype, memory):
    data = fashion(n, m)
    before = peak_bytes()
    with wl.config(memory=memory):
        took, curve = timed(lambda: wl.forecast(RELU, data, subtract_init=True, dtype=dtype))
    assert curve.train_loss[-1] < 1e-5 * curve.train_loss[0]
    return {
        "seconds": took,
        "peak": peak_bytes(),
        "growth": peak_bytes() - before,
        "accuracy": 1 - curve.test_error[-1],
    }


def growth():
    n, scale = sized((20000, 1), (6000, 0.1))
    small, large, tight = (
        in_fresh_process(forecast_fashion, rows, rows // 10, "float64", scale * budget)
        for rows, budget in ((n // 10, 4e9), (n, 4e9), (n, 2e9))
    )
    check(tight["accuracy"], large["accuracy"], 1e-9)
    yield Row(
        f"From n = {n // 10:,} to {n:,}: exponent of the time",
        np.log10(large["seconds"] / small["seconds"]),
        "<= 2.3",
        f"{seconds(small['seconds'])} to {seconds(large['seconds'])}",
    )
    for run, budget in (large, 4 * scale), (tight, 2 * scale):
        what = f"n = {n:,}: memory / a budget of {budget:g} GB"
        yield Row(what, run["growth"] / (1e9 * budget), "<= 1", seconds(run["seconds"]))
    what = f"n = {n:,}: the time with {2 * scale:g} GB / with {4 * scale:g} GB"
    yield ratio(what, tight["seconds"], large["seconds"], "<= 4")


def published_mnist():
    """Lee et al. (2018), Table 1: 92.79% from 1,000 images, with the CK of a depth-20 network."""
    from widelimit.estimators import NTKClassifier

    def each_standardised(X):
        return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)

    (X, y), (X_test, y_test) = mnist_5k(), images("MNIST", ".", "t10k")
    data = wl.Dataset(each_standardised(X), y)
    model = NTKClassifier(depth=20, weight_std=1.45**0.5, bias_std=0.28**0.5, kernel="ck", ridge=0)
    model.set_params(standardize=False)
    subsets = [data.subset(1000, seed) for seed in range(sized(5, 1))]
    scores = [
        100 * model.fit(s.X, s.y.argmax(axis=1)).score(each_standardised(X_test), y_test)
        for s in subsets
    ]
    detail = f"mean {np.mean(scores):.2f}%, subsets from {min(scores):.2f}% to {max(scores):.2f}%"
    yield Row(
        "MNIST, 1,000 images: points from the published 92.79%",
        abs(np.mean(scores) - 92.79),
        "<= 1",
        detail,
    )


BENCHMARKS = [fashion_curves, theorem_3, growth, published_mnist]
