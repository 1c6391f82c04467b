import functools

import mpmath as mp
import numpy as np
import pytest
from oracles import AT_HIGH_PRECISION

import widelimit as wl

pytestmark = pytest.mark.usefixtures("high_precision")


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
                wt * AT_HIGH_PRECISION[name][0](mp.sqrt(q) * x)
                for x, wt in zip(nodes, weights, strict=True)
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


def test_linear_layers_have_exactly_no_nonlinear_part():
    for activation in "linear", lambda x: 2 * x:
        found = wl.coefficients(wl.Network(activation, 3, bias_std=0.3))
        assert (found.alpha0, found.beta0) == (0, 0)


def test_deep_sigmoid_kernel_is_its_coefficients():
    net = wl.Network("sigmoid", 15)
    found, expected = wl.kernels(net, 2 * np.eye(4)), wl.coefficients(net)
    assert found.ntk[0, :2] == pytest.approx([expected.kappa2, expected.ntk_constant], rel=1e-10)
