import numpy as np
import pytest
from oracles import assert_near, random_data

import widelimit as wl

SOLVERS = ["dense", "lanczos"]

RELU = wl.Network("relu", 3)

MIXTURE = wl.GaussianMixture(300, 200, 4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_duplicate_rows_give_the_minimum_norm_limit(name, solver, rng):
    net, X, y = wl.Network(name, 3), rng.standard_normal((120, 30)), rng.standard_normal(120)
    X[1], X[3], y[1], y[2], y[3] = X[0], X[2], y[0], 1, -2
    data = wl.Dataset(X, y, rng.standard_normal((9, 30)), np.zeros(9))
    curve = wl.forecast(net, data, [1e9, 1e20, np.inf], solver=solver)
    np.testing.assert_allclose(curve.train_loss, 2 * 1.5**2 / 240, rtol=1e-6)
    np.testing.assert_allclose(curve.test_loss, curve.test_loss[0], rtol=1e-6)
    merged = wl.Dataset(X[[0, 2, *range(4, 120)]], np.r_[y[0], -0.5, y[4:]])
    assert_near(
        wl.predict(net, data, data.X_test, solver=solver),
        wl.predict(net, merged, data.X_test),
        1e-5,
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("p", [1, 7, 300])
def test_points_on_a_line_have_a_kernel_of_rank_two(p, solver, rng):
    t, y = np.linspace(-1, 1, 100), rng.standard_normal(100)
    X = np.outer(t, 1 + rng.random(p))
    data = wl.Dataset(X, y, X, y)
    expected = np.linalg.lstsq(np.c_[t, abs(t)], y, rcond=None)[1][0] / 200
    curve = wl.forecast(RELU, data, [np.inf], solver=solver)
    assert [curve.train_loss[0], curve.test_loss[0]] == pytest.approx([expected] * 2, rel=1e-8)
    with pytest.warns(wl.AccuracyWarning, match="float64"):
        single = wl.forecast(RELU, data, [np.inf], solver=solver, dtype="float32")
    assert single.test_loss[0] == pytest.approx(expected, rel=1e-3)
    assert single.terms["init"][0] >= 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("w", [1e-25, 1e25])
def test_curves_do_not_depend_on_the_kernels_scale(w, solver, rng):
    data = random_data(rng, classes=2)
    usual, scaled = (
        wl.forecast(wl.Network("relu", 3, weight_std=s), data, solver=solver, subtract_init=True)
        for s in (1, w)
    )
    assert_near(scaled.test_loss[:20], usual.test_loss[:20], 1e-8)
    assert np.isfinite(
        wl.forecast(wl.Network("relu", 3, weight_std=w), data, solver=solver).test_loss
    ).all()


@pytest.mark.filterwarnings("ignore:The network has no biases")
@pytest.mark.parametrize("solver", SOLVERS)
def test_smallest_problems_and_breakdown(solver):
    linear = wl.Network("linear", 1)
    one = wl.forecast(
        linear, wl.Dataset([[1.0]], [2.0], [[3.0]], [6.0]), [0, np.inf], solver=solver
    )
    np.testing.assert_allclose([one.train_loss, one.test_loss], [[2.5, 0], [22.5, 0]], atol=1e-9)
    for y in np.zeros(200), np.arange(200.0):  # with a kernel of twice the identity
        curve = wl.forecast(
            linear, wl.Dataset(np.sqrt(200) * np.eye(200), y), 3, lr=0.1, solver=solver
        )
        np.testing.assert_allclose(
            curve.train_loss, (np.mean(y**2) + 1) / 2 * np.exp(-0.4 * curve.steps), rtol=1e-9
        )
    with pytest.warns(wl.RegimeWarning, match="mean square of 0"):
        blank = wl.forecast(RELU, wl.Dataset(np.zeros((3, 2)), np.full(3, 2.0)), solver=solver)
    np.testing.assert_allclose(blank.train_loss, 2)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize("depth", [8, 10, 15])
def test_a_kernel_that_flattens_into_rounding_warns(depth, solver):
    net, options = wl.Network("sigmoid", depth), {"method": "kernel", "solver": solver}
    with pytest.warns(wl.AccuracyWarning, match="too small for float64"):
        wl.forecast(net, MIXTURE, [0, np.inf], subtract_init=True, **options)
    wl.forecast(net, MIXTURE, 100, subtract_init=True, **options)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_default_steps_stop_before_a_spectrum_runs_into_rounding(solver, rng):
    net, data = wl.Network("sin", 1), random_data(rng, n=300, p=2)
    curve = wl.forecast(net, data, solver=solver, subtract_init=True)
    assert curve.train_loss[-1] < curve.train_loss[0] / 2
    with pytest.warns(wl.AccuracyWarning, match="From about step"):
        wl.forecast(net, data, [100 * curve.steps[-1]], solver=solver, subtract_init=True)
    with pytest.raises(wl.InputError, match="too small for float64 to resolve"):
        wl.predict(net, data, data.X_test, np.inf, solver=solver)
    wl.forecast(net, data, solver=solver, subtract_init=True, ridge=1e-3)


@pytest.mark.parametrize("activation", ["erf", "tanh"])
@pytest.mark.parametrize("noise", [0, 1e-3, 1e-2])
def test_a_default_prediction_stops_before_rounding_too(noise, activation, rng):
    X = rng.uniform(-2, 2, (250, 1))
    y = np.abs(X[:, 0]) + noise * rng.standard_normal(250)
    found = wl.predict(
        wl.Network(activation, 1, bias_std=0.5), wl.Dataset(X[:200], y[:200]), X[200:]
    )
    assert np.abs(found - y[200:]).mean() < 0.03
