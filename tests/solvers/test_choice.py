"""Each quick path against plain linear algebra, and the hand-over where it would be wrong."""

import logging
import math

import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl
from widelimit._backends import CPU
from widelimit._descriptions.network import lower
from widelimit._kernels.exact import exact_kernel
from widelimit._runtime.memory import accounting
from widelimit._solvers import budget, dense, neighbours
from widelimit._solvers.cholesky import factor_of
from widelimit._solvers.regression import left_out, model, tiled_fit
from widelimit._solvers.regression.distinct_rows import distinct_rows
from widelimit.estimators import NTKClassifier, NTKRegressor, NTKRegressorCV

NET = wl.Network("relu", 3, bias_std=0.5)
PLAIN = {"standardize": False, "fit_intercept": False}


def table(n, p=4, noise=0.2, outputs=1):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n + 200, p))
    y = np.sin(X[:, :outputs] * 2) + X[:, -1:] / 2 + noise * rng.standard_normal((n + 200, outputs))
    return X[:n], y[:n].squeeze(), X[n:], y[n:].squeeze()


def ridge_regression(X, y, Z, ridge, weights=1.0, net=NET):
    penalty = np.diag(np.full(len(X), ridge / weights))
    return wl.ntk(net, Z, X) @ np.linalg.solve(wl.ntk(net, X) + penalty, y)


@pytest.fixture
def told(caplog):
    caplog.set_level(logging.INFO, "widelimit")
    return caplog


@pytest.fixture
def no_eigenvectors(monkeypatch):
    decompose = dense.decompose

    def only_small(kernel, start):
        assert len(kernel) <= 200
        return decompose(kernel, start)

    monkeypatch.setattr(dense, "decompose", only_small)


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(budget, "LARGE", 100)


@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_a_given_ridge_takes_a_factor(ridge, no_eigenvectors):
    (X, y, Z, _), weights = table(500), np.linspace(0.5, 2, 500)
    fitted = NTKRegressor(ridge=ridge, **PLAIN).fit(X, y, weights)
    mean, deviation = fitted.predict(Z, return_std=True)
    assert_near(mean, ridge_regression(X, y, Z, ridge, weights), 1e-9)
    learned = ridge_regression(X, np.eye(500), Z, ridge, weights)
    change = learned @ wl.ck(NET, X) - 2 * wl.ck(NET, Z, X)
    assert_near(deviation**2, wl.ck(NET, Z).diagonal() + (learned * change).sum(axis=1), 1e-7)


def test_a_factor_in_panels_is_the_whole_one(monkeypatch):
    monkeypatch.setattr("widelimit._backends.cpu.WHOLE_FACTOR", 50)
    monkeypatch.setattr("widelimit._backends.cpu.PANEL", 32)
    for n in 96, 110:
        matrix = wl.ntk(NET, table(n)[0])
        assert_near(CPU.cholesky(matrix.copy()), np.linalg.cholesky(matrix), 1e-12)
    matrix[-1, -1] = 0
    assert CPU.cholesky(matrix) is None


def test_a_singular_kernel_goes_on_to_the_eigenvectors(told):
    X, y, Z, _ = table(300)
    fitted = NTKRegressor("linear", 1, bias_std=0, ridge=0, **PLAIN).fit(X, y)
    assert_near(fitted.predict(Z), Z @ np.linalg.lstsq(X, y, rcond=None)[0], 1e-9)
    assert "by an eigendecomposition" in told.text


@pytest.mark.parametrize("centred", [False, True])
def test_a_factor_leaves_rows_out_as_the_eigenvectors_do(centred):
    X, y, *_ = table(260, outputs=2)
    rows = distinct_rows(np.r_[X, X[:40]], np.r_[y, -y[:40]], np.linspace(1, 2, 300))
    rows, roots = rows._replace(centred=centred, recurrence=0.1), np.sqrt(rows.weights)
    matrix = roots[:, None] * wl.ntk(NET, rows.X) * roots
    exact = left_out.decomposed(matrix, rows, CPU)
    ridge = exact.ridges[28]
    fit = left_out.factored_fit(factor_of(matrix.copy(), ridge, CPU), rows, ridge)
    assert_near(fit.errors, exact.errors()[:, 28], 1e-9)
    assert fit.recurring == pytest.approx(exact.recurring_errors()[28])
    assert_near(fit.outputs, exact.outputs(1 / (np.linalg.eigvalsh(matrix) + ridge)), 1e-9)


@pytest.mark.parametrize("noise", [0, 0.02, 0.3, 30])
@pytest.mark.parametrize("kernel", [wl.ntk, wl.ck])
def test_a_few_factors_find_the_best_ridge(noise, kernel):
    X, y, *_ = table(700, 3, noise)
    rows, matrix = distinct_rows(X, y[:, None], np.ones(700)), kernel(NET, X)
    exact = left_out.decomposed(matrix, rows, CPU)
    fits = left_out.fits_near_the_best(matrix.copy, rows, exact.ridges, CPU)
    assert min(each.criterion for each in fits.values()) < 1.02 * exact.errors().sum(axis=0).min()
    assert len(fits) <= 12


def test_a_search_by_factors_chooses_as_well_as_one_by_eigenvectors(monkeypatch):
    X, y, *_ = table(700)
    quick = NTKRegressorCV(depths=(1, 4), bias_stds=(0.5,)).fit(X, y)
    monkeypatch.setattr("widelimit._solvers.regression.search.EVERY_RIDGE_ROWS", 700)
    exact = NTKRegressorCV(depths=(1, 4), bias_stds=(0.5,)).fit(X, y)
    np.testing.assert_allclose(quick.cv_results_["error"], exact.cv_results_["error"], rtol=0.02)
    assert quick.best_score_ == pytest.approx(exact.best_score_, rel=0.03)


def test_float32_tiles_give_the_exact_fit(all_are_large, no_eigenvectors, told):
    X, y, Z, _ = table(1700, 10)
    fitted = NTKRegressor(**PLAIN).fit(X, y)
    assert (fitted.solver_, "Float32" in told.text) == ("lanczos", False)
    assert_near(fitted.predict(Z), ridge_regression(X, y, Z, fitted.ridge_), 2e-5)


def test_a_precise_product_errs_only_by_the_rounding_of_the_entries():
    X, y, *_ = table(1700, 10)
    kernel = exact_kernel(lower(wl.Network("relu", 2)), "ntk", X, CPU)
    rounded, block = kernel.as_float32(), y.reshape(-1, 1)
    entries = (kernel.dense() - rounded.offset).astype(np.float32).astype(float) + rounded.offset
    with accounting(), rounded.prepared(10**9):
        plain, precise = (f(block) for f in (rounded.matmul, rounded.precise_matmul))
    assert np.abs(precise - entries @ block).max() < np.abs(plain - entries @ block).max() / 100


def test_a_residual_that_rounding_leaves_is_refined(all_are_large, monkeypatch, told):
    monkeypatch.setattr(tiled_fit, "DEFAULT_RTOL", 1e-9)
    X, y, Z, _ = table(600, 10)
    fitted = NTKRegressor(ridge=0.1, solver="lanczos", **PLAIN).fit(X, y)
    assert "Refining" in told.text
    assert_near(fitted.predict(Z), ridge_regression(X, y, Z, 0.1), 1e-8)


def test_a_kernel_that_float32_cannot_resolve_gets_float64(all_are_large, told):
    X, y, Z, _ = table(400, 2)
    fitted = NTKRegressor("erf", ridge=1e-6, solver="lanczos", **PLAIN).fit(X, y)
    assert "float64 ones take over" in told.text
    net = wl.Network("erf", 3, bias_std=0.5)
    assert_near(fitted.predict(Z), ridge_regression(X, y, Z, 1e-6, net=net), 1e-3)


def test_slow_lanczos_hands_a_fit_to_factors(monkeypatch, no_eigenvectors, told):
    monkeypatch.setattr(model, "USUAL_BLOCKS", 1)
    monkeypatch.setattr("widelimit._solvers.choice.PATIENCE", 0.01)
    X, y, Z, _ = table(2100, 2, noise=0)
    fitted = NTKRegressor(**PLAIN).fit(X, y)
    assert (fitted.solver_, "takes over" in told.text) == ("dense", True)
    assert_near(fitted.predict(Z), ridge_regression(X, y, Z, fitted.ridge_), 1e-8)


def test_probabilities_from_a_factor_are_those_from_all_the_rows():
    X, y, Z, _ = table(2200)
    order = np.argsort(y)  # so that the last rows are not typical
    quick, exact = (
        NTKClassifier(ridge=0.5, time=time, solver="dense").fit(X[order], y[order] > 0)
        for time in (math.inf, 1e9)
    )
    assert_near(quick.decision_function(Z), exact.decision_function(Z), 1e-8)
    assert_near(quick.predict_proba(Z), exact.predict_proba(Z), 0.02)


@pytest.mark.parametrize(
    ("noise", "outputs", "options"),
    [
        (0.2, 1, {}),
        (0.2, 2, {}),
        (0.2, 1, {"noise": 0.05}),
        (0.2, 1, {"prior": "network"}),
        (0, 1, {}),
    ],
)
def test_a_large_posterior_is_exact_at_a_nearly_likeliest_noise(
    noise, outputs, options, all_are_large, request
):
    X, y, Z, t = table(1200, noise=noise, outputs=outputs)
    data = wl.Dataset(X, y, Z, t, task="regression")
    best = wl.posterior(NET, data, solver="dense", **options).log_marginal_likelihood
    request.getfixturevalue("no_eigenvectors")
    found = wl.posterior(NET, data, **options)
    assert best - 0.7 * outputs < found.log_marginal_likelihood <= best + 1e-3
    fitted = (np.full(outputs, each)[-1] for each in (found.scale, found.noise, found.prior_mean))
    (scale, variance, mean), last = fitted, y.reshape(1200, -1)[:, -1]
    cross = scale * wl.ck(NET, Z, X)
    solved = np.linalg.solve(scale * wl.ck(NET, X) + variance * np.eye(1200), cross.T).T
    covariance = scale * wl.ck(NET, Z) - solved @ cross.T
    assert_near(found.mean.reshape(200, -1)[:, -1], mean + solved @ (last - mean), 1e-7)
    assert_near(found.std.reshape(200, -1)[:, -1] ** 2, covariance.diagonal(), 1e-6)
    assert_near(found.cov(outputs - 1), covariance, 1e-6)


def crowded_table():
    """Few features, with some rows repeated under other targets."""
    X, y, Z, t = table(1300, 3)
    return wl.Dataset(np.r_[X, X[:20]], np.r_[y, y[20:40]], Z, t)


@pytest.mark.parametrize("options", [{}, {"ridge": 1e-3}, {"steps": [10, 1e6, math.inf]}])
def test_davidson_gives_the_exact_curve(options, all_are_large, told):
    data, options = crowded_table(), {"subtract_init": True} | options
    found = wl.forecast(NET, data, solver="lanczos", **options)
    assert "near neighbours precondition" in told.text
    exact = wl.forecast(NET, data, solver="dense", **options | {"steps": found.steps})
    for name in "train_loss", "test_loss":
        assert_near(getattr(found, name), getattr(exact, name), 3e-5)


def test_a_useless_preconditioner_costs_only_time(all_are_large, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        neighbours.Neighbours, "solve", lambda _, r, shift: rng.normal(size=r.shape)
    )
    data = crowded_table()
    found, exact = (
        wl.forecast(NET, data, [100, 3e5], subtract_init=True, solver=solver)
        for solver in ("lanczos", "dense")
    )
    assert_near(found.test_loss, exact.test_loss, 3e-5)
