"""Kinds of network and recipe whose copies mislead, against real training."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracles import random_data
from sklearn.datasets import load_digits

import widelimit as wl
from widelimit._backends import CPU
from widelimit._copies.recipe_runner import RecipeRunner, prepared_rows
from widelimit._copies.records import Run
from widelimit._training.task import checked_task

pytestmark = pytest.mark.usefixtures("only_copies")
REAL = json.loads((Path(__file__).parents[2] / "bench/data/reference_runs.json").read_text())


def assert_inside(curve, real, names=("train_loss", "test_loss")):
    for name in names:
        gap = np.abs(getattr(curve, name) - getattr(real, name))
        assert np.all(gap <= np.hypot(curve.error_bar[name], 2 * real.stderr[name])), name


def runner(net, data, recipe):
    return RecipeRunner(checked_task(net, data, recipe), prepared_rows(data), 0, "cpu")


@pytest.mark.parametrize("dropout", [[0.5], [0.5, 0.0], [0.3, 0.3]], ids=str)
def test_dropouts_noise_at_the_output_is_the_real_networks(dropout, rng):
    """Uncorrected, a copy's would have 8 times the variance."""
    net, data = wl.MLP(width=[512] * len(dropout), init="he", dropout=dropout), random_data(rng)
    trainings, variances = runner(net, data, wl.Recipe(lr=1e-3, epochs=1))._trainings, []
    for training in trainings[64], trainings[512]:
        model = training.model(range(24), training.task.data, CPU)
        training._evaluation(model, range(24), training.task.data, CPU)
        variances.append(np.var([model.forward().copy() for _ in range(12)], axis=0).mean())
    assert variances[0] == pytest.approx(variances[1], rel=0.15)


@pytest.mark.parametrize("depth", [1, 2])
def test_large_weights_with_dropout(depth, rng):
    net = wl.MLP(depth=depth, width=4096 // depth**2, init="he", dropout=0.5)
    data = random_data(rng, n=96, m=60, outputs=1)
    recipe = wl.Recipe(lr=1e-4, epochs=3, batch_size=32)
    curve = wl.forecast(net, data, recipe=recipe, rtol=0.07)
    assert_inside(curve, wl.train(net, data, recipe=recipe, repeats=24, seed=1))
    assert np.median(curve.error_bar["test_loss"] / curve.test_loss) < 0.35


def test_decay_inside_adam_is_warned_of_and_the_bar_holds():
    X, y = load_digits(return_X_y=True)
    X, test, real = X / 8 - 0.6, np.arange(len(X)) % 4 == 3, REAL["adam-l2"]
    data = wl.Dataset(X[~test], y[~test], X[test], y[test])
    recipe = wl.Recipe("adam", lr=1e-3, epochs=3, batch_size=64, weight_decay=0.03)
    with pytest.warns(wl.AccuracyWarning, match="weight_decay outweighs"):
        curve = wl.forecast(wl.MLP(depth=2, width=1024), data, recipe=recipe, rtol=0.2)
    assert np.all(
        np.abs(curve.test_loss[1:] - real["test_loss"]) < curve.error_bar["test_loss"][1:]
    )


def test_a_bottleneck_is_warned_of_and_the_bar_holds(rng):
    X = rng.standard_normal((600, 30))
    y = np.tanh(X @ rng.standard_normal((30, 24)) / 5) @ rng.standard_normal((24, 40)) / 3
    data, net = (
        wl.Dataset(X[:500], y[:500], X[500:], y[500:]),
        wl.MLP(width=[1024, 16, 1024], init="glorot"),
    )
    recipe = wl.Recipe(lr=1e-3, epochs=5, batch_size=50)
    with pytest.warns(wl.AccuracyWarning, match="narrower than its neighbour"):
        curve = wl.forecast(net, data, recipe=recipe, rtol=0.2)
    assert_inside(curve, wl.train(net, data, recipe=recipe, repeats=6, seed=1))


def test_a_heavy_tailed_training_loss_is_that_of_all_the_rows(rng):
    X = rng.standard_normal((20_000, 4))
    y = np.exp(X[:, 0] / 2 + 1.3 * rng.standard_normal(len(X)))
    data, net = wl.Dataset(X, (y - y.mean()) / y.std()), wl.MLP(width=[1024])
    recipe = wl.Recipe(lr=1e-3, epochs=1, batch_size=500)
    real = wl.train(net, data, recipe=recipe, repeats=2, seed=1).train_loss[-1]
    for record in runner(net, data, recipe).run([Run(64, number) for number in range(8)]):
        assert record.scores["train_loss"][-1] == pytest.approx(real, rel=0.03)
