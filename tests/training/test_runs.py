import dataclasses
import pickle
import re
from unittest import mock

import numpy as np
import pytest
from helpers import descent
from oracles import FUNCTIONS, assert_near, random_data

import widelimit as wl
from widelimit._backends import CPU
from widelimit._solvers import choice
from widelimit._training.loop import Recorder
from widelimit._training.optimisers import GradientDescent

infinite_width = pytest.mark.filterwarnings("ignore:This is the infinite-width curve")


def test_rounding_is_not_divergence_and_overflow_is_not_a_loss(rng):
    net, X = wl.Network("relu", 2, width=100), rng.standard_normal((20, 4))
    still = wl.train(net, wl.Dataset(X, np.zeros(20)), 100, subtract_init=True, ridge=0.3)
    assert still.train_loss.max() < 1e-10
    with pytest.raises(wl.InputError, match="X_test"):
        wl.train(net, wl.Dataset(X, X[:, 0], X * 1e45, X[:, 0]), 3)


@pytest.mark.parametrize("name", [*FUNCTIONS, "callable"])
def test_steps_follow_finite_differences(name, rng):
    function = FUNCTIONS.get(name, [np.arctan])[0]
    net = wl.Network(
        name if name in FUNCTIONS else function,
        width=[4, 3],
        weight_std=1.2,
        bias_std=0.5,
        centered=True,
    )
    lr, ridge = 0.01, 0.7
    run = descent(net, random_data(rng, n=6, p=3), lr, ridge, subtract_init=True)
    data, layers = run.draw(0, CPU)
    arrays = [each.values for layer in layers for each in (layer.weights, layer.bias)]
    deviations = [value for scale in net.standard_scales(3, lr) for value in scale[::2]]
    start = [array.copy() for array in arrays]

    def outputs():
        h = data.X
        for layer in layers[:-1]:
            h = function(h @ layer.weights.values[0] + layer.bias.values) - layer.centre
        return h @ layers[-1].weights.values[0] + layers[-1].bias.values

    initial = outputs()

    def loss():
        moved = sum(
            np.square((a - a0) / s).sum()
            for a, a0, s in zip(arrays, start, deviations, strict=True)
        )
        return (np.square(outputs() - initial - data.y).sum() + ridge * moved) / 2

    loop = run.loop(data, run.model(data, layers, CPU), GradientDescent(lr, ridge), CPU)
    for _ in range(2):  # the ridge acts from the second step on
        expected = [array.copy() for array in arrays]
        for array, after, deviation in zip(arrays, expected, deviations, strict=True):
            for index in np.ndindex(array.shape):
                value, sides = array[index], []
                for change in 1e-6, -1e-6:
                    array[index] = value + change
                    sides.append(loss())
                array[index] = value
                after[index] -= lr * deviation**2 * (sides[0] - sides[1]) / 2e-6
        loop.run(1, Recorder())
        for array, after in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(array, after, rtol=0, atol=1e-9)


@infinite_width
@pytest.mark.parametrize("source", ["mixture", "digits"])
def test_training_approaches_the_kernel_forecast(source, digits):
    data = (
        wl.GaussianMixture(40, 30, 3).sample(40, seed=0)
        if source == "mixture"
        else digits.subset(40)
    )
    steps, gaps = [0, 5, 20, 30], []
    for width in 64, 4096:
        net = wl.Network("relu", 2, width=width, weight_std=1.4, bias_std=0.1)
        real = wl.train(net, data, steps, repeats=2, subtract_init=True)
        limit = wl.forecast(net, data, steps, discrete=True, subtract_init=True)
        assert real.lr == pytest.approx(limit.lr, rel=1e-9)
        gaps.append(
            max(
                np.abs(getattr(real, f) / getattr(limit, f) - 1).max()
                for f in ("train_loss", "test_loss")
            )
        )
    assert gaps[1] < min(0.1, gaps[0] / 3)
    assert np.abs(real.ensemble_error - limit.ensemble_error).max() < 0.06


def test_repeats_give_means_and_standard_errors():
    net, mixture = wl.Network("tanh", 1, width=400), wl.GaussianMixture(30, 200, 4)
    curve, limit = (
        wl.train(net, mixture, [10, 0, 2], repeats=60),
        wl.forecast(net, mixture, [10, 0, 2], discrete=True),
    )
    assert curve.ensemble_error is None
    for name, errors in curve.stderr.items():
        assert np.all(np.abs(getattr(curve, name) - getattr(limit, name)) < 4 * errors + 2e-3), name
    assert not wl.train(net, mixture, 2).stderr
    mean = wl.train(net, mixture, 5, lr=3, ridge=0.01, reduction="mean")
    assert_near(mean.test_loss, wl.train(net, mixture, 5, lr=0.1, ridge=0.3).test_loss, 1e-6)


@pytest.mark.parametrize("activation", ["linear", "relu", "sin", np.tanh])
def test_divergence_names_the_step_and_a_stable_rate(activation, rng):
    net, data = wl.Network(activation, 2, width=64), random_data(rng)
    with pytest.raises(wl.DivergenceError, match=r"at step \d+ .* try lr=") as caught:
        wl.train(net, data, 500, lr=300)
    losses = wl.train(
        net, data, 50, lr=float(str(caught.value).split("=")[-1].rstrip("."))
    ).train_loss
    assert losses[-1] < losses[0]


@pytest.mark.filterwarnings("ignore:The network has no biases")
@pytest.mark.parametrize(("lr", "lost"), [(1e-3, True), (0.3, False)])
def test_updates_lost_to_float32_are_measured(lr, lost, recwarn, rng):
    net, data = wl.Network("relu", 3, width=2048), random_data(rng, n=40, m=1, p=10, outputs=1)
    single, double = (
        -np.diff(wl.train(net, data, [0, 40], lr=lr, reduction="mean", dtype=dtype).train_loss)[0]
        for dtype in ("float32", "float64")
    )
    assert (single < 0.98 * double) == lost == bool(recwarn.list)
    for warning in recwarn.list:
        stated = float(re.search(r"about (\d+)% less", str(warning.message))[1]) / 100
        assert stated == pytest.approx(1 - single / double, abs=0.02)


@pytest.mark.parametrize(("lr", "dtype"), [(1e-7, "float64"), (1e-2, "float32")])
def test_descent_takes_float64_only_where_float32_would_lose_the_updates(lr, dtype, rng):
    X = rng.normal(size=(40, 3))
    net, data = wl.Network("relu", 1, width=4096), wl.Dataset(X, X[:, 0])
    default, chosen = (wl.train(net, data, [0, 50], lr=lr, **own) for own in ({}, {"dtype": dtype}))
    assert np.array_equal(default.train_loss, chosen.train_loss)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"optimizer": "sgd", "lr": 1e-8}, "float64"),
        ({"optimizer": "sgd", "lr": 1e-9, "momentum": 0.9}, "float64"),
        ({"optimizer": "adam", "lr": 1e-9}, "float64"),
        ({"optimizer": "sgd", "lr": 1e-3, "warmup": 30}, "float32"),
        ({"optimizer": "adamw", "lr": 1e-5, "schedule": "cosine"}, "float32"),
    ],
)
def test_so_does_a_recipe(options, dtype, rng):
    X = rng.normal(size=(40, 3))
    net, data = wl.MLP("relu", 2, width=128), wl.Dataset(X, X[:, 0])
    recipe = wl.Recipe(**options, epochs=10, batch_size=10)
    losses = {
        each: wl.train(net, data, recipe=recipe, dtype=each).train_loss.tolist()
        for each in ("auto", "float32", "float64")
    }
    assert losses["auto"] == losses[dtype]
    assert losses["float32"] != losses["float64"]


def test_copies_keep_small_updates(rng):
    X = rng.normal(size=(40, 3))
    net, data = wl.MLP("relu", 2, width=32768), wl.Dataset(X, X[:, 0])
    slow, fast = (
        wl.forecast(net, data, recipe=wl.Recipe(lr=lr, epochs=5), rtol=0.5) for lr in (1e-14, 1e-9)
    )
    falls = [each.train_loss[0] - each.train_loss[-1] for each in (slow, fast)]
    assert slow.method == "scale_model"
    assert 1e5 * falls[0] == pytest.approx(falls[1], rel=0.1)


def test_a_given_rate_puts_off_the_kernel(monkeypatch, rng):
    net, data = wl.Network("tanh", 2, width=16, bias_std=0.1), random_data(rng)
    expected = wl.forecast(wl.Network("tanh", 2, bias_std=0.1), data, 0).max_lr
    solver = mock.Mock(wraps=choice.kernel_modes)
    monkeypatch.setattr(choice, "kernel_modes", solver)
    curves = [wl.train(net, data, 5, lr=expected / 4) for _ in range(3)]
    assert repr(curves[0])
    solver.assert_not_called()
    stored = pickle.dumps(curves[1])
    assert solver.call_count == 1
    assert len(stored) < data.X.nbytes
    for curve in curves[0], curves[0], pickle.loads(stored), dataclasses.replace(curves[2]):
        assert curve.max_lr == pytest.approx(expected, rel=1e-9)
    assert solver.call_count == 3
    with pytest.raises(wl.DivergenceError, match=f"max_lr={expected:.4g}"):
        wl.train(net, data, 500, lr=50 * expected)
