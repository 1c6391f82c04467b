import dataclasses
import math

import mpmath as mp
import numpy as np
import pytest
from oracles import AT_HIGH_PRECISION, FUNCTIONS, assert_near
from scipy.special import softmax

import widelimit as wl

pytestmark = pytest.mark.usefixtures("high_precision")


@pytest.mark.parametrize("scale", [1e-4, 1e-2, 1, 30, 1e3])
@pytest.mark.parametrize("name", AT_HIGH_PRECISION)
def test_moments_across_scales(name, scale):
    marks = sorted(
        {
            sign * m
            for sign in (1, -1)
            for m in (0, 2, 5, 13, *(k / scale for k in (1, 4, 16, 70) if k < scale))
        }
    )

    def mean(f):
        return mp.quad(lambda x: f(x) * mp.npdf(x), marks, method="gauss-legendre", maxdegree=4)

    value, slope = (lambda x, f=f: f(scale * x) for f in AT_HIGH_PRECISION[name])
    centre, tilt = mean(value), mean(slope)
    found = wl.Activation(name).moments(scale)
    assert found.mean == pytest.approx(float(centre), rel=1e-10, abs=1e-25)
    assert found.slope_mean == pytest.approx(float(tilt), rel=1e-12, abs=0)
    small = 1e-6 if scale < 0.01 else 1e-10  # these are what a nearly linear function leaves over
    assert found.nonlinear_variance == pytest.approx(
        float(mean(lambda x: (value(x) - centre - scale * tilt * x) ** 2)), rel=small, abs=0
    )
    assert found.slope_variance == pytest.approx(
        float(mean(lambda x: (slope(x) - tilt) ** 2)), rel=small, abs=0
    )


def test_a_smooth_series_ends_at_every_scale():
    for scale in np.linspace(0.8, 1.3, 12):
        assert not wl.Activation("softplus").hermite(2048, scale)[1000:].any()


def test_moments_of_remote_kinks_and_extreme_scales():
    found = wl.Activation(lambda x: np.maximum(x - 6, 0)).moments()
    with mp.workdps(40):
        tail, density = mp.ncdf(-6), mp.npdf(6)
        mean = density - 6 * tail
        expected = [mean, 37 * tail - 6 * density - mean**2, tail, tail * (1 - tail), density]
    actual = [
        found.mean,
        found.variance,
        found.slope_mean,
        found.slope_variance,
        found.curvature_mean,
    ]
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-10)
    for scale in 5e-4, 1e3:
        found = wl.Activation("erf").moments(scale)
        with mp.workdps(40):
            z = 2 * mp.mpf(scale) ** 2 / (1 + 2 * mp.mpf(scale) ** 2)
            expected = [2 / mp.pi * z, 2 / mp.pi * (mp.asin(z) - z)]
        np.testing.assert_allclose(
            [found.linear_variance, found.nonlinear_variance], np.array(expected, float), rtol=1e-9
        )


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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bare_callable_matches_its_built_in(name):
    bare, built_in = wl.Activation(FUNCTIONS[name][0]), wl.Activation(name.upper())
    assert getattr(wl.activations, name)() == built_in
    np.testing.assert_allclose(bare.moments(1.7), built_in.moments(1.7), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(bare.hermite(30, 0.8), built_in.hermite(30, 0.8), atol=1e-13)
    for options in {"centered": True}, {"bias_std": 0.4, "weight_std": 1.2}:
        found, expected = (
            dataclasses.asdict(wl.coefficients(wl.Network(a, 3, **options)))
            for a in (bare, built_in)
        )
        for key in (key for key, value in expected.items() if isinstance(value, float)):
            assert found[key] == pytest.approx(expected[key], rel=1e-8, abs=1e-14), key


def test_parameters_of_built_ins():
    x = np.linspace(-3, 3, 7)
    np.testing.assert_allclose(wl.activations.softplus(2)(x), np.logaddexp(0, 2 * x) / 2)
    np.testing.assert_allclose(wl.activations.elu(0.3)(x), np.where(x > 0, x, 0.3 * np.expm1(x)))
    assert wl.Network(wl.activations.leaky_relu, 1) == wl.Network("leaky_relu", 1)
