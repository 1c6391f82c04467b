"""What a user gets without options, and ordinary inputs that must not be slower than their like."""

import itertools
import warnings

import numpy as np
from harness import Row, check, race, ratio, seconds, sized
from sklearn.datasets import load_iris

import widelimit as wl

RELU = wl.Network("relu", 3)
KINKED = {
    "ReLU6": lambda x: np.clip(x, 0, 6),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "SELU": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "ELU": "elu",
}


def table(n, m, p, classes=0, seed=0):
    """Standard normal rows, and noisy targets from a small network."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + m, p))
    scores = np.tanh(X @ rng.standard_normal((p, 8)) / p**0.5) @ rng.standard_normal(
        (8, classes or 1)
    )
    scores += 0.2 * rng.standard_normal(scores.shape)
    y = scores.argmax(axis=1) if classes else scores[:, 0]
    y[:classes] = range(classes)  # so that the training rows have them all
    return wl.Dataset(
        X[:n], y[:n], X[n:], y[n:], task="classification" if classes else "regression"
    )


def agree(curve, exact):
    """Within the solver's tolerance, and four of any standard errors."""
    for name in "train_loss", "test_loss", "test_error":
        if (expected := getattr(exact, name)) is not None:
            noise = np.hypot(curve.stderr.get(name, 0), exact.stderr.get(name, 0))
            slack = 2e-3 if name == "test_error" else 2e-5 * expected.max()
            assert np.all(np.abs(getattr(curve, name) - expected) <= 4 * noise + slack), name


def kinks():
    iris = wl.Dataset(*load_iris(return_X_y=True)).standardized().X
    for rows, X in ("iris", iris), ("1,000 rows of 2 features", table(1000, 1, 2).X):
        works = [
            lambda each=each, X=X: wl.kernels(wl.Network(each, 3), X)
            for each in ("tanh", *KINKED.values())
        ]
        for each, work in zip(KINKED.values(), works[1:], strict=True):
            # A pair alone is too few for the longer series, and a wiggle hides the closed form.
            plain = wl.Activation(each)
            wiggled = wl.Activation(lambda x, f=plain: f(x) + 1e-11 * np.sin(x), kinks=plain.kinks)
            check(work().ntk[:6, :6], wl.ntk(wl.Network(wiggled, 3), X[:6]), 1e-8)
        smooth, *times = race(*works, rounds=sized(3, 1))
        place = np.median(times, axis=1).argmax()
        slowest = list(KINKED)[place]
        what = f"Kernels on {rows}: the slowest of four with kinks ({slowest}) / tanh"
        yield ratio(what, times[place], smooth, "<= 10")


def few_features():
    warnings.filterwarnings("ignore", "The network has no biases|From about step")
    for options, p in itertools.product([{"subtract_init": True}, {}], (2, 3)):
        net, data = RELU, table(sized(2000, 1200), 500, p)
        works = [
            lambda solver=solver, net=net, data=data, options=options: wl.forecast(
                net, data, solver=solver, **options
            )
            for solver in ("auto", "dense", "lanczos")
        ]
        exact = works[1]()
        agree(works[0](), exact)
        auto, *others = race(*works, rounds=sized(2, 1), pause=0.1)
        what = f"{data.n:,} rows of {p} features{', `subtract_init`' if options else ''}"
        yield ratio(
            f'{what}: `"auto"` / the better solver', auto, min(others, key=np.median), "<= 1.3"
        )


def classification():
    for classes in 2, 10:
        data = table(300, 12000, 64, classes)
        scores = wl.Dataset(data.X, data.y, data.X_test, data.y_test, task="regression")
        curve = wl.forecast(RELU, data)
        parts = [  # small enough to be exact
            wl.forecast(RELU, wl.Dataset(data.X, labels(data.y), X, labels(y)), curve.steps[::8])
            for X, y in zip(np.split(data.X_test, 30), np.split(data.y_test, 30), strict=True)
        ]
        gaps = np.abs(curve.test_error[::8] - np.mean([p.test_error for p in parts], axis=0))
        assert np.all(gaps <= 4 * curve.stderr["test_error"][::8] + 1e-5)
        times = race(
            *(lambda each=each: wl.forecast(RELU, each) for each in (data, scores)), rounds=3
        )
        yield ratio(
            f"300 + 12,000 rows, {classes} classes: classification / regression", *times, "<= 3"
        )
    data = table(400, 200, 20, 3)
    works = [lambda steps=steps: wl.forecast(RELU, data, steps) for steps in (1999, 2000)]
    check(works[0]().test_error, works[1]().test_error[:-1], 1e-6)
    yield ratio("400 + 200 rows, 3 classes: 1,999 steps / 2,000", *race(*works, rounds=3), "<= 1.3")


def labels(y):
    return y.argmax(axis=1) if y.ndim == 2 else (y > 0).astype(int)


def training_with_a_rate():
    net, data = wl.Network("relu", 3, width=32), table(sized(8000, 3000), 1, 20)
    chosen = wl.train(net, data, 20)
    check(wl.train(net, data, 20, lr=chosen.lr).train_loss, chosen.train_loss, 1e-6)
    times = race(
        *(lambda lr=lr: wl.train(net, data, 20, lr=lr) for lr in (chosen.lr, None)), rounds=3
    )
    yield ratio(f"`train`, {data.n:,} rows at width 32: with `lr` / without", *times, "<= 0.5")


# For each size: its values over two decades, and the power of it that the work may grow by.
SWEEPS = {
    "n": (np.geomspace(80, 8000, 13), 3),
    "p": (np.geomspace(2, 2000, 13), 1),
    "m": (np.geomspace(100, 30000, 11), 1),
    "classes": (np.geomspace(2, 200, 9), 1),
    "steps": (np.geomspace(100, 10000, 9), 1),
    "depth": (np.geomspace(1, 100, 9), 1),
}


def cliffs():
    """A jump is a rise between neighbours beyond what the power allows, or any fall."""
    for name, (grid, power) in SWEEPS.items():
        values, times = np.unique(grid.round().astype(int))[: sized(None, 5)], []
        for value in values:
            at = {"n": 1500, "p": 50, "m": 500, "classes": 3, "steps": None, "depth": 3}
            at[name] = int(value)
            net = wl.Network("relu", at["depth"], weight_std=2**0.5, bias_std=0.1)
            data = table(at["n"], at["m"], at["p"], at["classes"])
            with warnings.catch_warnings(action="ignore"):
                turns = race(lambda a=(net, data, at["steps"]): wl.forecast(*a), rounds=3)
            times.append(np.median(turns))
        rises = np.diff(np.log(times))
        jumps = np.maximum(rises - power * np.diff(np.log(values)), -rises)
        at = jumps.argmax()
        detail = ", ".join(f"{seconds(times[i])} at {values[i]:,}" for i in (at, at + 1))
        what = f"{name} from {values[0]:,} to {values[-1]:,}: the largest jump"
        yield Row(what, float(np.exp(jumps[at])), "<= 2", detail)


BENCHMARKS = [kinks, few_features, classification, training_with_a_rate, cliffs]
