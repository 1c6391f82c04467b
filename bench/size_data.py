"""The rows on which learning curves are forecast, by name."""

import functools
from typing import NamedTuple

import numpy as np
from harness import data_file, fashion_mnist, images, mnist_5k
from recipe_data import load

import widelimit as wl


class Case(NamedTuple):
    """A subset has `rows` rows, of which there are 16 times as many. Each seed draws another."""

    name: str
    rows: int
    test_rows: int
    seeds: range


# The forecast was chosen on the first cases. No seed of a sphere or a plane is in both halves.
DEVELOPMENT = [
    Case("mnist", 500, 2000, range(2)),
    Case("shirts", 500, 2000, range(2)),
    Case("diamonds", 500, 2000, range(2)),
    *(
        Case(name, rows, test_rows, seeds)
        for name in ("mnist", "shirts", "diamonds", "fours", "friedman", "rings")
        for rows, test_rows, seeds in [(80, 1000, range(10, 16)), (200, 100, range(20, 25))]
    ),
    Case("rare-class", 100, 500, range(6)),
    Case("log-normal", 100, 500, range(6)),
    Case("sphere", 200, 1000, range(20)),
    Case("sphere", 200, 100, range(20, 30)),
    Case("sphere-signs", 200, 500, range(30, 40)),
    Case("sphere-blurred", 200, 500, range(40, 50)),
    Case("plane", 100, 300, range(18)),
]
HELD_OUT = [
    Case("fashion", 500, 2000, range(5)),
    Case("wine", 80, 2000, range(10)),
    Case("digits", 84, 2000, range(10)),
    Case("noisy-digits", 84, 2000, range(10)),
    Case("many-outputs", 120, 500, range(5)),
    *(
        Case(name, rows, test_rows, seeds)
        for name in ("fashion", "shoes", "odd", "cut", "carat")
        for rows, test_rows, seeds in [(100, 1000, range(10, 16)), (240, 80, range(20, 25))]
    ),
    Case("sphere", 250, 1000, range(100, 115)),
    Case("sphere", 250, 100, range(115, 125)),
    Case("sphere-signs", 250, 500, range(125, 133)),
    Case("sphere-blurred", 250, 500, range(133, 141)),
    Case("plane", 120, 300, range(100, 118)),
]
REAL = [
    "mnist",
    "fours",
    "odd",
    "fashion",
    "shirts",
    "shoes",
    "diamonds",
    "cut",
    "carat",
    "wine",
    "digits",
    "noisy-digits",
]


def sphere(rng, rows, p, powers, noise):
    """Rows of length √p, and a target with these mean squares in degrees 1 and 2, and in noise."""
    X = rng.standard_normal((rows, p))
    X *= p**0.5 / np.linalg.norm(X, axis=1, keepdims=True)
    zonal = X[:, 0], (X[:, 0] ** 2 - 1) / (2 * (p - 1) / (p + 2)) ** 0.5
    return X, np.sqrt(powers) @ zonal + noise**0.5 * rng.standard_normal(rows)


def _some_sphere(name, seed):
    """A quarter of these have no second degree, and more noise, which looks much the same.

    The classes of "sphere-signs" are the target's signs. "sphere-blurred" has Gaussian rows.
    """
    rng = np.random.default_rng(seed)
    p, share, noise = rng.integers(20, 51), rng.uniform(0.2, 0.7), 10 ** rng.uniform(-2.5, -0.7)
    powers, noise = ([1 - share, share], noise) if seed % 4 else ([1 - share, 0], share)
    X, y = sphere(rng, 6000, p, powers, noise)
    if name == "sphere-blurred":
        X *= np.sqrt(rng.chisquare(p, (len(X), 1)) / p)
    return wl.Dataset(X, (y > 0).astype(int) if name == "sphere-signs" else y).split(1 / 6)


def _some_plane(seed):
    """A linear target with noise, whose loss falls steeply and then stops."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2400, rng.integers(10, 41)))
    y = X[:, 0] + rng.uniform(0.3, 0.7) * rng.standard_normal(len(X))
    return wl.Dataset(X, y).split(1 / 8)


def _made_up(name):
    """Few features: Friedman's first function, or three rings that overlap a little."""
    rng = np.random.default_rng(0)
    if name == "friedman":
        X = rng.random((12_000, 10))
        y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
        y = (y + X[:, 3:5] @ [10, 5] + rng.standard_normal(len(X)) - 14) / 5
    else:
        X = rng.standard_normal((12_000, 4))
        radius = np.linalg.norm(X[:, :3], axis=1) + 0.05 * rng.standard_normal(len(X))
        y = np.digitize(radius, [1.2, 1.8])
    return wl.Dataset(X, y).split(1 / 6).standardized()


def _of_diamonds(target):
    """A diamond's cut, or the logarithm of its weight, from the table's other numbers."""
    import pandas as pd

    frame = pd.read_csv(data_file("TABLES", ".", "diamonds.csv.gz"))
    X = frame.drop(columns=target).select_dtypes("number")
    X = ((X - X.mean()) / X.std()).clip(-6, 6).to_numpy()
    y = pd.factorize(frame.cut)[0] if target == "cut" else np.log(frame.carat.to_numpy())
    return wl.Dataset(X, y).split(2000 / len(X))


def _images(name):
    if name in ("mnist", "fours", "odd"):
        (X, y), (more, labels) = mnist_5k(), images("MNIST", ".", "t10k")
        X, y, Z, t = np.r_[X, more[:8000]], np.r_[y, labels[:8000]], more[8000:], labels[8000:]
    else:
        X, y, Z, t = fashion_mnist(*((20_000, 2000) if name == "fashion" else (60_000, 10_000)))
    if kept := {"shirts": (0, 6), "shoes": (5, 7, 9), "fours": (1, 4, 7)}.get(name):
        own, other = np.isin(y, kept), np.isin(t, kept)
        X, y, Z, t = X[own], y[own], Z[other], t[other]
    if name == "odd":
        y, t = y % 2, t % 2
    return wl.Dataset(X, y.astype(int), Z, t.astype(int)).standardized(common=True)


@functools.lru_cache(1)
def pool(name):
    """All the rows that subsets are drawn from, with about 2,000 test rows if there are so many."""
    if name in ("mnist", "fours", "odd", "fashion", "shirts", "shoes"):
        return _images(name)
    if name in ("friedman", "rings"):
        return _made_up(name)
    if name in ("cut", "carat"):
        return _of_diamonds(name)
    X, y, Z, t = load({"data": name})
    return wl.Dataset(X, y, Z[:: len(Z) // 2000 or 1], t[:: len(Z) // 2000 or 1])


def nested(name, rows, seed, test_rows=2000):
    """A random subset, and one 16 times as large that starts with it."""
    if name.startswith("sphere"):
        whole = _some_sphere(name, seed)
    else:
        whole = _some_plane(seed) if name == "plane" else pool(name)
    rng = np.random.default_rng(seed)
    order, test = rng.permutation(whole.n), rng.permutation(len(whole.X_test))[:test_rows]
    y, t = whole.decode(whole.y), whole.decode(whole.y_test)[test]
    return [
        wl.Dataset(whole.X[order[:n]], y[order[:n]], whole.X_test[test], t, task=whole.task)
        for n in (rows, 16 * rows)
    ]


def network(name, seed):
    if name == "plane":
        return wl.Network(["erf", "relu", "gelu"][seed % 3], 2, weight_std=1.2, bias_std=0.5)
    if name.startswith("sphere"):
        return wl.Network("relu", 1 + seed % 3, weight_std=1.4, bias_std=0.5)
    return wl.Network("relu", 2, weight_std=2**0.5, bias_std=0.3)
