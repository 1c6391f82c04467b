"""The layer recursion for the coefficients, and the spikes that they give.

Each function runs as plain Python for one network, and is compiled by Numba for a batch, so they
stay together in this file and use only `math` and tuples. Every sum has non-negative terms: the
small α₀ and β₀ are carried through the layers, never found by subtraction.

With q the variance, k the covariance and d = q − k, F(k) = E σσ, D = F′ and H = F″, a layer needs

    mean, F(k) − mean², D(k), H(k)·d, F(q) − F(k) − D(k)·d, D(q) − D(k) − H(k)·d, dVar σ/dq

These are its `Expectations`, which the code calls mean, covariance, slope, bend, remainder,
slope_remainder and growth. `w2` and `b2` are the variances of a layer's weights and bias.
"""

import math

from widelimit._types import Array

Expectations = tuple[float, float, float, float, float, float, float]
State = tuple[float, float, float, float, float, float, float, float, float, float, float]

# The fields of a State.
CK_CONSTANT, NTK_CONSTANT, ALPHA0, ALPHA1, BETA0, BETA1, ALPHA2, ALPHA3, BETA2, BETA3, ALPHA4 = (
    range(11)
)
# Kinds of layer, numbered as in _core.LAYERS. The others are found by quadrature.
LINEAR, HINGE, ERF, SIN, COS = 2, 3, 4, 6, 7
CLOSED_FORMS = (LINEAR, HINGE, ERF, SIN, COS)


def cubic_remainder(x: float, sign: float) -> float:
    """sinh x − x for sign 1, or x − sin x for sign −1, for 0 ≤ x ≤ 2."""
    total = 1.0
    for power in range(25, 3, -2):
        total = 1 + sign * total * x * x / (power * (power - 1))
    return total * x * x * x / 6


def hinge(slope: float, k: float, d: float) -> Expectations:
    """The expectations of ReLU and its relatives, which have this `slope` below zero."""
    q = k + d
    # For σ = Ax + B|x|, these are A² and 2B²/π.
    odd, even = (1 + slope) * (1 + slope) / 4, (1 - slope) * (1 - slope) / (2 * math.pi)
    rho = k / q
    sine = math.sqrt(d / q * (1 + rho))
    angle, arc = math.atan2(sine, rho), math.atan2(rho, sine)
    half_tangent = sine / (1 + rho)
    return (
        math.sqrt(even * q),
        k * (odd + even * (arc - rho / (1 + sine))),
        odd + even * arc,
        even * half_tangent,
        q * even * cubic_remainder(angle, -1.0),
        even * (angle - half_tangent),
        odd + even * (math.pi / 2 - 1),
    )


def error_function(k: float, d: float) -> Expectations:
    """The expectations of erf."""
    # F = (2/π) asin z with z = k/(q + ½), which is z0 at k and z1 at q; c0 and c1 are √(1 − z²).
    unit = 1 / (k + d + 0.5)
    z0, z1, step = k * unit, (k + d) * unit, d * unit
    c0, c1 = math.sqrt((d + 0.5) * unit * (1 + z0)), math.sqrt(0.5 * unit * (1 + z1))
    # This is asin z1 − asin z0, without cancellation.
    turn = math.atan2(step * ((z0 + z1) / (z1 * c0 + z0 * c1)), c0 * c1 + z0 * z1)
    half_sine = math.sin(turn / 2)
    slope, along = 2 / math.pi * unit / c0, step / (c0 * c0)
    rise = (z0 + z1) / (c0 + c1) * (2 * c0 + c1)
    return (
        0.0,
        2 / math.pi * math.atan2(z0, c0),
        slope,
        slope * along * z0,
        2 / math.pi * (cubic_remainder(turn, -1.0) + 2 * z0 / c0 * half_sine * half_sine),
        slope * along * (step / (c0 + c1)) * ((c0 * c0 + z0 * rise) / c1),
        unit / c1 * unit / math.pi,
    )


def wave(is_sine: bool, k: float, d: float) -> Expectations:
    """The expectations of sine or cosine."""
    # F is exp(−q) sinh k for sine and exp(−q) cosh k for cosine.
    fade, gone = math.exp(-d), -math.expm1(-d)
    odd = -math.expm1(-2 * k) / 2  # exp(−k) sinh k, so that 1 − odd is exp(−k) cosh k
    own, other = (odd, 1 - odd) if is_sine else (1 - odd, odd)
    quadratic = gone * gone / 2  # exp(−d) (cosh d − 1); the next is exp(−d) (sinh d − d)
    cubic = fade * cubic_remainder(d, 1.0) if d < 2 else (1 - fade * fade) / 2 - d * fade
    q = k + d
    return (
        0.0 if is_sine else math.exp(-q / 2),
        fade * (odd if is_sine else math.expm1(-k) * math.expm1(-k) / 2),
        fade * other,
        fade * own * d,
        own * quadratic + other * cubic,
        other * quadratic + own * cubic,
        math.exp(-q) * (math.exp(-q) if is_sine else -math.expm1(-q)),
    )


def closed_form(kind: int, parameter: float, k: float, d: float) -> Expectations:
    if kind == LINEAR:
        return 0.0, k, 1.0, 0.0, 0.0, 0.0, 1.0
    if kind == HINGE:
        return hinge(parameter, k, d)
    if kind == ERF:
        return error_function(k, d)
    return wave(kind == SIN, k, d)


def input_state(w2: float, b2: float) -> State:
    return b2, b2, 0.0, w2, 0.0, w2, 0.0, 0.0, 0.0, 0.0, w2


def next_state(state: State, expected: Expectations, w2: float, b2: float, centered: bool) -> State:
    """The state after one more layer, by the recursion in docs/formulas.md."""
    _, theta, alpha0, alpha1, beta0, beta1, alpha2, alpha3, beta2, beta3, alpha4 = state
    mean, covariance, slope, bend, remainder, slope_remainder, growth = expected
    d = max(alpha0 + alpha1, 5e-324)
    linear_bend = bend * (alpha1 / d)  # H α₁
    steepening = bend + slope_remainder  # D(q) − D(k)
    k = w2 * (covariance + (0.0 if centered else mean * mean)) + b2
    new0 = w2 * (remainder + slope * alpha0)
    new1 = w2 * slope * alpha1
    new2 = w2 * (slope * alpha2 + bend * alpha4 * (alpha4 / d) / 4)
    new3 = w2 * (slope * alpha3 + linear_bend * alpha1 / 2)
    from_constant = theta * (slope_remainder + bend * (alpha0 / d))
    return (
        k,
        k + w2 * slope * theta,
        new0,
        new1,
        new0 + w2 * (slope * beta0 + steepening * (beta0 + beta1) + from_constant),
        new1 + w2 * (slope * beta1 + linear_bend * theta),
        new2,
        new3,
        new2 + w2 * slope * beta2,
        new3 + w2 * (slope * beta3 + linear_bend * beta1),
        w2 * growth * alpha4,
    )


def spike(beta0: float, beta1: float, ratio: float, strength: float) -> float:
    """The eigenvalue split off by a term strength·vvᵀ/p with ‖v‖² = n, or −1 if there is none."""
    excess = strength - beta1
    if strength == 0 or abs(excess) * math.sqrt(ratio) <= beta1:
        return -1.0
    return beta0 + (ratio + beta1 / excess) * strength


def top_eigenvalue(
    beta0: float, beta1: float, ones: float, norms: float, ratio: float, snr: float
) -> float:
    """The NTK's largest eigenvalue, given the strengths of its terms along 1 and along ψ."""
    edge = (1 + math.sqrt(ratio)) * (1 + math.sqrt(ratio))
    return max(
        beta0 + beta1 * edge,
        spike(beta0, beta1, ratio, beta1 * (1 + snr)),
        spike(beta0, beta1, ratio, ones),
        spike(beta0, beta1, ratio, norms),
    )


def advance_batch(states: Array, layers: Array, networks: Array, expected: Array) -> None:
    """One layer of many networks, in place.

    Rows of `layers` are (kind, parameter), with kind 0 to use `expected` and −1 to skip the
    network. Rows of `networks` are (w², b², centred).
    """
    for i in range(len(states)):
        if layers[i, 0] < 0:
            continue
        s, e = states[i], expected[i]
        state = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10])
        if layers[i, 0] > 0:
            found = closed_form(
                int(layers[i, 0]), layers[i, 1], s[CK_CONSTANT], s[ALPHA0] + s[ALPHA1]
            )
        else:
            found = (e[0], e[1], e[2], e[3], e[4], e[5], e[6])
        for j, value in enumerate(
            next_state(state, found, networks[i, 0], networks[i, 1], networks[i, 2] > 0)
        ):
            s[j] = value


def top_eigenvalues(networks: Array, mixtures: Array, result: Array) -> None:
    """Write to `result` the NTK's largest eigenvalue for each network on each mixture.

    Rows of `networks` are (β₀, β₁, θ, β₂, β₃), and rows of `mixtures` are (n, p, snr).
    """
    for i in range(len(networks)):
        beta0, beta1, theta, beta2, beta3 = networks[i]
        for j in range(len(mixtures)):
            n, p, snr = mixtures[j]
            result[i, j] = top_eigenvalue(beta0, beta1, p * theta + beta3, 2 * beta2, n / p, snr)
