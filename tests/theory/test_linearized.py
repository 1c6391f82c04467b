import numpy as np
import pytest
from helpers import drawn

import widelimit as wl
from widelimit._backends import CPU
from widelimit._training.model import Perceptron

pytestmark = pytest.mark.usefixtures("closed_form_anywhere")


@pytest.mark.parametrize(
    "activation", [["sin"] * 3, ["relu", "tanh"], ["cos", "erf"], ["linear"] * 2]
)
@pytest.mark.parametrize("sizes", [(2080, 2000, 0.5), (500, 500, 24), (100, 900, 3)])
def test_linearized_is_asymptotic_at_infinite_width(activation, sizes):
    mixture, steps = wl.GaussianMixture(*sizes), [0, *np.geomspace(1e-9, 1e7, 40)]
    limit = wl.forecast(wl.Network(activation, weight_std=1.3, centered=True), mixture, steps)
    for width in None, 10**15:
        curve = wl.forecast(
            wl.Network(activation, width=width, weight_std=1.3, centered=True),
            mixture,
            steps,
            method="linearized",
        )
        for name in "labels", "init":
            np.testing.assert_allclose(curve.terms[name], limit.terms[name], rtol=0, atol=1e-9)
        assert curve.test_loss is None


@pytest.mark.parametrize(
    ("activation", "widths", "w"),
    [("sin", [500] * 3, 1), ("tanh", [150, 800, 300], 1.3), ("relu", [600, 200], 1.5)],
)
def test_linearized_matches_the_finite_tangent_kernel(activation, widths, w):
    net, mixture = (
        wl.Network(activation, width=widths, weight_std=w, centered=True),
        wl.GaussianMixture(260, 250, 0.5),
    )
    times, losses = np.array([0.2, 0.5, 1, 2]) / wl.coefficients(net).kappa2, []
    for seed in range(40):
        data, layers = drawn(net, mixture, seed)
        model = Perceptron(layers, data.X, CPU)
        residuals = model.forward()[0, :, 0] - data.y
        values, vectors = np.linalg.eigh(model.tangent_kernel())
        losses.append(
            np.exp(-2 * np.outer(times, values)) @ np.square(residuals @ vectors) / (2 * data.n)
        )
    mean, error = np.mean(losses, axis=0), np.std(losses, axis=0) / np.sqrt(len(losses))
    curve = wl.forecast(net, mixture, 100 * times, lr=0.01, method="linearized")
    assert np.all(np.abs(curve.train_loss - mean) < 4 * error)
    with pytest.warns(wl.RegimeWarning, match="infinite-width"):
        limit = wl.forecast(net, mixture, 100 * times, lr=0.01)
    assert np.any(np.abs(limit.train_loss - mean) > 8 * error)  # so the test tells them apart


@pytest.mark.parametrize(
    ("net", "options"),
    [
        ({}, {}),
        ({"centered": True, "bias_std": 1}, {}),
        ({"centered": True}, {"ridge": 1}),
        ({"centered": True}, {"discrete": True}),
    ],
)
def test_linearized_points_other_networks_to_the_scale_model(net, options):
    with pytest.raises(wl.InputError, match="scale_model"):
        wl.forecast(
            wl.Network("relu", 2, width=99, **net),
            wl.GaussianMixture(200, 200, 1),
            method="linearized",
            **options,
        )


def test_linearized_checks_its_convergence():
    with pytest.warns(wl.AccuracyWarning, match="linearised loss"):
        wl.forecast(
            wl.Network("sin", 2, width=99, centered=True),
            wl.GaussianMixture(200, 200, 1),
            method="linearized",
            rtol=1e-18,
        )
