import pickle

import numpy as np
import pytest
from oracles import assert_near, random_data
from scipy import linalg, stats

import widelimit as wl

NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.3)


def by_cholesky(data, noise, kernel=wl.ck, net=NET):
    K, n = kernel(net, np.vstack([data.X, data.X_test])), data.n
    A = K[:n, :n] + noise * np.eye(n)
    learn = linalg.cho_solve(linalg.cho_factor(A), K[:n, n:]).T
    likelihood = stats.multivariate_normal(cov=A).logpdf(data.y.T).sum()
    return learn @ data.y, K[n:, n:] - learn @ K[:n, n:], likelihood


@pytest.mark.parametrize("rows_at_once", [5, 100])
@pytest.mark.parametrize(
    ("kernel", "noise", "classes"), [("ck", 0.1, 0), ("ntk", 0, 2), ("ck", "auto", 3)]
)
def test_against_cholesky(kernel, noise, classes, rows_at_once, monkeypatch, rng):
    monkeypatch.setattr("widelimit._solvers.regression.conditioning.MOST_ROWS", rows_at_once)
    data = random_data(rng, n=50, classes=classes)
    found = wl.posterior(NET, data, kernel=kernel, noise=noise)
    mean, covariance, likelihood = by_cholesky(data, found.noise, getattr(wl, kernel))
    assert_near(found.mean, mean, 1e-10)
    assert_near(pickle.loads(pickle.dumps(found)).cov(), covariance, 1e-10)
    assert_near(found.std.T**2, np.diag(covariance) + 0 * mean.T, 1e-10)
    assert found.log_marginal_likelihood == pytest.approx(likelihood, rel=1e-10)
    assert_near(
        found.mean, wl.predict(NET, data, data.X_test, kernel=kernel, ridge=found.noise), 1e-9
    )


@pytest.mark.filterwarnings("ignore:The targets have a mean square")
@pytest.mark.parametrize("scale", [0.5, 1, 300])
def test_automatic_noise_is_the_likeliest(scale, rng):
    data = random_data(rng, n=80, p=3)
    data = wl.Dataset(data.X, scale * (data.y + 0.1 * rng.standard_normal((80, 2))), data.X_test)
    found = wl.posterior(NET, data)
    for other in [*found.noise * np.array([0.999, 1.001]), *np.geomspace(1e-5, 1e6, 23)]:
        assert by_cholesky(data, other)[2] < found.log_marginal_likelihood


@pytest.mark.parametrize("noise", [0.05, "auto"])
def test_lanczos_states_its_error(noise, rng):
    data = random_data(rng, n=900, m=60, p=6)
    found = wl.posterior(NET, data, noise=noise, solver="lanczos")
    exact, bars = wl.posterior(NET, data, noise=found.noise), found.error_bar
    for name in "mean", "std", "log_marginal_likelihood":
        assert np.all(
            np.abs(getattr(found, name) - getattr(exact, name)) <= 1.5 * bars[name] + 1e-12
        )
    assert_near(found.mean, exact.mean, 1e-4)
    assert bars["std"].max() < 0.01 * exact.std.max()
    assert bars["log_marginal_likelihood"] < 0.02 * data.n
    assert_near(found.cov(), exact.cov(), 1e-4)
    if noise == "auto":
        assert (
            abs(found.noise - wl.posterior(NET, data).noise)
            < 1.5 * bars["noise"]
            < 0.1 * found.noise
        )


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_variances_on_training_rows_without_noise_are_not_negative(solver, rng):
    data = random_data(rng)
    found = wl.posterior(NET, data, np.vstack([data.X, data.X[:1]]), noise=0, solver=solver)
    assert_near(found.mean[:-1], data.y, 1e-8)
    assert 0 <= found.std.min() <= found.std.max() < 1e-6
    assert found.cov().diagonal().min() >= 0


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_repeated_rows(solver, rng):
    data = random_data(rng, n=60, p=2)
    X, y = np.vstack([data.X, data.X[:20]]), np.vstack([data.y, data.y[:20]])
    twins = wl.Dataset(X, y, data.X_test)
    with pytest.raises(wl.InputError, match=r"20 repeated rows.*at least (\S+)\.$") as caught:
        wl.posterior(NET, twins, noise=0, solver=solver)
    advised = float(str(caught.value).split()[-1][:-1])
    assert np.isfinite(wl.posterior(NET, twins, noise=advised, solver=solver).std).all()
    with pytest.warns(wl.RegimeWarning, match="20 rows repeat"):
        found = wl.posterior(NET, twins, solver=solver)
    assert 0.5 < found.noise / wl.posterior(NET, data).noise < 2
    assert_near(found.mean, by_cholesky(twins, found.noise)[0], 1e-5)
    conflicting = wl.Dataset(X, y + 0.1 * rng.standard_normal(y.shape), data.X_test)
    assert 0.01 < wl.posterior(NET, conflicting, solver=solver).noise < 0.04


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_zero_targets_and_rows(solver):
    found = wl.posterior(
        wl.Network("relu", 1), wl.Dataset(np.eye(3), np.zeros(3)), np.zeros((1, 3)), solver=solver
    )
    assert (found.mean.tolist(), found.std.tolist()) == ([0], [0])


def test_refusals_and_warnings(rng):
    data, linear = random_data(rng), wl.Network("linear", 1, bias_std=1)
    with pytest.raises(wl.InputError, match="no test rows"):
        wl.posterior(NET, wl.Dataset(data.X, data.y))
    with pytest.raises(wl.InputError, match="noise, unless 'auto' or 'each', must be"):
        wl.posterior(NET, data, noise=-1)
    with pytest.raises(wl.InputError, match="singular to rounding"):
        wl.posterior(linear, data, noise=0)
    with pytest.warns(wl.AccuracyWarning, match="nearly singular"):
        wl.posterior(linear, data, noise=1e-11)


def test_targets_far_above_the_prior_draw_a_warning_whose_advice_works(rng):
    X = rng.standard_normal((80, 3))
    net, data = wl.Network("relu", 2, bias_std=0.5), wl.Dataset(X, 150 + 40 * X[:, 0]).split()
    with pytest.warns(wl.RegimeWarning, match=r"standardized\(targets=True\)"):
        wl.posterior(net, data)
    scaled = data.standardized(targets=True)
    assert_near(scaled.decode(wl.posterior(net, scaled).mean), data.y_test, 0.05)


def test_near_misses_are_told_the_right_call(rng):
    data, mlp = random_data(rng), wl.MLP("relu", 2, width=64)
    for call, advice in (
        (lambda: wl.posterior(mlp, data, noise=np.ones(data.n)), "one variance for all"),
        (lambda: wl.predict(mlp, data, data.X_test), "use posterior"),
        (lambda: wl.empirical_ntk(mlp, data), "Pass data.X"),
        (lambda: wl.MLP("relu", 2, width=64, init=(1.4, None), bias=False), "Give 0"),
    ):
        with pytest.raises(wl.InputError, match=advice):
            call()


def clean_and_noisy(rng, n=200):
    X = rng.standard_normal((n + 300, 2))
    y = np.tanh(X) + [0.03, 0.7] * rng.standard_normal(X.shape)
    return wl.Dataset(X[:n], y[:n], X[n:], y[n:])


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize("noise", ["each", [0.01, 0.4]])
def test_each_output_may_have_its_own_noise(noise, solver, rng):
    data = clean_and_noisy(rng)
    data = wl.Dataset(data.X, data.y, data.X_test[:30])
    found, likelihood = wl.posterior(NET, data, noise=noise, solver=solver), 0
    for output, own in enumerate(found.noise):
        alone = wl.Dataset(data.X, data.y[:, output], data.X_test)
        mean, covariance, part = by_cholesky(alone, own)
        likelihood += part
        assert_near(found.mean[:, output], mean, 1e-4)
        assert_near(found.std[:, output] ** 2, np.diag(covariance), 1e-3)
        assert_near(pickle.loads(pickle.dumps(found)).cov(output), covariance, 1e-3)
        if noise == "each" and solver == "dense":
            assert own == pytest.approx(wl.posterior(NET, alone).noise)
    bar = found.error_bar.get("log_marginal_likelihood", 0)
    assert found.log_marginal_likelihood == pytest.approx(likelihood, abs=1.5 * bar + 1e-6)
    with pytest.raises(wl.InputError, match="output is needed"):
        found.cov()


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_one_noise_for_unequal_outputs_draws_a_warning_whose_advice_works(solver, rng):
    data = clean_and_noisy(rng)
    with pytest.warns(wl.RegimeWarning, match="noise='each'"):
        assert isinstance(wl.posterior(NET, data, data.X[:1], solver=solver).noise, float)
    found = wl.posterior(NET, data, noise="each")
    inside = np.abs(found.mean - data.y_test) < 1.96 * np.sqrt(found.std**2 + found.noise)
    assert inside.mean(axis=0) == pytest.approx([0.95, 0.95], abs=0.04)
