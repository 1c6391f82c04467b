"""Real training, and the forecasts at finite width."""

import warnings

import mixture_runs
import numpy as np
from bench_theory import SINE, quad_loop
from harness import Row, Skipped, check, race, ratio, seconds, sized, timed
from mixture_runs import LR, STEPS
from real_runs import import_torch

import widelimit as wl
from widelimit._backends import CPU, choose_backend
from widelimit._descriptions.descent import Clock
from widelimit._descriptions.network import lower
from widelimit._training.descent_runs import DescentTraining
from widelimit._training.loop import Loop
from widelimit._training.losses import SummedSquares
from widelimit._training.model import Perceptron
from widelimit._training.optimisers import GradientDescent

PAPER = wl.Network("sin", 3, width=10_000, centered=True), wl.GaussianMixture(5200, 5000, 32)


def first_draws(net, data, lr, dtype):
    """The samples and parameters that train(seed=0) starts from."""
    run = DescentTraining(
        lower(net),
        data,
        Clock(np.arange(2), lr, np.inf, True, lr, 0.0),
        False,
        np.dtype(dtype),
        "cpu",
    )
    return run.draw(np.random.SeedSequence(0).spawn(1)[0], CPU)


def our_step(data, layers, lr):
    """Calling the result takes a step, and gives the loss before it."""
    model = Perceptron(layers, data.X, CPU)
    squares = SummedSquares(data.y[:, None], layers[0].weights.values.dtype, CPU)
    loop = Loop(model, squares, GradientDescent(lr), CPU, 1.0, RuntimeError)

    def step():
        loss, errors = squares(model.forward(), None)
        loop.update(errors, 0)
        return loss[0]

    return step


def pytorch_step(net, data, layers, lr):
    """An ordinary MLP with the same initial values. Calling the result takes a step."""
    torch = import_torch()
    dtype = layers[0].weights.values.dtype
    linears, groups = [], []
    for layer, scales in zip(layers, net.standard_scales(data.p, lr), strict=True):
        linear = torch.nn.Linear(*layer.weights.values.shape[1:], bias=layer.bias is not None)
        for parameter, drawn, rate in zip(
            linear.parameters(), (layer.weights, layer.bias), scales[1::2], strict=False
        ):
            parameter.data = torch.tensor(drawn.values[0].T.copy()).reshape(parameter.shape)
            groups.append({"params": [parameter], "lr": rate})
        linears.append(linear)
    optimiser, activation = torch.optim.SGD(groups), getattr(torch, net.activation[0].name)
    X, y = (torch.tensor(array.astype(dtype)) for array in (data.X, data.y))

    def step():
        h = X
        for linear, layer in zip(linears[:-1], layers, strict=False):
            h = activation(linear(h)) - layer.centre if layer.centre else activation(linear(h))
        loss = (linears[-1](h)[:, 0] - y).square().sum() / 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item() / data.n

    return step


def pytorch_curve():
    net = wl.Network("tanh", width=[300, 200, 100], weight_std=1.5, bias_std=0.3, centered=True)
    mixture = wl.GaussianMixture(200, 150, 2)
    curve = wl.train(net, mixture, 300, dtype="float64")
    step = pytorch_step(net, *first_draws(net, mixture, curve.lr, "float64"), curve.lr)
    yield Row(
        "300 steps in float64: largest relative gap to PyTorch",
        np.abs(curve.train_loss / [step() for _ in range(301)] - 1).max(),
        "<= 1e-9",
    )


def _descent_step(name):
    net = wl.Network(name, 3, width=2000, centered=True)
    data, layers = first_draws(net, wl.GaussianMixture(1040, 1000, 2), 0.01, "float32")
    theirs, ours = pytorch_step(net, data, layers, 0.01), our_step(data, layers, 0.01)
    values = [np.ones((data.n, size), np.float32) for size in (1000, 2000, 2000, 2000, 1)]
    spare = [np.empty_like(array) for array in values]
    weights = [layer.weights.values[0].T.copy() for layer in layers]
    changes = [np.empty_like(matrix) for matrix in weights]

    def products():
        for i, matrix in enumerate(weights):
            np.matmul(values[i], matrix.T, out=spare[i + 1])
            np.matmul(values[i + 1].T, values[i], out=changes[i])
            if i:
                np.matmul(values[i + 1], matrix, out=spare[i])

    check([ours() for _ in range(3)], np.array([theirs() for _ in range(3)]), 1e-4)
    step, floor, peer = race(ours, products, theirs, rounds=9, pause=0.1)
    yield ratio(f"A descent step, {name}: ours / its matrix products", step, floor, "<= 1.15")
    yield ratio(f"A descent step, {name}: PyTorch / ours", peer, step, ">= 1")


def descent_step():
    for name in "sin", "relu":
        yield from _descent_step(name)


def linearized():
    mixture, times = PAPER[1], 0.01 * np.arange(501)
    check(
        wl.forecast(SINE, mixture, 500, lr=0.01, method="linearized").train_loss,
        quad_loop(mixture, times),
        1e-8,
    )
    both = race(
        lambda: quad_loop(mixture, times),
        lambda: wl.forecast(*PAPER, 500, lr=0.01, method="linearized"),
    )
    yield ratio("Linearized, 501 steps: quad loop / ours", *both, ">= 3")


def _real_mean(runs, field):
    """And its standard error. Short runs add to the first steps."""
    padded = np.array([run[field] + [np.nan] * (len(STEPS) - len(run[field])) for run in runs])
    counts = np.isfinite(padded).sum(axis=0)
    return np.nanmean(padded, axis=0), np.nanstd(padded, axis=0, ddof=1) / np.sqrt(counts)


def _against_real_training(name, runs):
    net, mixture, _ = problem = mixture_runs.problem(name)
    what, rtol = f"Scale model, {name}", sized(None, 0.06)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fast, model = timed(wl.forecast, *problem, lr=LR, method="scale_model", rtol=rtol)
    early = sized(10, 2)  # every real step costs the same
    slow, real = timed(wl.train, net, mixture, STEPS[: np.searchsorted(STEPS, early) + 1], lr=LR)
    start = timed(wl.train, net, mixture, [0], lr=LR)[0]
    check(real.train_loss, np.array(runs[0]["train_loss"][: len(real.steps)]), 1e-3)
    whole = start + (slow - start) * STEPS[-1] / early
    yield ratio(f"{what}: one real run, from its first {early} steps / ours", whole, fast, ">= 10")
    for field in "train_loss", "test_loss":
        real, noise = _real_mean(runs, field)
        gaps = np.abs(getattr(model, field) - real)
        at = (misses := gaps / np.maximum(0.1 * real, 0.002)).argmax()
        detail = f"step {STEPS[at]}: {getattr(model, field)[at]:.4f} for a real {real[at]:.4f}"
        yield Row(f"{what}: worst {field} error / max(10%, 0.002)", misses[at], "<= 1", detail)
        widest = f"the widest is {(model.error_bar[field] / getattr(model, field)).max():.0%}"
        outside = (gaps / np.hypot(model.error_bar[field], 2 * noise)).max()
        detail = widest + (", with a warning" if caught else "")
        yield Row(f"{what}: worst {field} error / `error_bar`", outside, "<= 1", detail)


def scale_model():
    for name, runs in list(mixture_runs.saved().items())[: sized(None, 1)]:
        yield from _against_real_training(name, runs)


def gpu_table_1():
    """The paper's Table 1 at full size. It reports 99.6 s, 65.1 s and 4.9 s."""
    try:
        card = choose_backend("gpu").describe()
    except wl.BackendError:
        raise Skipped("needs a GPU") from None
    wl.train(
        wl.Network("sin", 1, width=8), wl.GaussianMixture(8, 8, 1), 1, backend="gpu"
    )  # compiles
    options = {"steps": 500, "lr": 0.01, "backend": "gpu"}
    limit = wl.forecast(SINE, PAPER[1], **options)
    for name, tolerance, work in (
        ("real training", 0.5, lambda: wl.train(*PAPER, **options)),
        ("Theorem 3", 0.05, lambda: wl.forecast(SINE, PAPER[1], method="equivalent", **options)),
        ("Theorem 4", 0, lambda: wl.forecast(SINE, PAPER[1], **options)),
    ):
        took, curve = timed(work)
        check(curve.train_loss, limit.train_loss, tolerance)
        yield Row(f"Table 1, {name}: seconds", took, "", f"{seconds(took)} on {card}")


BENCHMARKS = [
    pytorch_curve,
    descent_step,
    linearized,
    scale_model,
    gpu_table_1,
]
