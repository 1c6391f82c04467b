"""Values computed at 30 digits, and outputs of neural-tangents 0.6.5."""

import numpy as np
import pytest
from oracles import assert_near, mean_loss, reference

import widelimit as wl

PEER = reference("neural_tangents")
X, X_TEST = np.array(PEER["X_train"]), np.array(PEER["X_test"])


def peer_network(case):
    name = case["activation"]
    activation = wl.activations.leaky_relu(0.1) if name == "leaky_relu" else name
    return wl.Network(activation, case["depth"], weight_std=case["W_std"], bias_std=case["b_std"])


@pytest.mark.usefixtures("closed_form_anywhere")
@pytest.mark.parametrize("case", reference("deep"))
def test_coefficients_and_curves(case):
    net = wl.Network(**case["network"])
    found = wl.coefficients(net)
    for name, expected in case["coefficients"].items():
        assert getattr(found, name) == pytest.approx(expected, rel=1e-10, abs=1e-14), name
    mixture = wl.GaussianMixture(**case["mixture"])
    options = {"lr": case["lr"], "discrete": case["discrete"]}
    for curve in (
        wl.forecast(net, mixture, case["steps"], **options),
        wl.sweep([net], [mixture] * 2, case["steps"], **options)[0, 1],
    ):
        for name in "train_loss", "test_loss", "test_error", "ensemble_error":
            np.testing.assert_allclose(getattr(curve, name), case[name], rtol=1e-10, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("case", PEER["kernels"], ids=lambda case: case["id"])
def test_kernels_match_neural_tangents(case, dtype, tolerance):
    for name, rows in {
        "train_train": (X,),
        "test_train": (X_TEST, X),
        "test_test": (X_TEST,),
    }.items():
        found = wl.kernels(peer_network(case), *rows, dtype=dtype)
        assert found.ck.dtype == found.ntk.dtype == dtype
        assert_near(found.ck, case[f"nngp_{name}"], tolerance)
        assert_near(found.ntk, case[f"ntk_{name}"], tolerance)


@pytest.mark.parametrize("case", PEER["predictions"], ids=lambda case: case["id"])
def test_losses_match_neural_tangents(case, rng):
    net, y = peer_network(case), np.array(case["y_train"])
    y_test = rng.standard_normal((len(X_TEST), y.shape[1]))
    data = wl.Dataset(X, y, X_TEST, y_test)
    options = {"lr": 1 / y.size, "ridge": case["diag_reg"] * np.trace(wl.ntk(net, X)) / len(X)}
    steps = [np.inf if at["t"] is None else at["t"] for at in case["times"]]
    if options["lr"] < wl.forecast(net, data, 0, ridge=options["ridge"]).max_lr:
        check_peer_losses(case, net, data, steps, options)
    else:
        with pytest.warns(wl.RegimeWarning, match="would diverge"):
            check_peer_losses(case, net, data, steps, options)


def check_peer_losses(case, net, data, steps, options):
    curve = wl.forecast(net, data, steps, **options)
    for i, at in enumerate(case["times"]):
        train = mean_loss(np.array(at["train_as_test_mean"]), at["train_as_test_cov"], data.y)
        test = mean_loss(np.array(at["test_mean"]), at["test_cov"], data.y_test)
        assert curve.train_loss[i] == pytest.approx(train, rel=1e-9, abs=1e-13)
        assert curve.test_loss[i] == pytest.approx(test, rel=1e-9)
        assert_near(wl.predict(net, data, X_TEST, steps[i], **options), at["test_mean"], 1e-9)
