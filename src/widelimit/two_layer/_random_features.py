"""The unit bias and variance of random-features regression (docs/formulas.md).

These run as plain Python for a few points, and are compiled by Numba for a grid. `linear` and
`nonlinear` are the activation's variances c₂ and c⊥, and the other names are the symbols there.
"""

import math

from widelimit._types import Array


def ridgeless_root(gamma1: float, mu: float, linear: float, nonlinear: float) -> float:
    """The root u of q = μ, which without a ridge is a quadratic equation."""
    k = nonlinear + linear * (gamma1 - mu) / gamma1
    root = math.hypot(k, 2 * math.sqrt(mu * nonlinear / gamma1) * math.sqrt(linear))
    return 2 * mu / (k + root) if k >= 0 else gamma1 * (root - k) / (2 * nonlinear * linear)


def ridge_root(
    gamma1: float, gamma2: float, ridge: float, linear: float, nonlinear: float
) -> float:
    """The root u of q + δ = μ, by Newton's method from below.

    The left side is concave in u, so the steps never overshoot.
    """
    mu, g = min(1.0, gamma2), abs(1 - gamma2)
    u = gamma2 / (2 * ridge + 2 * (1 + gamma2) * (linear + nonlinear))
    for _ in range(3000):  # far from the root, each step multiplies u by at least 1.5
        p = gamma1 / (gamma1 + linear * u)
        root = math.sqrt(g * g + 4 * ridge * u)
        if root == 0:  # ridge·u has underflowed
            u *= 1e10
            continue
        rest = nonlinear * u + 2 * ridge * u / (g + root)
        excess = (gamma1 - mu) - gamma1 * p + rest if p < 0.5 else linear * u * p + rest - mu
        step = -excess / (nonlinear + linear * p * p + ridge / root)
        u += step
        if step <= 1e-9 * u:
            break
    return u


def unit_risk(
    gamma1: float, gamma2: float, ridge: float, linear: float, nonlinear: float
) -> tuple[float, float]:
    """b and v, for features with these linear and nonlinear variances."""
    variance = linear + nonlinear
    if variance == 0 or ridge > 1e150 * variance:
        return 1.0, 0.0
    ridge, linear, nonlinear = ridge / variance, linear / variance, nonlinear / variance
    mu, g = min(1.0, gamma2), abs(1 - gamma2)
    if ridge > 0:
        u = ridge_root(gamma1, gamma2, ridge, linear, nonlinear)
        delta = 2 * ridge * u / (g + math.sqrt(g * g + 4 * ridge * u))
    elif nonlinear == 0 and gamma1 <= mu:
        return 0.0, gamma1 / (1 - gamma1) if gamma1 < 1 else math.inf
    elif gamma2 == 1:
        return math.inf, math.inf
    else:
        u, delta = ridgeless_root(gamma1, mu, linear, nonlinear), 0.0
    p = gamma1 / (gamma1 + linear * u)
    a, c = delta + (1 - mu), delta + (gamma2 - mu)
    e, fitted = u * (nonlinear + linear * p * p), linear * u * p
    denominator = e * (a + c) + a * c
    b = p * (e + c * p) / denominator
    v = ((nonlinear * u + fitted) * e + c * fitted * fitted / gamma1) / denominator
    return b, v


def unit_risks(
    gamma1: Array,
    gamma2: Array,
    ridge: Array,
    linear: Array,
    nonlinear: Array,
    bias: Array,
    variance: Array,
) -> None:
    """Write `unit_risk` at each point to `bias` and `variance`."""
    for i in range(len(bias)):
        bias[i], variance[i] = unit_risk(
            float(gamma1[i]),
            float(gamma2[i]),
            float(ridge[i]),
            float(linear[i]),
            float(nonlinear[i]),
        )
