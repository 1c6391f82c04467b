"""The rows that the benchmarks of recipes train on, by name."""

import functools
import math

import numpy as np
from harness import data_file, fashion_mnist, images


def _every(k, X, y):
    """Hold out every k-th row."""
    test = np.arange(len(X)) % k == k - 1
    return X[~test], y[~test], X[test], y[test]


def _scaled(train, test, axis=0):
    mean, deviation = train.mean(axis), train.std(axis)
    return (train - mean) / deviation, (test - mean) / deviation


def _diamonds(raw):
    """The raw table keeps its outliers, and predicts the price itself and not its logarithm."""
    import pandas as pd

    frame = pd.read_csv(data_file("TABLES", ".", "diamonds.csv.gz"))
    X = pd.get_dummies(frame.drop(columns="price")).to_numpy(float)
    price = frame[["price"]].to_numpy(float)
    X, y, Z, t = _every(5, X, price if raw else np.log(price))
    (X, Z), (y, t) = _scaled(X, Z), _scaled(y, t)
    return (X, y, Z, t) if raw else tuple(each.clip(-6, 6) for each in (X, y, Z, t))


def _synthetic(name):
    """Awkward kinds of data: heavy tails, many outputs, a rare class, many features."""
    rng = np.random.RandomState(0)
    if name == "mixture":
        y = np.arange(1040) % 2
        X = rng.standard_normal((1040, 500)) + (2 * y[:, None] - 1) * math.sqrt(2 / 500)
        return X[:520], y[:520], X[520:], y[520:]
    X = rng.standard_normal((25_000 if name == "log-normal" else 2500, 30))
    hidden = np.tanh(X @ rng.standard_normal((30, 24)) / math.sqrt(30))
    if name == "many-outputs":
        y = hidden @ rng.standard_normal((24, 40)) + rng.standard_normal((len(X), 40))
    else:
        y = hidden @ rng.standard_normal((24, 1)) / 3 + rng.standard_normal((len(X), 1))
    if name == "rare-class":
        return _every(5, X, (y[:, 0] > np.quantile(y, 0.93)).astype(int))
    X, y, Z, t = _every(5, X, np.exp(y) if name == "log-normal" else y)
    y, t = _scaled(y, t)
    return X, y, Z, t


@functools.lru_cache(2)
def _whole(name):
    from sklearn import datasets

    if name in ("digits", "noisy-digits"):
        X, y = datasets.load_digits(return_X_y=True)
        if name == "noisy-digits":  # a fifth of the labels are drawn at random
            rng = np.random.RandomState(0)
            y = np.where(rng.random_sample(len(y)) < 0.2, rng.randint(10, size=len(y)), y)
        return _every(4, X / 8 - 0.6, y)
    if name in ("mixture", "log-normal", "many-outputs", "rare-class"):
        return _synthetic(name)
    if name.startswith("diamonds"):
        return _diamonds(raw=name == "diamonds-raw")
    if name == "fashion-unit":
        X, y, Z, t = fashion_mnist(60000, 10000)
        return X / 255, y.astype(int), Z / 255, t.astype(int)
    if name == "wine":
        path = data_file("TABLES", ".", "winequality-red.csv")
        table = np.loadtxt(path, delimiter=";", skiprows=1)
        X, y, Z, t = _every(5, table[:, :-1], table[:, -1:])
    elif name == "diabetes":
        X, y = datasets.load_diabetes(return_X_y=True)
        X, y, Z, t = _every(4, X, y[:, None])
    elif name == "cancer":
        X, y, Z, t = _every(3, *datasets.load_breast_cancer(return_X_y=True))
    elif name == "mnist":
        X, y = images("MNIST", ".", "t10k")
        X, y, Z, t = X[:2000], y[:2000], X[-1000:], y[-1000:]
    else:
        sizes = {"fashion": (3072, 1000), "shirts": (8000, 4000), "fashion-all": (60000, 10000)}
        X, y, Z, t = fashion_mnist(*sizes[name])
        if name == "shirts":
            own, other = np.isin(y, (0, 6)), np.isin(t, (0, 6))
            X, y, Z, t = X[own], y[own] // 6, Z[other], t[other] // 6
    X, Z = _scaled(X, Z, None if X.shape[1] == 784 else 0)
    y, t = _scaled(y, t) if y.ndim == 2 else (y.astype(int), t.astype(int))
    return X, y, Z, t


def first_images(name, n):
    """The first n of "fashion" or of MNIST's test file, with 1,000 others to test on."""
    if name == "fashion":
        X, y, Z, t = fashion_mnist(n, 1000)
    else:
        X, y = images("MNIST", ".", "t10k")
        X, y, Z, t = X[:n], y[:n], X[-1000:], y[-1000:]
    X, Z = _scaled(X, Z, None)
    return X, y.astype(int), Z, t.astype(int)


def load(case):
    """X, y, X_test and y_test. Classes are integers, and amounts have a column for each output.

    A case may ask for a random subset, as "rows": (to train, to test).
    """
    X, y, Z, t = _whole(case["data"])
    if case.get("rows"):
        rng, (n, m) = np.random.RandomState(1), case["rows"]
        train, test = rng.permutation(len(X))[:n], rng.permutation(len(Z))[:m]
        X, y, Z, t = X[train], y[train], Z[test], t[test]
    return X, y, Z, t
