"""The rows on which learning curves are forecast, by name."""

import functools

import numpy as np
from harness import fashion_mnist, images, mnist_5k
from recipe_data import load

import widelimit as wl

# The rows of a subset, of which there are 16 times as many. The extrapolation was chosen on the
# first three data sets.
DEVELOPMENT = {"mnist": 500, "shirts": 500, "diamonds": 500}
HELD_OUT = {"fashion": 500, "wine": 80, "digits": 84}


@functools.lru_cache(1)
def pool(name):
    """All the rows that subsets are drawn from, with up to 2,000 test rows."""
    if name == "mnist":
        (X, y), (more, labels) = mnist_5k(), images("MNIST", ".", "t10k")
        X, y, Z, t = np.r_[X, more[:8000]], np.r_[y, labels[:8000]], more[8000:], labels[8000:]
    elif name == "fashion":
        X, y, Z, t = fashion_mnist(20_000, 2000)
    elif name == "shirts":
        X, y, Z, t = fashion_mnist(60_000, 10_000)
        own, other = np.isin(y, (0, 6)), np.isin(t, (0, 6))
        X, y, Z, t = X[own], y[own], Z[other], t[other]
    else:
        X, y, Z, t = load({"data": name})
        return wl.Dataset(X, y, Z[:: len(Z) // 2000 or 1], t[:: len(Z) // 2000 or 1])
    return wl.Dataset(X, y.astype(int), Z, t.astype(int)).standardized(common=True)


def nested(name, rows, seed):
    """A random subset, and one 16 times as large that starts with it."""
    whole = pool(name)
    order = np.random.default_rng(seed).permutation(whole.n)
    y, t = whole.decode(whole.y), whole.decode(whole.y_test)
    return [
        wl.Dataset(whole.X[order[:n]], y[order[:n]], whole.X_test, t, task=whole.task)
        for n in (rows, 16 * rows)
    ]
