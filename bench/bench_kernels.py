"""Kernel matrices."""

import numpy as np
from harness import Row, check, in_fresh_process, mnist_5k, peak_bytes, race, ratio, sized
from peer import neural_tangents

import widelimit as wl

TARGETS = {("relu", 3): ">= 8", ("relu", 10): ">= 16", ("erf", 3): ">= 7", ("erf", 10): ">= 14"}


def network(name, depth):
    return wl.Network(name, depth, weight_std=1.5, bias_std=0.1)


def rows():
    return np.random.default_rng(0).standard_normal((sized(4000, 1000), 784))


def closed_forms():
    X = rows()
    for (name, depth), target in TARGETS.items():
        net = network(name, depth)
        with neural_tangents(net, X=X) as peer:
            found, expected = wl.kernels(net, X), peer.answers()
            check(found.ck, expected["ck"], 1e-12)
            check(found.ntk, expected["ntk"], 1e-6)  # its compiled ReLU diagonal is good to 1e-7
            del found, expected
            times = race(peer.work, lambda net=net: wl.kernels(net, X), pause=0.2)
        yield ratio(f"{name} kernels, depth {depth}: neural-tangents / ours", *times, target)


def memory_over_arrays(name, depth):
    net = network(name, depth)
    wl.kernels(net, np.eye(3))
    before = peak_bytes()
    X = rows()
    found = wl.kernels(net, X)
    return (peak_bytes() - before) / (X.nbytes + found.ck.nbytes + found.ntk.nbytes)


def kernel_memory():
    for name, depth in ("relu", 3), ("relu", 10), ("erf", 100), ("relu", sized(1000, 200)):
        growth = in_fresh_process(memory_over_arrays, name, depth)
        yield Row(f"{name} kernels, depth {depth}: memory / inputs and outputs", growth, "<= 1.2")


def tanh_kernels():
    data = wl.Dataset(*mnist_5k())
    small, large = (data.subset(n).standardized().X for n in (sized(500, 100), sized(4000, 1000)))
    net = network("tanh", 3)
    with neural_tangents(net, X=small) as peer:
        found, coarse = wl.kernels(net, small), peer.answers()
        times = race(peer.work, lambda: wl.kernels(network("tanh", 3), small), rounds=3, pause=0.2)
    # The peer's default rule is coarse, so the answers are compared where a fine one converges.
    mild = np.argsort(np.square(small).sum(axis=1))[:20]
    with neural_tangents(net, points=200, X=small[mild]) as peer:
        fine = peer.answers()
    check(found.ck[np.ix_(mild, mild)], fine["ck"], 1e-6)
    check(found.ntk[np.ix_(mild, mild)], fine["ntk"], 1e-6)
    error = np.abs(coarse["ntk"] - found.ntk).max() / found.ntk.max()
    yield ratio("tanh kernels, n = 500: neural-tangents / ours", *times, ">= 200")
    yield Row("tanh kernels, n = 500: the error of neural-tangents' NTK", error)
    times = race(lambda: wl.kernels(net, large), lambda: wl.kernels(network("relu", 3), large))
    yield ratio("tanh kernels, n = 4,000: tanh / our ReLU", *times, "<= 5")


BENCHMARKS = [closed_forms, kernel_memory, tanh_kernels]
