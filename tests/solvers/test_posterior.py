import pickle

import numpy as np
import pytest
from oracles import assert_near, random_data
from scipy import linalg, optimize, stats

import widelimit as wl

NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.3)
BOTH_SOLVERS = pytest.mark.parametrize("solver", ["dense", "lanczos"])


def by_cholesky(data, output, noise, scale=1, origin=0, kernel=wl.ck):
    """One output's mean, covariance and likelihood."""
    K, n = scale * kernel(NET, np.vstack([data.X, data.X_test])), data.n
    A, y = K[:n, :n] + noise * np.eye(n), data.y.reshape(n, -1)[:, output] - origin
    learn = linalg.cho_solve(linalg.cho_factor(A), K[:n, n:]).T
    likelihood = stats.multivariate_normal(cov=A).logpdf(y)
    return origin + learn @ y, K[n:, n:] - learn @ K[:n, n:], likelihood


def assert_as_by_cholesky(found, data, tolerance, kernel=wl.ck):
    m, likelihood = len(data.X_test), 0
    priors = np.broadcast(found.noise, found.scale, found.prior_mean, data.y[0])
    for output, (*prior, _) in enumerate(priors):
        mean, covariance, part = by_cholesky(data, output, *prior, kernel)
        likelihood += part
        assert_near(found.mean.reshape(m, -1)[:, output], mean, tolerance)
        std, bars = np.sqrt(np.diag(covariance)), found.error_bar.get("std", 0 * found.std)
        allowed = tolerance * std.max() + bars.reshape(m, -1)[:, output]
        assert np.all(np.abs(found.std.reshape(m, -1)[:, output] - std) <= allowed)
        assert_near(pickle.loads(pickle.dumps(found)).cov(output), covariance, tolerance)
    bar = found.error_bar.get("log_marginal_likelihood", 0)
    assert found.log_marginal_likelihood == pytest.approx(likelihood, rel=1e-10, abs=1.5 * bar)


@pytest.mark.parametrize("prior", ["fitted", "network"])
@pytest.mark.parametrize("rows_at_once", [5, 100])
@pytest.mark.parametrize(
    ("kernel", "noise", "classes"), [("ck", 0.1, 0), ("ntk", 0, 2), ("ck", "auto", 3)]
)
def test_against_cholesky(kernel, noise, classes, rows_at_once, prior, monkeypatch, rng):
    monkeypatch.setattr("widelimit._solvers.regression.conditioning.MOST_ROWS", rows_at_once)
    data = random_data(rng, n=50, classes=classes)
    found = wl.posterior(NET, data, kernel=kernel, noise=noise, prior=prior)
    assert_as_by_cholesky(found, data, 1e-10, getattr(wl, kernel))


@pytest.mark.parametrize("kernel", ["ck", "ntk"])
def test_under_the_networks_own_prior_the_noise_is_a_ridge(kernel, rng):
    data = random_data(rng)
    found = wl.posterior(NET, data, kernel=kernel, noise=0.3, prior="network")
    assert (found.noise, found.scale, found.prior_mean) == (0.3, 1, 0)
    assert_near(found.mean, wl.predict(NET, data, data.X_test, kernel=kernel, ridge=0.3), 1e-9)
    assert_near(found.cov(), found.cov(1), 0)


@pytest.mark.parametrize("unit", [0.5, 300])
@pytest.mark.parametrize(
    ("prior", "noise"), [("fitted", "auto"), ("fitted", 0.02), ("fitted", 0), ("network", "auto")]
)
def test_the_scale_and_the_noise_are_the_likeliest(prior, noise, unit, rng):
    data = random_data(rng, n=60, p=3)
    y = unit * (1 + data.y[:, 0] + 0.1 * rng.standard_normal(60))
    data, noise = wl.Dataset(data.X, y, data.X_test), noise if noise == "auto" else noise * unit**2
    origin = y.mean() if prior == "fitted" else 0

    def chosen(logs):
        values = unit**2 * np.exp(logs)
        return values[0] if noise == "auto" else noise, values[1] if prior == "fitted" else 1

    best = optimize.minimize(
        lambda logs: -by_cholesky(data, 0, *chosen(logs), origin)[2], [-2, 0], method="Nelder-Mead"
    )
    found = wl.posterior(NET, data, noise=noise, prior=prior)
    assert (found.noise, found.scale) == pytest.approx(chosen(best.x), rel=1e-3)
    assert found.log_marginal_likelihood >= -best.fun - 1e-8


@BOTH_SOLVERS
def test_intervals_cover_targets_of_any_origin_and_unit(solver, rng):
    X = rng.normal(size=(1300, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=1300)
    origins, units = [0, 0, 0, 0, 0, 1e4, -50], [1e-3, 0.1, 1, 7, 1e3, 1, 1e-3]
    y = origins + units * y[:, None]
    found = wl.posterior(NET, wl.Dataset(X[:300], y[:300]), X[300:], solver=solver)
    misses = found.mean - y[300:]
    covered = (np.abs(misses) < 1.96 * np.sqrt(found.std**2 + found.noise)).mean(axis=0)
    r2 = 1 - np.square(misses).mean(axis=0) / y[300:].var(axis=0)
    assert 0.92 < covered.min() <= covered.max() < 0.98
    assert r2.min() > 0.85
    assert np.ptp(r2) < 1e-6


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_a_given_noise_is_in_the_targets_units(unit, rng):
    data = clean_and_noisy(rng, n=60)
    data = wl.Dataset(data.X, unit * data.y, data.X_test)
    chosen = wl.posterior(NET, data)
    given = wl.posterior(NET, data, noise=chosen.noise)
    for name in "mean", "std", "scale":
        assert_near(
            getattr(given, name) / getattr(chosen, name), 1 + 0 * getattr(chosen, name), 1e-6
        )


@pytest.mark.parametrize("noise", [0.25, "auto"])
def test_lanczos_states_its_error(noise, rng):
    data = random_data(rng, n=900, m=60, p=6)
    data = wl.Dataset(data.X, 3 * data.y + 0.5 * rng.standard_normal((900, 2)), data.X_test)
    found = wl.posterior(NET, data, noise=noise, solver="lanczos")
    bars, best = found.error_bar, wl.posterior(NET, data, noise=noise)
    for output, prior in enumerate(np.broadcast(found.noise, found.scale, found.prior_mean)):
        mean, covariance, _ = by_cholesky(data, output, *prior)
        for name, exact in ("mean", mean), ("std", np.sqrt(np.diag(covariance))):
            misses = np.abs(getattr(found, name)[:, output] - exact)
            assert np.all(misses <= 1.5 * bars[name][:, output] + 1e-11)
        assert_near(found.mean[:, output], mean, 1e-4)
        assert_near(found.cov(output), covariance, 1e-4)
    assert bars["std"].max() < 0.01 * best.std.max()
    assert bars["log_marginal_likelihood"] < 0.02 * data.n
    for name in "log_marginal_likelihood", "noise", "scale":
        miss = np.abs(getattr(found, name) - getattr(best, name))
        assert np.all(miss <= 1.5 * bars[name])
        assert np.all(1.5 * bars[name] < 0.1 * np.abs(getattr(found, name)))


@BOTH_SOLVERS
def test_variances_on_training_rows_without_noise_are_not_negative(solver, rng):
    data = random_data(rng)
    found = wl.posterior(NET, data, np.vstack([data.X, data.X[:1]]), noise=0, solver=solver)
    assert_near(found.mean[:-1], data.y, 1e-8)
    assert 0 <= found.std.min() <= found.std.max() < 1e-6
    assert found.cov(0).diagonal().min() >= 0


@BOTH_SOLVERS
def test_repeated_rows(solver, rng):
    data = random_data(rng, n=60, p=2)
    X, y = np.vstack([data.X, data.X[:20]]), np.vstack([data.y, data.y[:20]])
    twins = wl.Dataset(X, y, data.X_test)
    with pytest.raises(wl.InputError, match=r"20 repeated rows.*at least (\S+)\.$") as caught:
        wl.posterior(NET, twins, noise=0, solver=solver)
    advised = float(str(caught.value).split()[-1][:-1])
    assert np.isfinite(wl.posterior(NET, twins, noise=advised, solver=solver).std).all()
    found, once = (wl.posterior(NET, each, solver=solver) for each in (twins, data))
    for name in "mean", "std", "noise", "log_marginal_likelihood":
        assert_near(getattr(found, name), getattr(once, name), 1e-12)
    assert_near(found.cov(1), once.cov(1), 1e-12)
    conflicting = wl.Dataset(X, y + 0.1 * rng.standard_normal(y.shape), data.X_test)
    found = wl.posterior(NET, conflicting, solver=solver)
    assert 0.005 < found.noise.min() <= found.noise.max() < 0.04
    assert_as_by_cholesky(found, conflicting, 1e-4)


def test_copies_do_not_hide_the_noise_when_one_repeat_differs(rng):
    X = rng.standard_normal((100, 2))
    y = X[:, 0] + 0.5 * rng.standard_normal(100)
    X, y = np.vstack([X, X, X, X[:1]]), np.r_[y, y, y, y[0] + 0.5]
    assert wl.posterior(NET, wl.Dataset(X, y), X[:1]).noise == pytest.approx(0.25, rel=0.3)


def test_classes_that_agree_by_chance_are_not_copies(rng):
    X = rng.integers(0, 2, (200, 2))
    data = wl.Dataset(X, rng.random(200) < 0.15 + 0.7 * X[:, 0], [[0, 0], [1, 1]])
    assert wl.posterior(NET, data).mean == pytest.approx([-0.7, 0.7], abs=0.2)


@BOTH_SOLVERS
def test_zero_targets_and_rows(solver):
    found = wl.posterior(
        wl.Network("relu", 1),
        wl.Dataset(np.eye(3), np.zeros(3)),
        np.zeros((1, 3)),
        prior="network",
        solver=solver,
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
        wl.posterior(linear, data, noise=1e-11, prior="network")
    with pytest.raises(wl.InputError, match="prior must be"):
        wl.posterior(NET, data, prior="flat")
    with pytest.raises(wl.InputError, match=r"all the same.*prior='network'"):
        wl.posterior(NET, wl.Dataset(data.X, np.full(data.n, 0.1)), data.X)
    with pytest.raises(wl.InputError, match="Rescale them"):
        wl.posterior(NET, wl.Dataset(data.X, 1e-200 * data.y), data.X)


@BOTH_SOLVERS
@pytest.mark.parametrize("noise", ["auto", 0, 0.1, [0.1, 0]])
def test_a_constant_output_among_others(noise, solver, rng):
    data = random_data(rng)
    data = wl.Dataset(data.X, np.c_[data.y[:, 0], np.full(data.n, 0.3)], data.X_test)
    found = wl.posterior(NET, data, noise=noise, solver=solver)
    assert_near(found.mean[:, 1], np.full(len(data.X_test), 0.3), 1e-12)
    assert found.std[:, 1].max() < np.sqrt(0.1 / data.n)  # the error of a mean of such noise


@pytest.mark.parametrize("noise", ["auto", 1e-6])
def test_targets_without_noise_on_a_singular_kernel(noise, rng):
    X = rng.standard_normal((60, 3))
    y, linear = 40 + X @ [1, 2, 3], wl.Network("linear", 1, bias_std=1)
    found = wl.posterior(linear, wl.Dataset(X[:50], y[:50]), X[50:], noise=noise)
    assert_near(found.mean, y[50:], 1e-7)
    assert_near(found.cov().diagonal(), found.std**2, 1e-6)


def test_a_network_without_biases_reaches_a_target_far_from_zero(rng):
    X = rng.standard_normal((150, 3))
    y = 150 + 4 * X[:, 0]
    found = wl.posterior(wl.Network("relu", 2), wl.Dataset(X[:100], y[:100]), X[100:])
    assert np.square(found.mean - y[100:]).mean() < 0.01 * y.var()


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


@BOTH_SOLVERS
@pytest.mark.parametrize("noise", ["auto", "each", [0.01, 0.4]])
def test_each_output_has_its_own_noise(noise, solver, rng):
    data = clean_and_noisy(rng)
    data = wl.Dataset(data.X, data.y, data.X_test[:30])
    found = wl.posterior(NET, data, noise=noise, solver=solver)
    assert_as_by_cholesky(found, data, 1e-4)
    if noise == "auto" and solver == "dense":
        alone = [wl.posterior(NET, wl.Dataset(data.X, y, data.X_test)).noise for y in data.y.T]
        assert found.noise == pytest.approx(alone)
    with pytest.raises(wl.InputError, match="output is needed"):
        found.cov()


def test_intervals_cover_a_clean_output_and_a_noisy_one(rng):
    data = clean_and_noisy(rng)
    found = wl.posterior(NET, data)
    inside = np.abs(found.mean - data.y_test) < 1.96 * np.sqrt(found.std**2 + found.noise)
    assert inside.mean(axis=0) == pytest.approx([0.95, 0.95], abs=0.04)
