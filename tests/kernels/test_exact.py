import mpmath as mp
import numpy as np
import pytest
from oracles import FUNCTIONS, assert_near, slow_kernels

import widelimit as wl


def awkward_rows(rng, p=5):
    """Unequal norms; duplicate and zero rows; parallel and opposite ones, exactly and nearly."""
    a, b, c = rng.standard_normal((3, p))
    return np.array([a, a, 0.5 * a, a + 1e-3 * b, -a, -a + 1e-2 * c, 0.2 * b, 1.5 * c, 0 * a])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_zero_row(name, rng):
    X, y = rng.standard_normal((6, 4)), rng.standard_normal(6)
    X[2] = 0
    curve = wl.forecast(wl.Network(name, 3), wl.Dataset(X, y, X, y), [0, 10, np.inf])
    assert np.isfinite([curve.train_loss, curve.test_loss]).all()
    if FUNCTIONS[name][0](np.zeros(1)) == 0 and name != "linear":  # it alone cannot be fitted
        assert curve.train_loss[-1] == pytest.approx(y[2] ** 2 / 12)


@pytest.mark.parametrize(
    ("name", "depth", "w", "b"),
    [("relu", 60, 1, 0.1), ("relu", 15, 15, 0), ("relu", 1000, 1, 0), ("cos", 5, 1, 0)],
)
def test_extreme_kernels_match_high_precision(name, depth, w, b, rng):
    X = rng.standard_normal((2, 6))
    X *= np.sqrt(6) / np.linalg.norm(X, axis=1, keepdims=True)
    with mp.workdps(80):
        w2, b2 = mp.mpf(w) ** 2, mp.mpf(b) ** 2
        q, k = w2 + b2, w2 * (X[0] @ X[1] / 6) + b2
        ntk = k
        for _ in range(depth):
            angle = mp.acos(k / q)
            if name == "relu":
                q, k, slopes = (
                    q / 2,
                    (q * mp.sin(angle) + (mp.pi - angle) * k) / (2 * mp.pi),
                    0.5 - angle / (2 * mp.pi),
                )
            else:
                q, k, slopes = (
                    mp.exp(-q) * v for v in (mp.cosh(q) - 1, mp.cosh(k) - 1, mp.sinh(k))
                )
            q, k = w2 * q + b2, w2 * k + b2
            ntk = k + w2 * slopes * ntk
    found = wl.kernels(wl.Network(name, depth, weight_std=w, bias_std=b, centered=name == "cos"), X)
    np.testing.assert_allclose(found.ck[0], [float(q), float(k)], rtol=0, atol=1e-11 * float(q))
    assert abs(found.ntk[0, 1] - float(ntk)) <= 1e-11 * found.ntk[0, 0]


@pytest.mark.parametrize(("w", "b", "centered"), [(1.3, 0.0, False), (1.1, 0.3, True)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_activation_matches_quadrature(name, w, b, centered, rng):
    X = awkward_rows(rng)
    found = wl.kernels(wl.Network(name, 2, weight_std=w, bias_std=b, centered=centered), X)
    for actual, expected in zip(found, slow_kernels([name] * 2, X, w, b, centered), strict=True):
        assert_near(actual, expected, 1e-9)
        assert np.array_equal(actual, actual.T)


@pytest.mark.parametrize(
    ("names", "w"),
    [
        (["tanh"] * 3, 1),
        (["tanh"] * 3, 2),
        (["tanh"] * 3, 3),
        (["elu"] * 3, 2),
        (["tanh", "relu", "elu", "erf", "abs"], 1.5),
    ],
)
def test_steep_kinked_and_mixed_layers(names, w, rng):
    X = awkward_rows(rng)
    net = wl.Network(names, weight_std=w, bias_std=0.1)
    expected = slow_kernels(names, X, w, 0.1)
    for dtype, tolerance in ("float64", 1e-9), ("float32", 1e-3):
        for whole, cross, slow in zip(
            wl.kernels(net, X, dtype=dtype),
            wl.kernels(net, X[:4], X[1:], dtype=dtype),
            expected,
            strict=True,
        ):
            assert_near(whole, slow, tolerance)
            assert_near(cross, slow[:4, 1:], tolerance)


@pytest.mark.parametrize("p", [1, 3, 40])
@pytest.mark.parametrize("name", ["relu", "erf", "gelu"])
def test_callables_match_closed_forms(name, p, rng):
    # Few features give many nearly parallel rows, which take the longer series and quadrature.
    X = np.vstack([awkward_rows(rng, p), rng.standard_normal((20 if p == 1 else 150, p))])
    series, closed = (
        wl.kernels(wl.Network(a, 3, weight_std=1.4, bias_std=0.1), X)
        for a in (FUNCTIONS[name][0], name)
    )
    assert_near(series.ck, closed.ck, 1e-9)
    assert_near(series.ntk, closed.ntk, 1e-9)


def test_kinks_away_from_zero(rng):
    # clip(x, -1, 1) is odd, so opposite rows must give exactly opposite kernels.
    X = awkward_rows(rng)
    found = wl.kernels(wl.Network(lambda x: np.clip(x, -1, 1), 1, weight_std=2), X)
    scale = 2 * np.linalg.norm(X[0]) / np.sqrt(X.shape[1])
    inside = mp.erf(1 / scale / mp.sqrt(2))
    variance = scale**2 * inside - 2 * scale * mp.npdf(1 / scale) + 1 - inside
    assert found.ck[0, 0] == pytest.approx(4 * float(variance), rel=1e-11)
    assert found.ntk[0, 0] == pytest.approx(4 * float(variance + inside * scale**2), rel=1e-10)
    assert found.ntk[0, 4] == pytest.approx(-found.ntk[0, 0], rel=1e-10)


@pytest.mark.parametrize("n", [1, 513, 1031])
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_tiles_agree_with_single_entries(name, n, rng):
    net, X = wl.Network(name, 2, bias_std=0.2), rng.standard_normal((n, 20))
    whole = wl.kernels(net, X)
    some = rng.integers(n, size=7)
    assert_near(whole.ntk[np.ix_(some, some)], wl.ntk(net, X[some]), 1e-10)
    assert_near(whole.ck[some], wl.ck(net, X[some], X), 1e-10)
    assert np.array_equal(whole.ntk, whole.ntk.T)
    for threads in 1, 3:
        with wl.config(threads=threads):
            assert_near(wl.ntk(net, X), whole.ntk, 1e-13)


def test_the_unused_half_of_a_diagonal_tile_does_no_harm(rng):
    # On a line, most entries are out of the series' reach, and those below the diagonal stay unset.
    X = rng.standard_normal((64, 1))
    series, closed = (
        wl.ntk(wl.Network(a, 3, bias_std=0.3), X) for a in (FUNCTIONS["relu"][0], "relu")
    )
    assert_near(series, closed, 1e-9)
