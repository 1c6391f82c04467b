from unittest import mock

import numpy as np
import pytest
from helpers import traced_peak
from oracles import assert_near, linear_dynamics, mean_loss, random_data

import widelimit as wl
from widelimit._solvers import lanczos

NET = wl.Network("relu", 3, weight_std=2**0.5, bias_std=0.1)

LOSSES = ("train_loss", "test_loss")


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("method", ["kernel", "equivalent"])
def test_dense_matches_matrix_functions(method, ridge, discrete, rng):
    data, steps = random_data(rng, p=150), [0, 1, 2, 51, np.inf]
    K, ntk = (wl.kernels if method == "kernel" else wl.equivalent_kernels)(
        NET, np.vstack([data.X, data.X_test])
    )
    max_lr = 2 / (np.linalg.eigvalsh(ntk[:30, :30])[-1] + ridge)
    options = {"lr": 0.9 * max_lr, "ridge": ridge, "discrete": discrete}
    curve = wl.forecast(NET, data, steps, method=method, **options)
    assert curve.max_lr == pytest.approx(max_lr, rel=1e-12)
    assert curve.test_error is None
    assert not curve.stderr
    for i, step in enumerate(steps):
        mean, cov = linear_dynamics(K, ntk, data, step, **options)
        assert curve.train_loss[i] == pytest.approx(
            mean_loss(mean[:30], cov[:30, :30], data.y), rel=1e-10, abs=1e-13
        )
        assert curve.terms["labels"][i] == pytest.approx(
            mean_loss(mean[:30], [[0]], data.y), rel=1e-10, abs=1e-13
        )
        assert curve.test_loss[i] == pytest.approx(
            mean_loss(mean[30:], cov[30:, 30:], data.y_test), rel=1e-10
        )
        np.testing.assert_allclose(
            wl.predict(NET, data, data.X_test, step, method=method, **options),
            mean[30:],
            atol=1e-10,
        )


@pytest.mark.parametrize("classes", [2, 4])
def test_error_rates_match_simulated_outputs(classes, rng):
    data = random_data(rng, n=60, m=25, classes=classes)
    curve = wl.forecast(NET, data, [0, 30, np.inf])
    assert curve.test_error[0] == curve.ensemble_error[0] == pytest.approx(1 - 1 / classes)
    K, ntk = wl.kernels(NET, np.vstack([data.X, data.X_test]))
    for i in 1, 2:
        mean, cov = linear_dynamics(K, ntk, data, curve.steps[i], curve.lr)
        noise = np.sqrt(np.diag(cov)[60:, None]) * rng.standard_normal((20000, *mean[60:].shape))
        for outputs, error, tolerance in (
            (mean[60:] + noise, curve.test_error, 2e-3),
            (mean[60:], curve.ensemble_error, 1e-12),
        ):
            wrong = (
                np.sign(outputs[..., 0]) != data.y_test
                if classes == 2
                else outputs.argmax(-1) != data.y_test.argmax(-1)
            )
            assert error[i] == pytest.approx(wrong.mean(), abs=tolerance)


def test_mean_reduction_rescales_lr_and_ridge(rng):
    for data in random_data(rng), wl.GaussianMixture(30, 200, 1):
        mean = wl.forecast(NET, data, 9, lr=0.03, ridge=0.01, reduction="mean")
        total = wl.forecast(NET, data, 9, lr=0.001, ridge=0.3)
        np.testing.assert_allclose(mean.test_loss, total.test_loss, rtol=1e-12)
        assert mean.max_lr == pytest.approx(30 * total.max_lr)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": [np.inf]},
        {"steps": [0, 1, 77, 5000, np.inf], "discrete": True},
        {"steps": 300, "ridge": 2.0},
        {"dtype": "float32"},
    ],
)
def test_lanczos_means_match_dense(digits, options):
    exact, found = (
        wl.forecast(NET, digits, solver=s, subtract_init=True, **options)
        for s in ("dense", "lanczos")
    )
    assert found.lr == pytest.approx(exact.lr, rel=1e-6)
    np.testing.assert_allclose(found.train_loss, exact.train_loss, rtol=0, atol=1e-5 * 0.45)
    assert_near(found.test_loss, exact.test_loss, 1e-5)
    np.testing.assert_allclose(
        found.ensemble_error, exact.ensemble_error, atol=1.01 / len(digits.X_test)
    )
    assert np.array_equal(found.test_error, found.ensemble_error)
    assert not found.stderr


def test_lanczos_predictions_match_dense(digits):
    exact, found = (wl.predict(NET, digits, digits.X_test, solver=s) for s in ("dense", "lanczos"))
    assert_near(found, exact, 1e-5)


@pytest.mark.parametrize("method", ["kernel", "equivalent"])
def test_probe_estimates_have_honest_standard_errors(method, digits):
    data = (
        digits.subset(330)
        if method == "kernel"
        else wl.GaussianMixture(400, 300, 4).sample(200, seed=0)
    )
    steps = [0, 3, 30, 300, 3000, np.inf]
    exact = wl.forecast(NET, data, steps, method=method, solver="dense")
    assert not exact.stderr
    curves = [
        wl.forecast(NET, data, steps, method=method, solver="lanczos", seed=seed)
        for seed in range(16)
    ]
    for name in (*LOSSES, "test_error"):
        values = np.array([getattr(curve, name) for curve in curves])
        stated = np.array([curve.stderr[name] for curve in curves])
        assert np.all(np.abs(values - getattr(exact, name)) <= 4 * stated), name
        assert stated.max() <= 0.01 * values.max()
        ratio = values.std(axis=0, ddof=1)[1:4] / np.sqrt(np.square(stated).mean(axis=0))[1:4]
        assert np.all((ratio > 0.5) & (ratio < 1.6)), (name, ratio)
    assert np.array_equal(
        curves[0].test_loss,
        wl.forecast(NET, data, steps, method=method, solver="lanczos").test_loss,
    )


def test_tiles_are_recomputed_within_a_small_budget(rng):
    data = random_data(rng, n=3500, m=100, p=30, outputs=1)
    expected = wl.forecast(NET, data, 30, subtract_init=True)
    with wl.config(memory="20MB"):  # the triangle alone is 49 MB
        found, peak = traced_peak(lambda: wl.forecast(NET, data, 30, subtract_init=True))
    assert peak < 20e6
    assert_near(found.test_loss, expected.test_loss, 1e-9)


def test_full_memory_warns_of_a_missed_tolerance_and_refuses_a_wrong_result(rng):
    data = random_data(rng, n=1500, m=10, p=3, outputs=1)
    options = {"steps": [np.inf], "subtract_init": True}
    with wl.config(memory="1.5MB"):
        with pytest.raises(wl.MemoryBudgetError, match="Lanczos filled its memory"):
            wl.forecast(NET, data, **options)
        with pytest.warns(wl.AccuracyWarning, match="Lanczos filled its memory"):
            found = wl.forecast(NET, data, **options, ridge=10, rtol=1e-12)
    assert_near(found.test_loss, wl.forecast(NET, data, **options, ridge=10).test_loss, 0.05)


def test_auto_turns_to_dense_when_lanczos_is_slow(rng):
    data = random_data(rng, n=1100, m=10, p=2, outputs=12)
    with mock.patch.object(lanczos, "lanczos_curve", wraps=lanczos.lanczos_curve) as tried:
        auto = wl.forecast(NET, data, [np.inf], subtract_init=True)
    dense = wl.forecast(NET, data, [np.inf], subtract_init=True, solver="dense")
    tried.assert_called_once()
    assert np.array_equal(auto.test_loss, dense.test_loss)
