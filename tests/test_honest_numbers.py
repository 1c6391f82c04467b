"""Cases where a plausible wrong number is easy to give: each is right, or says that it is not."""

import math

import numpy as np
import pandas as pd
import pytest
from oracles import assert_near, random_data
from scipy.special import softmax

import widelimit as wl

MIXTURE = wl.GaussianMixture(300, 200, 4)


@pytest.mark.parametrize("frequency", [6, 13, 30])
@pytest.mark.parametrize("with_derivative", [False, True])
def test_high_frequencies_are_not_lost(frequency, with_derivative):
    slope = (lambda x: 1 + frequency * np.cos(frequency * x)) if with_derivative else None
    wavy = wl.Activation(lambda x: x + np.sin(frequency * x), slope)
    damping = math.exp(-(frequency**2) / 2)
    power = 1 + 2 * frequency * damping + (1 - damping**4) / 2
    slope_power = 1 + 2 * frequency * damping + frequency**2 * (1 + damping**4) / 2
    assert wavy.moments().variance == pytest.approx(power, rel=1e-10)
    net = wl.Network(wavy, 1)
    assert wl.coefficients(net).kappa2 == pytest.approx(power + slope_power, rel=1e-9)
    assert wl.ntk(net, [[1.0]])[0, 0] == pytest.approx(power + slope_power, rel=1e-9)


@pytest.mark.parametrize("function", [np.sin, np.cos])
def test_waves_at_large_scales_match_their_closed_forms(function, rng):
    given, known = (
        wl.Network(a, 2, weight_std=15, bias_std=2) for a in (function, function.__name__)
    )
    assert wl.Activation(function.__name__).moments(15).variance == pytest.approx(0.5, rel=1e-10)
    X = rng.standard_normal((4, 30))
    assert_near(wl.ntk(given, X), wl.ntk(known, X), 1e-8)
    assert wl.coefficients(given).beta0 == pytest.approx(wl.coefficients(known).beta0, rel=1e-9)


@pytest.mark.parametrize("function", [softmax, lambda x: x - x.mean()])
def test_functions_of_a_whole_array_are_refused(function):
    with pytest.raises(wl.InputError, match="element by element"):
        wl.Activation(function)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize("depth", [8, 10, 15])
def test_a_kernel_that_flattens_into_rounding_warns(depth, solver):
    net, options = wl.Network("sigmoid", depth), {"method": "kernel", "solver": solver}
    with pytest.warns(wl.AccuracyWarning, match="too small for float64"):
        wl.forecast(net, MIXTURE, [0, np.inf], subtract_init=True, **options)
    wl.forecast(net, MIXTURE, 100, subtract_init=True, **options)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_a_spectrum_that_runs_into_rounding_warns(solver, rng):
    net, data = wl.Network("sin", 1), random_data(rng, n=300, p=2)
    with pytest.warns(wl.AccuracyWarning, match="From about step"):
        wl.forecast(net, data, solver=solver, subtract_init=True)
    wl.forecast(net, data, solver=solver, subtract_init=True, ridge=1e-3)


def test_expect_finds_narrow_features_and_takes_jumps():
    law = wl.MarchenkoPastur(0.5)
    for edge in np.linspace(0.1, 2.9, 40):
        mass = law.expect(lambda x, edge=edge: x <= edge, points=[edge])
        assert mass == pytest.approx(law.cdf(edge), abs=1e-12)
    peak = law.expect(lambda x: np.exp(-(((x - 1.015) / 1e-3) ** 2)))
    assert peak == pytest.approx(1e-3 * math.sqrt(math.pi) * law.pdf(1.015), rel=1e-5)


def test_the_interpolation_peak_grows_as_the_root_of_any_time():
    net, mixture = wl.Network("linear", 2), wl.GaussianMixture(500, 500, 2)
    curve = wl.forecast(net, mixture, [1e100, 1e200, 1e280, np.inf])
    np.testing.assert_allclose(curve.test_loss / curve.test_loss[0], [1, 1e50, 1e90, np.inf])
    assert np.all(curve.ensemble_error == 0.5)


def test_default_steps_wait_for_the_overshooting_mode():
    net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(500, 1000, 32)
    curve = wl.forecast(net, mixture, lr=0.999 * wl.forecast(net, mixture, 1).max_lr, discrete=True)
    assert curve.train_loss[-1] < 1e-6


def test_rounding_is_not_divergence_and_overflow_is_not_a_loss(rng):
    net, X = wl.Network("relu", 2, width=100), rng.standard_normal((20, 4))
    still = wl.train(net, wl.Dataset(X, np.zeros(20)), 100, subtract_init=True, ridge=0.3)
    assert still.train_loss.max() < 1e-10
    with pytest.raises(wl.InputError, match="X_test"):
        wl.train(net, wl.Dataset(X, X[:, 0], X * 1e45, X[:, 0]), 3)


def test_all_data_frames_are_matched_by_name(rng):
    frame, net = pd.DataFrame(rng.random((9, 3)), columns=list("abc")), wl.Network("erf", 1)
    turned = frame[list("cab")]
    assert np.array_equal(wl.Dataset(frame, frame, turned, turned).y_test, frame)
    assert_near(wl.ntk(net, frame, turned), wl.ntk(net, frame), 1e-14)


def test_rounding_noise_is_not_standardised_into_a_feature():
    data = wl.Dataset([[0.1 + 0.2], [0.3]], [0.0, 2.0]).standardized()
    assert np.abs(data.X).max() < 1e-15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Dataset(np.eye(3), ("a", "b", np.nan)), "row 2"),
        (lambda: wl.Dataset(np.array([[1, 2], [pd.NA, 4]]), [0, 1]), "row 1, column 0"),
        (lambda: wl.MarchenkoPastur(1).expect(math.log), "must take an array"),
        (lambda: wl.predict(wl.Network("erf", 1), MIXTURE, np.ones((1, 200)), [1, [2]]), "step"),
    ],
)
def test_errors_name_the_place(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()


def test_a_long_list_of_steps_counts_against_the_budget():
    with wl.config(memory="2MB"), pytest.raises(wl.MemoryBudgetError, match="fewer steps"):
        wl.forecast(wl.Network("erf", 1), MIXTURE, 300_000)
