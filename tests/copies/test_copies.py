"""Forecasts of recipes, by narrow copies and by the kernel."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import traced_peak
from oracles import assert_near, random_data
from sklearn.datasets import load_digits

import widelimit as wl
from widelimit._backends import CPU
from widelimit._copies import forecast, planner
from widelimit._descriptions.mlp import lower_sized
from widelimit._kernels.exact import exact_kernels
from widelimit._training.recipe_runs import RecipeTraining
from widelimit._training.task import checked_task

REAL = json.loads((Path(__file__).parents[2] / "bench/data/reference_runs.json").read_text())
SGD = wl.Recipe("sgd", lr=0.05, epochs=4, batch_size=16, momentum=0.5)


def test_a_forecast_matches_real_pytorch_runs():
    X, y = load_digits(return_X_y=True)
    X, test, real = X / 8 - 0.6, np.arange(len(X)) % 4 == 3, REAL["digits-batchnorm"]
    data = wl.Dataset(X[~test], y[~test], X[test], y[test])
    net = wl.MLP(depth=2, width=1024, norm="batch", dropout=0.2)
    curve = wl.forecast(net, data, recipe=wl.Recipe(lr=1e-4, epochs=8, batch_size=64))
    at = real["case"]["epochs"]
    assert (curve.method, curve.loss, curve.max_lr) == ("scale_model", "cross_entropy", None)
    assert (curve.best_epoch, curve.best_step) == (8, 8 * 22)
    np.testing.assert_allclose(curve.test_loss[at], real["test_loss"], rtol=0.1)
    np.testing.assert_allclose(curve.test_error[at], real["test_error"], atol=0.02)
    for name in "train_loss", "test_loss":
        assert np.all(np.abs(getattr(curve, name)[at] - real[name]) < curve.error_bar[name][at])
    assert {"epoch", "train_error", "test_loss_error_bar"} <= set(curve.to_frame())


@pytest.mark.parametrize(
    ("net", "data"),
    [
        (wl.MLP("gelu", width=[900, 450], init="he", norm="batch"), {"classes": 2}),
        (wl.Network("relu", 2, width=800, weight_std=1.4, bias_std=0.3, centered=True), {}),
        (wl.MLP(width=[1000]), None),
    ],
    ids=["unequal", "Network", "mixture"],
)
@pytest.mark.usefixtures("only_copies")
def test_real_training_lies_inside_the_error_bar(net, data, rng):
    data = wl.GaussianMixture(60, 10, 2) if data is None else random_data(rng, n=48, m=60, **data)
    curve, real = (
        wl.forecast(net, data, recipe=SGD, rtol=0.025),
        wl.train(net, data, recipe=SGD, repeats=200 if net.depth == 1 else 24, seed=1),
    )
    for name in "train_loss", "test_loss":
        gap = np.abs(getattr(curve, name) - getattr(real, name))
        assert np.all(gap < curve.error_bar[name] + 2 * real.stderr[name]), name
    assert np.median(curve.error_bar["test_loss"] / curve.test_loss) < 0.15


def test_a_narrow_network_is_trained_for_real(rng):
    net, data = wl.MLP(width=[40]), random_data(rng, classes=3)
    curve = wl.forecast(net, data, recipe=SGD)
    assert (curve.method, list(curve.cost.runs)) == ("train", [40])
    real = wl.train(net, data, recipe=SGD, repeats=curve.cost.runs[40])
    assert np.all(np.abs(curve.test_loss - real.test_loss) <= real.stderr["test_loss"])
    assert curve.test_loss[1] == pytest.approx(real.test_loss[1], rel=1e-6)


@pytest.mark.usefixtures("only_copies")
def test_rtol_buys_accuracy_and_threads_change_nothing(rng):
    problem = wl.MLP("tanh", 1, width=4000), random_data(rng)
    recipe = wl.Recipe("sgd", lr=1e-3, epochs=6, batch_size=16)
    rough, fine = (wl.forecast(*problem, recipe=recipe, rtol=rtol) for rtol in (0.1, 0.004))
    scatter = [
        np.sqrt(np.mean((c.stderr["test_loss"] / c.test_loss)[1:] ** 2)) for c in (rough, fine)
    ]
    assert scatter[1] <= 0.004 < scatter[0]
    with wl.config(threads=1):
        assert_near(wl.forecast(*problem, recipe=recipe, rtol=0.1).test_loss, rough.test_loss, 1e-6)


@pytest.mark.usefixtures("only_copies")
def test_a_large_initial_output_under_the_squared_error_draws_a_warning(rng):
    net, data = wl.MLP(width=[3000], init="he"), random_data(rng, n=60, classes=8)
    recipe = wl.Recipe(lr=1e-4, epochs=2, batch_size=20, loss="mse")
    with pytest.warns(wl.AccuracyWarning, match="initial output is far larger"):
        curve = wl.forecast(net, data, recipe=recipe, rtol=0.2)
    real = wl.train(net, data, recipe=recipe, repeats=30)
    assert np.all(np.abs(curve.test_loss - real.test_loss) < curve.error_bar["test_loss"])


def test_runs_that_scatter_too_widely_draw_a_warning(monkeypatch, rng):
    for module in planner, forecast:
        monkeypatch.setattr(module, "MOST_RUNS", 20)
    with pytest.warns(wl.AccuracyWarning, match="after 20 of them the standard error"):
        wl.forecast(wl.MLP(width=[8]), random_data(rng), recipe=SGD, rtol=1e-4)


@pytest.mark.parametrize("function", [wl.train, wl.forecast])
def test_divergence_names_the_epoch_and_the_rate(function, rng):
    recipe = wl.Recipe("sgd", lr=30, epochs=9, batch_size=8)
    with pytest.raises(wl.DivergenceError, match="in epoch 1 with lr=30") as caught:
        function(wl.MLP(width=[500, 500]), random_data(rng), recipe=recipe)
    assert (caught.value.epoch, caught.value.lr, caught.value.argument) == (1, 30, "lr")


def test_the_memory_budget_holds_or_refuses(rng):
    data, net = random_data(rng, n=2000, m=20_000, p=20, classes=4), wl.MLP(width=[900, 900])
    recipe = wl.Recipe(lr=1e-4, epochs=1, batch_size=200)
    with wl.config(memory="12MB"):
        assert traced_peak(lambda: wl.forecast(net, data, recipe=recipe, rtol=0.5))[1] < 12e6
        with pytest.raises(wl.MemoryBudgetError, match="Training MLP"):
            wl.train(net, data, recipe=recipe)


def test_an_mlps_kernel_is_the_limit_of_its_own(rng):
    net, data = wl.MLP("tanh", width=[600, 400], init=(0.8, 0.3)), random_data(rng, n=6, outputs=1)
    finite = []
    for number in range(200):
        model = RecipeTraining(checked_task(net, data, SGD), 0, data.X.dtype, "cpu").model(
            [number], data, CPU
        )
        model.forward()
        finite.append(model.tangent_kernel())
    limit = exact_kernels(lower_sized(net, data.p, 1), data.X, data.X.dtype, CPU).ntk
    assert np.all(
        np.abs(np.mean(finite, axis=0) - limit.dense()) < 4 * np.std(finite, axis=0) / 200**0.5
    )
    assert_near(limit.diagonal(), np.diagonal(limit.dense()), 1e-10)


def test_the_kernel_under_a_recipe_matches_its_closed_form(rng):
    net, data = wl.Network("erf", 2, bias_std=0.3), random_data(rng, outputs=2)
    recipe = wl.Recipe("sgd", lr=2, epochs=12)
    curve = wl.forecast(net, data, recipe=recipe, method="kernel", rtol=0.01)
    # MSELoss is 2/k times our loss, and with k = 2 so is its rate.
    exact = wl.forecast(net, data, 12, lr=2, discrete=True, reduction="mean")
    for name in "train_loss", "test_loss":
        assert np.all(np.abs(getattr(curve, name) - getattr(exact, name)) < 4 * curve.stderr[name])


def test_the_kernel_follows_minibatches_of_a_lazy_network(rng):
    net, data = wl.MLP(width=[20_000], init="he"), random_data(rng, classes=3)
    recipe = wl.Recipe("sgd", lr=2e-4, epochs=3, batch_size=8, momentum=0.8, schedule="cosine")
    curve = wl.forecast(net, data, recipe=recipe, method="kernel")
    real = wl.train(net, data, recipe=recipe, repeats=40)
    for name in "train_loss", "test_loss":
        noise = np.hypot(curve.stderr[name], real.stderr[name])
        assert np.all(np.abs(getattr(curve, name) - getattr(real, name)) < 4 * noise)
    assert curve.train_loss[-1] < 0.5 * curve.train_loss[0]


def test_repeats_keep_no_outputs_for_their_ensemble(rng):
    """Kept, the test outputs of these epochs would take 240 MB."""
    X, y = rng.standard_normal((700, 5)), np.arange(700) % 100
    net, data = (
        wl.MLP(width=[8]),
        wl.Dataset(X[:200], y[:200], X[200:], y[200:], task="classification"),
    )
    recipe = wl.Recipe(lr=0.01, epochs=120)
    with wl.config(memory="20MB"):
        curve, peak = traced_peak(lambda: wl.train(net, data, recipe=recipe, repeats=2))
    assert peak < 20e6
    kept = wl.train(net, data, recipe=wl.Recipe(lr=0.01, epochs=5), repeats=2)
    np.testing.assert_allclose(curve.ensemble_error[:6], kept.ensemble_error)
    np.testing.assert_allclose(curve.test_loss[:6], kept.test_loss, rtol=1e-6)


@pytest.mark.parametrize("function", [wl.train, wl.forecast])
def test_a_divergence_still_comes_with_the_warning_that_explains_it(function, rng):
    data = wl.Dataset(1e3 * rng.standard_normal((40, 5)), rng.standard_normal(40))
    with pytest.warns(wl.RegimeWarning, match="mean square"), pytest.raises(wl.DivergenceError):
        function(wl.MLP(width=[300]), data, recipe=SGD)
