"""Kernel forecasts beside the least arithmetic that their method needs.

One Gram is X @ X.T on the n training rows. With m test rows of p features, the kernels take
1 + 2m/n Grams. Each vector that Lanczos multiplies takes 2(1 + m/n)/p, or half of that in float32
beside a float64 Gram. The floor is their sum, with the vectors counted in the run.
"""

from unittest import mock

import numpy as np
from bench_defaults import agree
from harness import (
    Row,
    check,
    fashion_mnist,
    in_fresh_process,
    mnist_5k,
    peak_bytes,
    race,
    ratio,
    sized,
    timed,
    touch_memory,
)

import widelimit as wl
from widelimit._solvers.krylov import Krylov


def floor_of(work, data, dtype):
    """Do the work once, and return its result, its floor in Grams and its number of vectors."""
    extend, sizes = Krylov.extend, []

    def counted(krylov):
        sizes.extend([krylov.kernel.dtype.itemsize] * krylov.block_size)
        extend(krylov)

    with mock.patch.object(Krylov, "extend", counted):
        result = work()
    tested, vectors = len(data.X_test) / data.n, sum(sizes) / np.dtype(dtype).itemsize
    return result, 1 + 2 * tested + vectors * 2 * (1 + tested) / data.p, len(sizes)


def against_floor(what, ours, gram, floor, vectors, target=""):
    row = ratio(f"{what}: ours / the floor", ours, floor * np.array(gram), target)
    grams = f"{row.value * floor:.3g} Grams for a floor of {floor:.3g}"
    return row._replace(
        detail=f"{row.detail}; {grams}" + (f", with {vectors:,} vectors" if vectors else "")
    )


def mnist_floor():
    data, net = wl.Dataset(*mnist_5k()).split(0.2, seed=0).standardized(), wl.Network("relu", 3)
    touch_memory(1e9)
    for name, options in ("`subtract_init`", {"subtract_init": True}), ("no options", {}):

        def ours(steps=None, options=options, **more):
            return wl.forecast(net, data, steps, **options, **more)

        curve, *floor = floor_of(ours, data, "float64")
        agree(curve, ours(curve.steps, solver="dense"))
        times = race(ours, lambda: data.X @ data.X.T, rounds=7, pause=0.2)
        yield against_floor(f"MNIST, 4,000 + 1,000 rows, {name}", *times, *floor)


def kernels_floor():
    X = np.random.default_rng(0).standard_normal((sized(4000, 1000), 784))
    touch_memory(1e9)
    for name, depth in ("relu", 3), ("erf", 3), ("relu", 10):
        net = wl.Network(name, depth, weight_std=1.5, bias_std=0.1)
        check(wl.kernels(net, X).ntk[-3:], wl.ntk(net, X[-3:], X), 1e-7)
        times = race(lambda net=net: wl.kernels(net, X), lambda: X @ X.T, rounds=9, pause=0.2)
        yield against_floor(f"`kernels`, {len(X):,} rows, {name} at depth {depth}", *times, 1, 0)


def forecast_all_of_fashion(n):
    """A Gram of all the rows would not fit, so its time is scaled from 8,000, before and after."""
    data = wl.Dataset(*fashion_mnist(n, n // 6)).standardized()
    net, some = wl.Network("relu", 3, weight_std=2**0.5), data.X[:8000].astype(np.float32)

    def grams():
        return (race(lambda: some @ some.T, rounds=3)[0] * (n / len(some)) ** 2).tolist()

    def ours():
        return timed(wl.forecast, net, data, subtract_init=True, dtype="float32")

    touch_memory(2.6 * n * n)
    before = grams()
    (took, curve), *floor = floor_of(ours, data, "float32")
    assert curve.train_loss[-1] < 1e-5 * curve.train_loss[0]
    return took, float(np.median(before + grams())), floor, peak_bytes(), 1 - curve.test_error[-1]


def fashion_floor():
    n = sized(60000, 12000)
    took, gram, floor, peak, accuracy = in_fresh_process(forecast_all_of_fashion, n)
    if n == 60000:
        check(accuracy, 0.9055, 1e-4)
    what = "All of Fashion-MNIST, float32, `subtract_init`"
    yield against_floor(what, took, gram, *floor, "<= 1.25")
    yield Row("All of Fashion-MNIST: peak memory in GiB", peak / 2**30, "<= 14")
    yield Row("All of Fashion-MNIST: test accuracy in %", 100 * accuracy)


BENCHMARKS = [mnist_floor, kernels_floor, fashion_floor]
