"""Activations that are steep, that jump, or that have kinks, on nearly parallel rows."""

import numpy as np
import pytest
from oracles import assert_near
from scipy.special import erf

import widelimit as wl
from widelimit import _core
from widelimit._kernels import series

PIECEWISE = {
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "softshrink": lambda x: x - np.clip(x, -0.5, 0.5),
    "elu": "elu",
    "selu": lambda x: 1.0507 * np.where(x > 0, x, 1.6733 * np.expm1(x)),
    "shifted celu": lambda x: np.where(x > 0.25, x - 0.25, 2 * np.expm1((x - 0.25) / 2)),
}


@pytest.mark.parametrize("given", ["nothing", "derivative", "both"])
@pytest.mark.parametrize("centre", [0, 1 / 3])
@pytest.mark.parametrize("gain", [30, 1000, 1e6])
def test_a_steep_erf_has_its_closed_form(gain, centre, given):
    def slope(x):
        return 2 * gain / np.sqrt(np.pi) * np.exp(-np.square(gain * (x - centre)))

    activation = wl.Activation(
        lambda x: erf(gain * (x - centre)),
        None if given == "nothing" else slope,
        kinks=[centre] if given == "both" else [],
    )
    found, spread = wl.kernels(wl.Network(activation, 1), [[1.0]]), 1 + 4 * gain**2
    expected = 4 * gain**2 / np.pi / np.sqrt(spread) * np.exp(-2 * (gain * centre) ** 2 / spread)
    assert (found.ntk - found.ck).item() == pytest.approx(expected, rel=1e-9)


def test_a_steep_activation_is_a_scaled_gentle_one(rng):
    X, steep = rng.standard_normal((4, 2)), wl.Network(lambda x: np.tanh(3000 * x), 1)
    assert wl.ntk(steep, [[1.0]]).item() == pytest.approx(1596.77, abs=0.005)
    assert_near(wl.ntk(steep, X), wl.ntk(wl.Network("tanh", 1), 3000 * X), 1e-8)


def test_a_jump_has_a_conjugate_kernel_and_no_other(rng):
    X, net = rng.standard_normal((40, 2)), wl.Network(np.sign, 2, width=10)
    assert wl.ck(wl.Network(np.sign, 1), [[1, 0]], [[1, 1]]).item() == pytest.approx(0.5, rel=1e-10)
    expected = X @ X.T / np.outer(*[np.linalg.norm(X, axis=1)] * 2)
    np.fill_diagonal(expected, 1)
    for _ in range(2):
        expected = np.arcsin(expected) / np.arcsin(1)
    assert_near(wl.ck(net, X), expected, 1e-9)
    data, mixture = wl.Dataset(X, X[:, 0]), wl.GaussianMixture(200, 200, 1)
    for call in (
        lambda: wl.kernels(net, X),
        lambda: wl.equivalent_kernels(net, X),
        lambda: wl.coefficients(net),
        lambda: wl.forecast(net, data),
        lambda: wl.predict(net, data, X),
        lambda: wl.sweep([net], mixture),
        lambda: wl.train(net, data, 3, lr=0.1),
        lambda: wl.train(net, data, recipe=wl.Recipe(lr=0.1, epochs=1)),
    ):
        with pytest.raises(wl.InputError, match="tangent kernel is infinite"):
            call()


@pytest.mark.parametrize("scale", [0.02, 1, 6])
@pytest.mark.parametrize("name", PIECEWISE)
def test_closed_forms_agree_with_quadrature(name, scale, monkeypatch, rng):
    angles = np.array([0, 0, 1e-4, 0.02, 0.3, 0.55, np.pi - 0.4, np.pi - 1e-3, np.pi])
    X = scale * rng.uniform(0.5, 2, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    net = wl.Network(PIECEWISE[name], 2, bias_std=0.1 if name == "softshrink" else 0)
    found = wl.kernels(net, X)
    monkeypatch.setattr(series, "as_hinges", lambda *_: None)
    for ours, expected in zip(found, wl.kernels(net, X), strict=True):
        assert_near(ours, expected, 1e-9)


@pytest.mark.parametrize("features", [1, 2])
@pytest.mark.parametrize("name", PIECEWISE)
def test_rows_of_few_features_need_little_quadrature(name, features, monkeypatch, rng):
    quadrature, counts = _core.pair_expectations, []
    monkeypatch.setattr(
        _core, "pair_expectations", lambda *a: counts.append(len(a[3])) or quadrature(*a)
    )
    wl.ntk(wl.Network(PIECEWISE[name], 2, bias_std=0.3), rng.standard_normal((100, features)))
    assert sum(counts) < 10
