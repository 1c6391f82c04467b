"""method="equivalent" is right, or refuses."""

import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl

RELU = wl.Network("relu", 2, centered=True)
REFUSAL = "method='equivalent' is wrong.*covariance.*method='kernel'"


def held_out(X, y):
    return wl.Dataset(X[300:], y[300:], X[:300], y[:300])


def two_shapes(rng, n, contrast):
    kind, variances = np.arange(n) % 2, 1 + contrast * np.repeat([[1, -1], [-1, 1]], 50, axis=1)
    return held_out(rng.normal(size=(n, 100)) * np.sqrt(variances)[kind], kind)


@pytest.mark.parametrize(("n", "contrast"), [(3000, 0.8), (6000, 0.15)])
@pytest.mark.parametrize("net", [RELU, wl.Network("gelu", 3, bias_std=0.3)], ids=repr)
def test_classes_that_differ_in_covariance_are_refused(net, n, contrast, rng):
    data = two_shapes(rng, n, contrast)
    for call in (
        lambda: wl.forecast(net, data, [np.inf], method="equivalent"),
        lambda: wl.forecast(net, data, [np.inf], method="equivalent", kernel="ck"),
        lambda: wl.sweep([net], [data], 5, method="equivalent"),
        lambda: wl.predict(net, data, data.X_test, np.inf, method="equivalent"),
    ):
        with pytest.raises(wl.InputError, match=REFUSAL):
            call()


def test_a_product_of_features_is_seen_behind_a_linear_part(rng):
    X = rng.normal(size=(1300, 40))
    with pytest.raises(wl.InputError, match=REFUSAL):
        wl.forecast(RELU, held_out(X, X[:, 0] + X[:, 1] * X[:, 2]), method="equivalent")


def test_rows_that_are_far_from_orthogonal_are_refused(digits):
    with pytest.raises(wl.InputError, match=REFUSAL):
        wl.forecast(RELU, digits, method="equivalent")


def test_new_rows_of_another_scale_are_refused():
    net, data = wl.Network("erf", 2), wl.GaussianMixture(300, 200, 4).sample(50, seed=0)
    expected = wl.predict(net, data, data.X_test, np.inf)
    assert_near(wl.predict(net, data, data.X_test, np.inf, method="equivalent"), expected, 0.1)
    with pytest.raises(wl.InputError, match="new rows"):
        wl.predict(net, data, 4 * data.X_test, np.inf, method="equivalent")


def test_a_rate_that_would_diverge_is_refused():
    net = wl.Network(lambda x: 0.8 * x + 0.245 * (x**3 - 3 * x), 2)
    with pytest.raises(wl.InputError, match=REFUSAL):
        wl.forecast(net, wl.GaussianMixture(600, 300, 2), 5, method="equivalent")


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_the_dropped_terms_only_hasten_are_not_refused(seed):
    # The case that `widelimit reproduce du-1b` draws.
    net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(520, 500, 32)
    data, options = mixture.sample(200, seed=seed), {"lr": 0.01, "subtract_init": True}
    exact = wl.forecast(net, data, 100, **options)
    found = wl.forecast(net, data, 100, method="equivalent", **options)
    for name in "train_loss", "test_loss":
        gap = np.abs(getattr(found, name) - getattr(exact, name)).max()
        assert gap < 0.05 * exact.train_loss[0]


def test_what_it_gets_right_is_not_refused(rng, digits):
    # An odd network has no term of second order, and a linear one is its own equivalent.
    cases = (
        (wl.Network("erf", 2), two_shapes(rng, 900, 0.8)),
        (wl.Network("linear", 2), digits.subset(400)),
    )
    for net, data in cases:
        exact = wl.forecast(net, data, [0, 10, 100, 1000], subtract_init=True)
        found = wl.forecast(net, data, exact.steps, subtract_init=True, method="equivalent")
        assert_near(found.train_loss, exact.train_loss, 0.05)
        assert_near(found.test_loss, exact.test_loss, 0.05)
