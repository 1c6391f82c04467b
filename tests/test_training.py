import numpy as np
import pytest
from oracles import FUNCTIONS, assert_near, random_data

import widelimit as wl
from widelimit._backends import CPU
from widelimit._descriptions.schedule import Clock
from widelimit._training.descent import Descent
from widelimit._training.runs import Run

infinite_width = pytest.mark.filterwarnings("ignore:This is the infinite-width curve")


def drawn(net, data, seed=0, lr=1.0):
    clock = Clock(np.arange(2), lr, np.inf, True, lr, 0.0)
    return Run(net, data, clock, False, np.dtype(float), "cpu").draw(seed, CPU)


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
    data, layers = drawn(net, random_data(rng, n=6, p=3), lr=lr)
    arrays = [array for layer in layers for array in (layer.weights, layer.bias)]
    deviations = [value for scale in net.standard_scales(3, lr) for value in scale[::2]]
    start = [array.copy() for array in arrays]

    def outputs():
        h = data.X
        for layer in layers[:-1]:
            h = function(h @ layer.weights.T + layer.bias) - layer.centre
        return h @ layers[-1].weights.T + layers[-1].bias

    initial = outputs()

    def loss():
        moved = sum(
            np.square((a - a0) / s).sum()
            for a, a0, s in zip(arrays, start, deviations, strict=True)
        )
        return (np.square(outputs() - initial - data.y).sum() + ridge * moved) / 2

    descent = Descent(layers, data.X, data.y, CPU, subtract_init=True, decay=lr * ridge)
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
        descent.residuals()
        descent.step()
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


@pytest.mark.parametrize(
    "activation", [["sin"] * 3, ["relu", "tanh"], ["cos", "erf"], ["linear"] * 2]
)
@pytest.mark.parametrize("sizes", [(2080, 2000, 0.5), (500, 500, 32), (100, 900, 3)])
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
        descent = Descent(layers, data.X, data.y[:, None], CPU)
        residuals = descent.residuals()[:, 0].copy()
        values, vectors = np.linalg.eigh(descent.tangent_kernel())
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


@pytest.mark.parametrize(
    ("net", "options"),
    [
        (wl.Network("sin", 2, width=400, centered=True), {"lr": 0.08}),
        (
            wl.Network("sin", 2, width=400, centered=True),
            {"lr": 30, "ridge": 1e-3, "reduction": "mean"},
        ),
        # Here a constant mode that kept the copy's own pace would be four times too slow.
        (wl.Network("erf", 1, width=400, bias_std=2), {"lr": 5e-5}),
    ],
)
def test_scale_model_matches_real_training(net, options):
    mixture, steps = wl.GaussianMixture(400, 300, 1), [0, 4, 12, 30]
    real = wl.train(net, mixture, steps, repeats=150 if net.bias_std else 12, **options)
    model = wl.forecast(net, mixture, steps, method="scale_model", rtol=0.06, **options)
    for name in "train_loss", "test_loss":
        error = np.hypot(real.stderr[name], model.stderr[name])
        assert np.all(np.abs(getattr(model, name) - getattr(real, name)) < 4 * error)
        assert np.all(error < 0.15 * getattr(real, name))


@pytest.mark.parametrize(
    ("sizes", "cause"), [((60, 5000, 1), "n=60"), ((5000, 5000, 1000), "snr=1000")]
)
def test_scale_model_says_when_nothing_can_shrink(sizes, cause):
    with pytest.raises(wl.InputError, match=f"nothing to shrink.*{cause}"):
        wl.forecast(
            wl.Network("sin", 2, width=5000), wl.GaussianMixture(*sizes), 10, method="scale_model"
        )
