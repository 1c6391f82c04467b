"""The layer recursion for the coefficients, and the spikes that they give.

Each function runs as plain Python for one network, and is compiled by Numba for a batch, so they
stay together in this file and use only `math` and tuples. The small α₀ and β₀ are carried through
the layers as sums of non-negative terms, never found by subtraction.

With q the variance, k the covariance and d = q − k, F(k) = E σσ, D = F′ and H = F″, a layer needs

    mean, F(k) − mean², D(k), H(k)·d, F(q) − F(k) − D(k)·d, D(q) − D(k) − H(k)·d

which the code calls mean, covariance, slope, bend, remainder and slope_remainder. The terms of
second order also need, with ∂ for the derivative by the variance of one of the two inputs,

    mean·∂mean, ∂covariance, ∂D(k)·d, ∂H(k)·d², H′(k)·d², dVar σ/dq, q·dD(q)/dq

or mean_shift, covariance_shift, slope_shift, bend_shift, twist, growth and slope_growth. Together
they are its `Expectations`. `w2` and `b2` are the variances of a layer's weights and bias.
"""

import math

from widelimit._types import Array

Expectations = tuple[float, ...]
State = tuple[float, ...]
EXPECTATIONS = 13  # their number

# The fields of a State. The last four are derivatives by a row's ‖x‖²/p: of the CK's and the NTK's
# diagonal entries, and then of their other entries.
CK_CONSTANT, NTK_CONSTANT, ALPHA0, ALPHA1, BETA0, BETA1, ALPHA2, ALPHA3, BETA2, BETA3 = range(10)
ALPHA4, BETA4, ALPHA5, BETA5 = range(10, 14)
# Kinds of layer, numbered as in _core.LAYERS. The others are found by quadrature.
LINEAR, HINGE, ERF, SIN, COS = 2, 3, 4, 6, 7
CLOSED_FORMS = (LINEAR, HINGE, ERF, SIN, COS)
LOG_2, LOG_2PI = math.log(2), math.log(2 * math.pi)
# How many rows are longer, on average, than the longest of the median sample and of one in 100.
USUAL, RARE = LOG_2, 0.01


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
    bend = even * half_tangent
    return (
        math.sqrt(even * q),
        k * (odd + even * (arc - rho / (1 + sine))),
        odd + even * arc,
        bend,
        q * even * cubic_remainder(angle, -1.0),
        even * (angle - half_tangent),
        even / 2,
        -even * rho * rho / (2 + 2 * sine),
        -bend * rho / 2,
        -bend / (2 + 2 * rho),
        bend * rho / (1 + rho),
        odd + even * (math.pi / 2 - 1),
        0.0,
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
        0.0,
        -slope * z0 / 2,
        -slope * along / 2,
        -1.5 * slope * along * along * z0,
        slope * along * along * (1 + 2 * z0 * z0),
        unit / c1 * unit / math.pi,
        -(k + d) / (k + d + 0.25) * unit / c1 / math.pi,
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
    damping, slope, bend = math.exp(-q), fade * other, fade * own * d
    covariance = fade * (odd if is_sine else math.expm1(-k) * math.expm1(-k) / 2)
    return (
        0.0 if is_sine else math.exp(-q / 2),
        covariance,
        slope,
        bend,
        own * quadratic + other * cubic,
        other * quadratic + own * cubic,
        0.0 if is_sine else -0.5 * damping,
        -0.5 * covariance,
        -0.5 * slope * d,
        -0.5 * bend * d,
        slope * d * d,
        damping * (damping if is_sine else -math.expm1(-q)),
        damping * damping * (-q if is_sine else q),
    )


def closed_form(kind: int, parameter: float, k: float, d: float) -> Expectations:
    if kind == LINEAR:
        return 0.0, k, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0
    if kind == HINGE:
        return hinge(parameter, k, d)
    if kind == ERF:
        return error_function(k, d)
    return wave(kind == SIN, k, d)


def input_state(w2: float, b2: float) -> State:
    return b2, b2, 0.0, w2, 0.0, w2, 0.0, 0.0, 0.0, 0.0, w2, w2, 0.0, 0.0


def next_state(state: State, expected: Expectations, w2: float, b2: float, centered: bool) -> State:
    """The state after one more layer, by the recursion in docs/formulas.md."""
    k, theta, alpha0, alpha1, beta0, beta1, alpha2, alpha3, beta2, beta3 = state[:10]
    alpha4, beta4, alpha5, beta5 = state[10:]
    mean, covariance, slope, bend, remainder, slope_remainder = expected[:6]
    mean_shift, covariance_shift, slope_shift, bend_shift, twist, growth, slope_growth = expected[
        6:
    ]
    if centered:
        mean = mean_shift = 0.0
    d = alpha0 + alpha1 or 5e-324
    # How fast the inputs' covariance grows with G, and one's variance with its norm, in units of d.
    by_gram, by_norm = alpha1 / d, alpha4 / d
    linear_bend = bend * by_gram  # H α₁
    steepening = bend + slope_remainder  # D(q) − D(k)
    new_k = w2 * (covariance + mean * mean) + b2
    new0 = w2 * (remainder + slope * alpha0)
    new1 = w2 * slope * alpha1
    new2 = w2 * (slope * alpha2 + 0.25 * bend * alpha4 * by_norm)
    new3 = w2 * (slope * alpha3 + 0.5 * linear_bend * alpha1)
    new4 = w2 * (growth + 2.0 * mean_shift) * alpha4
    new5 = w2 * (slope * alpha5 + (covariance_shift + mean_shift) * alpha4)
    # What the product of D and the inputs' NTK adds to each β.
    more0 = slope * beta0 + steepening * (beta0 + beta1)
    more1, more2, more3 = slope * beta1, slope * beta2, slope * beta3 + linear_bend * beta1
    more4 = (slope + steepening) * beta4 + slope_growth * alpha4 / (k + d) * (theta + beta0 + beta1)
    more5 = slope * beta5
    if theta:  # the inputs have a constant part
        shared = alpha5 / d
        slope_by_norm = bend * shared + slope_shift * by_norm
        new2 += w2 * alpha5 * (slope_by_norm + slope_shift * by_norm)
        slope_by_norms = (
            bend * (alpha2 / d)
            + (twist * shared + 2.0 * bend_shift * by_norm) * shared
            + 0.25 * twist * by_norm * by_norm
        )
        more0 += theta * (slope_remainder + bend * (alpha0 / d))
        more1 += theta * linear_bend
        more2 += theta * slope_by_norms + 2.0 * slope_by_norm * beta5
        more3 += theta * (bend * (alpha3 / d) + 0.5 * twist * by_gram * by_gram)
        more5 += theta * slope_by_norm
    return (
        new_k,
        new_k + w2 * slope * theta,
        new0,
        new1,
        new0 + w2 * more0,
        new1 + w2 * more1,
        new2,
        new3,
        new2 + w2 * more2,
        new3 + w2 * more3,
        new4,
        new4 + w2 * more4,
        new5,
        new5 + w2 * more5,
    )


def spike(beta0: float, beta1: float, ratio: float, strength: float) -> float:
    """The eigenvalue split off by a term strength·vvᵀ/p with ‖v‖² = n, or −1 if there is none."""
    excess = strength - beta1
    if strength == 0 or abs(excess) * math.sqrt(ratio) <= beta1:
        return -1.0
    return beta0 + (ratio + beta1 / excess) * strength


def paired_strengths(state: State, p: float, snr: float) -> tuple[float, float]:
    """The strengths of the NTK's two terms in the plane of 1 and ψ: first the one nearer to 1."""
    beta2, beta5 = state[BETA2], state[BETA5]
    shift = snr / p if snr < p else 1.0  # the mean of ‖x‖²/p − 1, as far as the expansion reaches
    scatter = 1.0 + 2.0 * shift  # the variance of ψ over 2, and that of √p·G
    slope = beta5 + beta2 * shift
    ones = p * (state[NTK_CONSTANT] + shift * (beta5 + slope))
    ones += state[BETA3] * (scatter + p * shift * shift)
    norms, coupling = 2.0 * beta2 * scatter, slope * math.sqrt(2.0 * p * scatter)
    if not coupling:
        return ones, norms
    half = (ones - norms) / 2
    push = coupling * (coupling / (half + math.copysign(math.hypot(half, coupling), half)))
    return ones + push, norms - push


def longest_row(n: float, p: float, exceeded: float) -> float:
    """log(‖x‖²/p) for the longest of n normal rows, where `exceeded` rows are longer on average."""
    level = 2.0 * math.log1p(n / exceeded)
    deviations = math.sqrt(max(level - math.log(level) - LOG_2PI, 0.0))  # a normal tail's quantile
    return 3.0 * math.log1p(deviations * math.sqrt(2.0 / p) / 3.0)  # ‖x‖^⅔ is nearly normal


def row_spike(state: State, n: float, p: float, snr: float) -> float:
    """The eigenvalue that the row with the largest diagonal entry splits off, or −1.

    The diagonal is taken for a power of ‖x‖². The row is that of the median sample. But the entry
    is at least half of what one sample in a hundred reaches, so that the default rate is stable.
    """
    beta0, beta1 = state[BETA0], state[BETA1]
    diagonal = state[NTK_CONSTANT] + beta0 + beta1
    power = state[BETA4] / diagonal
    usual, rare = abs(power) * longest_row(n, p, USUAL), abs(power) * longest_row(n, p, RARE)
    rise = power * math.log1p(min(snr / p, 1.0)) + max(usual, rare - LOG_2)
    return spike(beta0, beta1, n / p, diagonal * math.expm1(min(rise, 300.0)) * p / n)


def growth_power(state: State | Array) -> float | Array:
    """The power of a row's mean square with which the NTK's diagonal grows."""
    return state[BETA4] / (state[NTK_CONSTANT] + state[BETA0] + state[BETA1])


def is_steep(state: State | Array, p: float | Array) -> bool | Array:
    """Whether the NTK's diagonal grows too fast with a row's norm for `row_spike`'s power law."""
    power = growth_power(state)
    return (power > 2.0) & (50.0 * power * power > p)


def top_eigenvalue(state: State, n: float, p: float, snr: float) -> float:
    """The NTK's largest eigenvalue on a mixture, leaving out the longest row's if it `is_steep`."""
    theta, beta0, beta1, ratio = state[NTK_CONSTANT], state[BETA0], state[BETA1], n / p
    ones, norms = paired_strengths(state, p, snr)
    # The curves have their constant mode at the strength pθ, so that must be stable too.
    strongest = max(beta1 * (1.0 + snr), p * theta, ones, norms)
    root = 1.0 + math.sqrt(ratio)
    edge = beta0 + beta1 * root * root
    top = max(edge, spike(beta0, beta1, ratio, strongest))
    # This bound on what a row adds to the edge usually saves working that out.
    diagonal = theta + beta0 + beta1
    rise = abs(state[BETA4]) / diagonal * (snr / p + 10.0 / math.sqrt(p))
    if (rise < 1.0 and edge + 2.0 * rise * diagonal < top) or is_steep(state, p):
        return top
    return max(top, row_spike(state, n, p, snr))


def _as_state(s: Array) -> State:
    return s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11], s[12], s[13]


def advance_batch(states: Array, layers: Array, networks: Array, expected: Array) -> None:
    """One layer of many networks, in place.

    Rows of `layers` are (kind, parameter), with kind 0 to use `expected` and −1 to skip the
    network. Rows of `networks` are (w², b², centred).
    """
    for i in range(len(states)):
        if layers[i, 0] < 0:
            continue
        s, e = states[i], expected[i]
        state = _as_state(s)
        if layers[i, 0] > 0:
            found = closed_form(
                int(layers[i, 0]), layers[i, 1], s[CK_CONSTANT], s[ALPHA0] + s[ALPHA1]
            )
        else:
            found = (
                e[0],
                e[1],
                e[2],
                e[3],
                e[4],
                e[5],
                e[6],
                e[7],
                e[8],
                e[9],
                e[10],
                e[11],
                e[12],
            )
        for j, value in enumerate(
            next_state(state, found, networks[i, 0], networks[i, 1], networks[i, 2] > 0)
        ):
            s[j] = value


def top_eigenvalues(states: Array, mixtures: Array, result: Array) -> None:
    """Write to `result` the NTK's largest eigenvalue for each network on each mixture.

    Rows of `mixtures` are (n, p, snr).
    """
    for i in range(len(states)):
        state = _as_state(states[i])
        for j in range(len(mixtures)):
            n, p, snr = mixtures[j]
            result[i, j] = top_eigenvalue(state, n, p, snr)
