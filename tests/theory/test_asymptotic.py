import functools
import warnings
from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest

import widelimit as wl
from widelimit._runtime.notices import without_notices

pytestmark = pytest.mark.usefixtures("high_precision", "closed_form_anywhere")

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
    points += ([(0, 1 - 1 / c, 0)] if c > 1 else []) + (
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
@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
def test_curves_keep_their_tolerance(activation, n, p, snr):
    net = wl.Network(activation, 2, centered=True)
    times = TIMES[:-1] if (activation, n) == ("linear", p) else TIMES
    expected = np.array([exact_losses(wl.coefficients(net), n, p, snr, t) for t in times]).T
    for rtol in np.geomspace(1e-2, 1e-15, 27):
        with warnings.catch_warnings(record=True) as caught, without_notices():
            warnings.simplefilter("always", wl.AccuracyWarning)
            curve = wl.forecast(net, wl.GaussianMixture(n, p, snr), times, lr=1, rtol=rtol)
        assert not caught or rtol < 1e-11
        if not caught:
            np.testing.assert_allclose(
                [curve.train_loss, curve.test_loss], expected, rtol=rtol, atol=1e-290
            )


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
def test_interpolating_linear_regression_has_infinite_test_loss():
    curve = wl.forecast(wl.Network("linear", 1), wl.GaussianMixture(500, 500, 1), [1, np.inf])
    assert (curve.train_loss[1], curve.test_loss[1], curve.test_error[1]) == (0, np.inf, 0.5)
    assert curve.to_dict()["test_loss"][1] == "inf"


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
def test_ensemble_error_survives_an_underflowing_variance():
    net, mixture = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)
    errors = wl.forecast(net, mixture, [0, 1e-200, 1e-12], lr=0.01).ensemble_error
    assert errors == pytest.approx([0.5, errors[2], errors[2]], rel=1e-10)


def test_flow_depends_on_time_alone_and_warns_past_stability():
    net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(5200, 5000, 32)
    with pytest.warns(wl.RegimeWarning, match="would diverge") as caught:
        coarse = wl.forecast(net, mixture, 10, lr=0.1)
    assert caught[0].filename == __file__
    assert coarse.train_loss[-1] == pytest.approx(
        wl.forecast(net, mixture, 100, lr=0.01).train_loss[-1], rel=1e-12
    )
    with pytest.raises(wl.DivergenceError, match=r"max_lr=0\.07824"):
        wl.forecast(net, mixture, 10, lr=0.1, discrete=True)


def test_the_interpolation_peak_grows_as_the_root_of_any_time():
    net, mixture = wl.Network("linear", 2), wl.GaussianMixture(500, 500, 2)
    curve = wl.forecast(net, mixture, [1e100, 1e200, 1e280, np.inf])
    np.testing.assert_allclose(curve.test_loss / curve.test_loss[0], [1, 1e50, 1e90, np.inf])
    assert np.all(curve.ensemble_error == 0.5)
