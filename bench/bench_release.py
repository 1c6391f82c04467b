"""This version beside a release, whose interpreter RELEASE_PYTHON names."""

import json
import os
import subprocess
import sys

import numpy as np
from harness import HERE, Skipped, check, fashion_mnist, mnist_5k, race, ratio, sized, timed

ROUNDS = 3
NOISE = "<= 1.05"  # two runs of one version differ by about this much
OPTIONS = {
    "MNIST, no options": {},
    "MNIST, `subtract_init`": {"subtract_init": True},
    "all of Fashion-MNIST, float32, `subtract_init`": {"subtract_init": True, "dtype": "float32"},
}


def _work(name):
    """The work, and how often a process repeats it."""
    import widelimit as wl

    if name == "asymptotic curves":
        net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(5200, 5000, 32)
        return lambda: wl.forecast(net, mixture, 500, lr=0.01).test_loss, 2000
    if name == "a descent step":
        net, mixture = wl.Network("sin", 3, width=1000), wl.GaussianMixture(520, 500, 2)
        return lambda: wl.train(net, mixture, [20], lr=0.001).train_loss, 2
    if name == "Lanczos, n = 8,000":
        data = wl.Dataset(*fashion_mnist(8000, 2000)).standardized()
        net = wl.Network("relu", 3)
        return lambda: wl.forecast(net, data, subtract_init=True).test_loss, 1
    if name.startswith("MNIST"):
        data, options = wl.Dataset(*mnist_5k()).split(0.2, seed=0).standardized(), OPTIONS[name]
        return lambda: wl.forecast(wl.Network("relu", 3), data, **options).terms["labels"][:40], 2
    if name.startswith("all of"):
        data = wl.Dataset(*fashion_mnist(*sized((60000, 10000), (6000, 1000)))).standardized()
        net = wl.Network("relu", 3, weight_std=2**0.5)
        return lambda: wl.forecast(net, data, **OPTIONS[name]).test_loss[:40], 1
    activation, rows = ("relu", 4000) if "ReLU" in name else ("tanh", 500)
    X = np.random.default_rng(0).standard_normal((rows, 784))
    return lambda: wl.kernels(wl.Network(activation, 3), X).ntk[0], 4 if rows > 500 else 20


def measure(name):
    work, repeats = _work(name)
    runs = [timed(work) for _ in range(repeats)]
    print(json.dumps([min(run[0] for run in runs), runs[0][1].tolist()]))


def _run(python, code):
    return subprocess.run([python, "-c", code], cwd=HERE, check=True, stdout=subprocess.PIPE).stdout


def _row(name, ours, theirs):
    return ratio(f"{name[0].upper()}{name[1:]}: this version / the release", ours, theirs, NOISE)


def against_release():
    if "RELEASE_PYTHON" not in os.environ:
        raise Skipped("set RELEASE_PYTHON to a Python that has a release installed")
    pythons = sys.executable, os.environ["RELEASE_PYTHON"]
    start = (
        "import widelimit as wl; wl.forecast(wl.Network('sin', 3), wl.GaussianMixture(200, 200, 1))"
    )
    yield _row("start-up", *race(*(lambda p=p: _run(p, start) for p in pythons), rounds=15))
    for name in (
        "asymptotic curves",
        "kernels, ReLU",
        "kernels, tanh",
        "Lanczos, n = 8,000",
        "a descent step",
        *OPTIONS,
    ):
        code = f"from bench_release import measure; measure({name!r})"
        rounds = 1 if name.startswith("all of") else ROUNDS
        runs = [[json.loads(_run(python, code)) for python in pythons] for _ in range(rounds)]
        check(runs[0][0][1], np.array(runs[0][1][1]), 1e-4 if "float32" in name else 1e-5)
        yield _row(name, *np.transpose([[run[0] for run in pair] for pair in runs]))


BENCHMARKS = [against_release]
