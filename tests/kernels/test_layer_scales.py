"""Scales for each layer, an MLP's kernels, the readout alone, and every depth from one pass."""

import numpy as np
import pytest
from oracles import assert_near, linear_dynamics, mean_loss, random_data

import widelimit as wl
from widelimit._backends import CPU
from widelimit._descriptions.network import lower
from widelimit._kernels.depths import kernels_by_depth

UNEVEN = {"weight_std": [1.5, 0.8, 2.0], "bias_std": [0.0, 0.7, 0.2]}


def relu_kernels(X, layers):
    """By the arc-cosine formulas. Each layer is (w², b², the rate of its weights, of its bias)."""
    F, D, ntk = X @ X.T / X.shape[1], 0, 0
    for w2, b2, of_weights, of_bias in layers:
        K, ntk = w2 * F + b2, of_weights * F + of_bias + w2 * D * ntk
        scales = np.sqrt(np.outer(np.diag(K), np.diag(K)))
        angle = np.arccos(np.clip(K / scales, -1, 1)) * (1 - np.eye(len(K)))
        F = scales * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)
        D = (np.pi - angle) / (2 * np.pi)
    return K, ntk


def test_kernels_with_scales_for_each_layer(rng):
    X, net = rng.standard_normal((9, 4)), wl.Network("relu", **UNEVEN)
    expected = relu_kernels(X, [(w * w, b * b) * 2 for w, b in zip(*UNEVEN.values(), strict=True)])
    assert_near(np.array(wl.kernels(net, X)), expected, 1e-12)
    assert eval(repr(net), vars(wl)) == net
    assert [
        each.bias_lr for each in wl.Network("relu", width=9, **UNEVEN).standard_scales(4, 1)
    ] == [pytest.approx(b * b) for b in UNEVEN["bias_std"]]
    assert_near(wl.ck(net, np.zeros((1, 4))), [[4 * 0.49 / 2 + 0.04]], 1e-12)


def test_kernels_of_an_mlp(rng):
    X, net = rng.standard_normal((9, 4)), wl.MLP(width=[30, 20], bias=[True, False, True])
    layers = [(1 / 3, 1 / 12, 4, 1), (1 / 3, 0, 30, 0), (1 / 3, 1 / 60, 20, 1)]
    assert_near(np.array(wl.kernels(net, X)), relu_kernels(X, layers), 1e-12)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: wl.Network("relu", 3, weight_std=[1, 1, 1]), "4 with the readout"),
        (lambda: wl.Network("relu", 1, bias_std=[1, -1]), "bias_std must be"),
        (lambda: wl.ntk(wl.MLP(width=[4], norm="layer"), [[1]]), "a norm.*empirical_ntk"),
        (lambda: wl.ck(wl.MLP(width=[4], dropout=0.1), [[1]]), "dropout"),
        (lambda: wl.ck(wl.MLP(width=[4], inputs=2), [[1]]), "takes 2 features"),
        (lambda: wl.equivalent_kernels(wl.MLP(width=[4]), [[1]]), "must be a Network"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(wl.InputError, match=message):
        work()


@pytest.mark.parametrize("kernel", ["ntk", "ck"])
@pytest.mark.parametrize("centered", [False, True])
def test_the_theory_follows_the_exact_kernels(kernel, centered):
    scales = UNEVEN | ({"bias_std": 0} if centered else {})
    net, mixture = wl.Network("erf", centered=centered, **scales), wl.GaussianMixture(700, 900, 3)
    exact, *others = (
        wl.forecast(net, mixture, [0, 100, 1000, 5000], lr=0.001, kernel=kernel, method=method)
        for method in ("kernel", "equivalent", "asymptotic")
    )
    for curve in others:
        assert_near(curve.train_loss, exact.train_loss, 0.03)
        assert_near(curve.test_loss, exact.test_loss, 0.04)
    grid = wl.sweep([net], [mixture], exact.steps, lr=0.001, kernel=kernel)
    assert_near(grid[0, 0].test_loss, others[1].test_loss, 1e-9)


def test_real_training_follows_scales_for_each_layer(rng):
    data, net = random_data(rng, n=20), wl.Network("tanh", width=1500, **UNEVEN)
    options = {"steps": 20, "subtract_init": True}
    real = wl.train(net, data, **options, repeats=2)
    assert_near(real.train_loss, wl.forecast(net, data, **options, discrete=True).train_loss, 0.04)


@pytest.mark.parametrize(("n", "solver"), [(40, "dense"), (40, "lanczos"), (1100, "lanczos")])
@pytest.mark.parametrize("activation", ["relu", np.sign])
def test_training_the_readout_alone(activation, n, solver, rng):
    net, data = wl.Network(activation, 1, bias_std=0.3), random_data(rng, n=n, p=30)
    K = wl.ck(net, np.vstack([data.X, data.X_test]))
    mean, covariance = linear_dynamics(K, K, data, 3000, 1e-3, 0.1)
    options = {"lr": 1e-3, "ridge": 0.1, "kernel": "ck", "solver": solver}
    assert_near(wl.predict(net, data, data.X_test, 3000, **options), mean[n:], 1e-4)
    curve = wl.forecast(net, data, [0, 3000], **options)
    expected = mean_loss(mean[n:], covariance[n:, n:], data.y_test)
    error = 4 * curve.stderr.get("test_loss", np.zeros(2))[1] + 1e-9
    assert curve.test_loss[1] == pytest.approx(expected, abs=error)


def test_methods_that_train_every_layer_refuse_the_readout_alone(rng):
    net, recipe = wl.Network("erf", 1, width=9, centered=True), wl.Recipe(lr=1, epochs=1)
    for options in {"method": "scale_model"}, {"method": "linearized"}, {"recipe": recipe}:
        with pytest.raises(wl.InputError, match="trains every layer") as caught:
            wl.forecast(net, wl.GaussianMixture(200, 200, 1), kernel="ck", **options)
        assert caught.value.argument == "kernel"


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_one_pass_gives_every_depth(activation, rng):
    X, scales, seen = rng.standard_normal((21, 3)), {"weight_std": 1.3, "bias_std": 0.4}, []
    for depth, found in kernels_by_depth(
        lower(wl.Network(activation, 5, **scales)), X, (1, 2, 5), CPU
    ):
        expected = wl.kernels(wl.Network(activation, depth, **scales), X)
        assert_near([found["ck"], found["ntk"]], expected, 1e-10)
        seen.append(depth)
    assert seen == [1, 2, 5]
