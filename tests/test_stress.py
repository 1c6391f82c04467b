"""Against mpmath, over the whole range of ratios, signals, times, scales and tolerances."""

import functools
import warnings
from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest

import widelimit as wl

pytestmark = pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
TIMES = [1e-3, 1, 1e3, 1e12, np.inf]
SIZES = [
    (1, 10**6, 1e6),
    (1, 10**6, 0),
    (500, 1000, 2**0.5),
    (1000, 1000, 1),
    (10**6 + 1, 10**6, 1e-3),
    (999, 1000, 1e6),
    (10**6, 1, 1e-3),
    (10**6, 1, 1e6),
    (3000, 1000, 0),
]


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(30):
        yield


@functools.cache
def _rule():
    """Gauss–Legendre panels on (0, π) that shrink fourfold towards each end."""
    nodes = mp.calculus.quadrature.GaussLegendre(mp.mp).calc_nodes(4, mp.mp.prec)
    marks = [mp.pi / 2 / 4**k for k in range(17)] + [0]
    half = [
        ((a + b + (a - b) * x) / 2, (a - b) * w / 2) for a, b in pairwise(marks) for x, w in nodes
    ]
    return [
        (mp.sin(phi / 2) ** 2, mp.cos(phi / 2) ** 2, w) for u, w in half for phi in (u, mp.pi - u)
    ]


def exact_losses(found, n, p, s, t):
    c, s, t = mp.mpf(n / p), mp.mpf(s), mp.mpf(t)
    root, (a0, a1, b0, b1) = (
        mp.sqrt(c),
        map(mp.mpf, (found.alpha0, found.alpha1, found.beta0, found.beta1)),
    )
    points = []  # of (x, its weight under MP, its weight under ν)
    for sine, cosine, w in _rule():
        x, arch = (1 - root) ** 2 + 4 * root * sine, 8 / mp.pi * sine * cosine * w
        points.append((x, arch / x, arch / ((1 - s * root) ** 2 + 4 * s * root * cosine)))
    points += [(0, 1 - 1 / c, 0)] * (c > 1) + (
        [(1 + c + c * s + 1 / s, 0, 1 - 1 / (c * s * s))] if c * s * s > 1 else []
    )
    train = margin = spread = 0
    for x, bulk, signal in points:
        value, labels = b0 + b1 * x, (bulk + s * signal) / (1 + s)
        r = 1 if value == 0 else 0 if t * value > 1000 else mp.exp(-t * value)
        g = (1 - r) / value if value else 0
        train += r * r * (labels + (a0 + a1 * x) * bulk)
        margin += b1 * c * s * g * signal
        spread += c * b1 * x * g * (b1 * g * labels + (b1 * g * (a0 + a1 * x) - 2 * a1) * bulk)
    return float(train / 2), float(((1 - margin) ** 2 + spread + a0 + a1) / 2)


@pytest.mark.parametrize("activation", ["linear", "relu"])
@pytest.mark.parametrize(("n", "p", "snr"), SIZES)
def test_curves_keep_their_tolerance(activation, n, p, snr):
    net = wl.Network(activation, 2, centered=True)
    times = TIMES[:-1] if (activation, n) == ("linear", p) else TIMES
    expected = np.array([exact_losses(wl.coefficients(net), n, p, snr, t) for t in times]).T
    for rtol in np.geomspace(1e-2, 1e-15, 27):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", wl.AccuracyWarning)
            curve = wl.forecast(net, wl.GaussianMixture(n, p, snr), times, lr=1, rtol=rtol)
        assert not caught or rtol < 1e-11
        if not caught:
            np.testing.assert_allclose(
                [curve.train_loss, curve.test_loss], expected, rtol=rtol, atol=1e-290
            )


def test_interpolating_linear_regression_has_infinite_test_loss():
    curve = wl.forecast(wl.Network("linear", 1), wl.GaussianMixture(500, 500, 1), [1, np.inf])
    assert (curve.train_loss[1], curve.test_loss[1], curve.test_error[1]) == (0, np.inf, 0.5)
    assert curve.to_dict()["test_loss"][1] == "inf"


EXACT = {
    "erf": (mp.erf, lambda x: 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)),
    "tanh": (mp.tanh, lambda x: mp.sech(x) ** 2),
    "sigmoid": (mp.sigmoid, lambda x: mp.sigmoid(x) * mp.sigmoid(-x)),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), mp.sigmoid),
    "elu": (lambda x: x if x > 0 else mp.expm1(x), lambda x: mp.exp(min(x, 0))),
}


@pytest.mark.parametrize("scale", [1e-4, 1e-2, 1, 30, 1e3])
@pytest.mark.parametrize("name", EXACT)
def test_moments_across_scales(name, scale):
    marks = sorted(
        {
            sign * m
            for sign in (1, -1)
            for m in (0, 2, 5, 13, *(k / scale for k in (1, 4, 16, 70) if k < scale))
        }
    )

    def mean(f):
        return mp.quad(lambda x: f(x) * mp.npdf(x), marks, method="gauss-legendre", maxdegree=4)

    value, slope = (lambda x, f=f: f(scale * x) for f in EXACT[name])
    centre, tilt = mean(value), mean(slope)
    found = wl.Activation(name).moments(scale)
    assert found.mean == pytest.approx(float(centre), rel=1e-10, abs=1e-25)
    assert found.slope_mean == pytest.approx(float(tilt), rel=1e-12, abs=0)
    small = 1e-6 if scale < 0.01 else 1e-10  # these are what a nearly linear function leaves over
    assert found.nonlinear_variance == pytest.approx(
        float(mean(lambda x: (value(x) - centre - scale * tilt * x) ** 2)), rel=small, abs=0
    )
    assert found.slope_variance == pytest.approx(
        float(mean(lambda x: (slope(x) - tilt) ** 2)), rel=small, abs=0
    )


def exact_recursion(name, depth, w, b, centered=False):
    """The recursion with its subtractions, at enough digits that they do no harm."""
    w2, b2 = mp.mpf(w) ** 2, mp.mpf(b) ** 2
    q, k = w2 + b2, b2
    kappa, theta, a1, b1 = q, k, w2, w2
    for _ in range(depth):
        if name == "relu":

            def expect(c, q=q):
                angle = mp.acos(c / q)
                return [
                    v / (2 * mp.pi)
                    for v in (
                        q * mp.sin(angle) + (mp.pi - angle) * c,
                        mp.pi - angle,
                        angle and 1 / (q * mp.sin(angle)),
                    )
                ]
        elif name == "erf":

            def expect(c, q=q):
                rest = (q + 0.5) ** 2 - c * c
                return [2 / mp.pi * v for v in (mp.asin(c / (q + 0.5)), rest**-0.5, c * rest**-1.5)]
        elif name == "cos":

            def expect(c, q=q):
                return [mp.exp(-q) * v for v in (mp.cosh(c) - centered, mp.sinh(c), mp.cosh(c))]
        else:  # a Hermite series, whose terms fall fast at these scales
            nodes, weights = _hermite_rule()
            values = [
                wt * EXACT[name][0](mp.sqrt(q) * x) for x, wt in zip(nodes, weights, strict=True)
            ]
            terms = [mp.fdot(values, row) ** 2 for row in _hermite_table()]

            def expect(c, q=q, terms=terms):
                return [
                    mp.fsum(
                        mp.ff(j, d) * t * (c / q) ** (j - d)
                        for j, t in enumerate(terms)
                        if j >= max(d, centered)
                    )
                    / q**d
                    for d in range(3)
                ]

        (Fq, Dq, _), (F, D, H) = expect(q), expect(k)
        q, k, new = w2 * Fq + b2, w2 * F + b2, w2 * D * a1
        kappa, theta, a1, b1 = (
            q + w2 * Dq * kappa,
            k + w2 * D * theta,
            new,
            new + w2 * (D * b1 + H * a1 * theta),
        )
    return {
        "tau2": q,
        "kappa2": kappa,
        "alpha0": q - k - a1,
        "alpha1": a1,
        "beta0": kappa - theta - b1,
        "beta1": b1,
    }


@functools.cache
def _hermite_rule():
    nodes = [mp.mpf(i) / 8 for i in range(-160, 161)]
    return nodes, [mp.npdf(x) / 8 for x in nodes]


@functools.cache
def _hermite_table():
    nodes = _hermite_rule()[0]
    rows = [[mp.mpf(1)] * len(nodes), nodes]
    for j in range(1, 90):
        rows.append(
            [
                (x * now - mp.sqrt(j) * old) / mp.sqrt(j + 1)
                for x, now, old in zip(nodes, rows[-1], rows[-2], strict=True)
            ]
        )
    return rows


@pytest.mark.parametrize(
    "case",
    [
        ("sigmoid", 15, 1, 0),
        ("relu", 60, 1, 0.1),
        ("cos", 5, 1, 0, True),
        ("relu", 15, 15, 0),
        ("relu", 1000, 1, 0),
        ("erf", 40, 0.7, 0.3),
        ("cos", 6, 1.2, 0.4),
        ("softplus", 4, 0.6, 0.3, True),
    ],
    ids=str,
)
def test_coefficients_where_subtraction_cancels(case):
    name, depth, w, b, *centered = case
    found = wl.coefficients(
        wl.Network(name, depth, weight_std=w, bias_std=b, centered=bool(centered))
    )
    with mp.workdps(70):
        for field, expected in exact_recursion(*case).items():
            assert getattr(found, field) == pytest.approx(float(expected), rel=1e-9, abs=0), field


def test_ensemble_error_survives_an_underflowing_variance():
    net, mixture = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)
    errors = wl.forecast(net, mixture, [0, 1e-200, 1e-12], lr=0.01).ensemble_error
    assert errors == pytest.approx([0.5, errors[2], errors[2]], rel=1e-10)


def test_a_smooth_series_ends_at_every_scale():
    for scale in np.linspace(0.8, 1.3, 12):
        assert not wl.Activation("softplus").hermite(2048, scale)[1000:].any()
