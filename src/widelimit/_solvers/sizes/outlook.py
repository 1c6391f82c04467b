"""How far the loss would fall with more rows, by the theory of kernel regression.

A kernel with the eigenvalues λ, fitted to n rows with the ridge z, learns the share λ/(λ + κ) of
the target's power v along each. With the noise σ², and γ = Σ λ²/(λ + κ)² / n,

    z = κ(n − Σ λ/(λ + κ))        loss = ½ (Σ v·κ²/(λ + κ)² + σ²)/(1 − γ)

The λ are fitted to a sample's eigenvalues. The sample leaves v and σ² open, so many are drawn, and
each is weighed by the likelihood of the sample's targets. docs/formulas.md has the steps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._solvers.modes import slices
from widelimit._types import Array

DISTANCES = np.linspace(0, math.log(16), 17)  # log(rows/n), at which the loss is found
LEAST = 1e-10  # of the mean eigenvalue; a sample's smaller ones are rounding
# The spectrum is a share of the trace at each of a grid of eigenvalues. The grid has this spacing
# in log λ, and goes this many times below the least κ of the sample.
SPACING, DEPTH = 0.4, 3000
# The sample is probed at complex ridges, whose angle near π resolves the spectrum's steps.
PROBES, ANGLE, LEAST_PROBE = 40, 2.6, 1e-4
# Where the sample is silent, a weak pull makes the shares go as λ to this power.
TAIL, PULL = 0.15, 0.003
NEWTON_STEPS, BISECTIONS = 40, 50
DRAWS = 3000
WANDER = 1.5  # the deviation of log(v/λ), over a unit of log λ
NOISES = 10**-2.5, 10**2.5  # the range of σ², over the power that is yet to be learnt
BANDS = 40  # of the sample's modes, within which the targets' expected power counts as equal
UNEVEN = 0.15  # the `unevenness` at which `evenness` is 1/e


class Sample(NamedTuple):
    """The modes of a kernel matrix, on some distinct rows.

    Attributes:
        eigenvalues: In ascending order.
        powers: The targets' summed squares along each mode.
        unevenness: The deviation over the rows of the logarithm of a row's variance given the rest.
    """

    eigenvalues: Array
    powers: Array
    unevenness: float


class Outlook(NamedTuple):
    """What the theory expects beyond n rows.

    Attributes:
        falls, deviations: The mean and deviation of the fall in log(loss), at the `DISTANCES`.
        evenness: 1 if all the rows are alike, as the theory takes them to be, and 0 if far from it.
        seen: The sample's rows as a share of n, up to 1.
    """

    falls: Array
    deviations: Array
    evenness: float
    seen: float


NO_OUTLOOK = Outlook(0 * DISTANCES, 0 * DISTANCES, 0.0, 0.0)


def _kappas(sampled: Array, ridges: Array) -> Array:
    """Return κ = 1/tr(Θ + z)⁻¹ at the sample's own size, for each complex ridge."""
    return np.array([1 / (1 / (sampled + ridge)).sum() for ridge in ridges])


def fit_spectrum(sampled: Array) -> tuple[Array, Array]:
    """Return a falling grid of λ, and the trace at each, from a sample's eigenvalues of mean 1."""
    ridges = np.geomspace(max(sampled[0] / 3, LEAST_PROBE), sampled[-1], PROBES) * np.exp(
        ANGLE * 1j
    )
    kappas = _kappas(sampled, ridges)[:, None]
    top, bottom = 1.3 * sampled[-1] / len(sampled), np.abs(kappas).min() / DEPTH
    grid = np.exp(np.arange(math.log(top), math.log(bottom), -SPACING))
    # The equation for κ is linear in the traces. These terms sum to 1 at each probe.
    terms = kappas / (grid + kappas) / (len(sampled) * kappas - ridges[:, None])
    terms, sums = np.r_[terms.real, terms.imag], np.repeat([1.0, 0.0], PROBES)
    slopes = -PULL / SPACING * np.diff(np.eye(len(grid)), axis=0)
    logs = np.log(grid**TAIL / (grid**TAIL).sum())
    for _ in range(NEWTON_STEPS):
        parts = terms * np.exp(logs)
        gradient = parts.T @ (sums - parts.sum(axis=1)) + slopes.T @ (PULL * TAIL - slopes @ logs)
        step = np.linalg.solve(parts.T @ parts + slopes.T @ slopes, gradient)
        logs += step / max(1, np.abs(step).max())
    return grid, np.exp(logs)


def _unlearnt(grid: Array, traces: Array, ridge: float, sizes: Array) -> tuple[Array, Array]:
    """Return κ²/(λ + κ)², of shape (grid, sizes), and 1 − γ."""
    grid, traces = grid[:, None], traces[:, None]
    low, high = np.full(len(sizes), 1e-30), (ridge + traces.sum()) / sizes
    for _ in range(BISECTIONS):
        kappa = np.sqrt(low * high)
        small = ridge / kappa + (traces / (grid + kappa)).sum(axis=0) > sizes
        low, high = np.where(small, kappa, low), np.where(small, high, kappa)
    left = np.square(kappa / (grid + kappa))
    # By the equation for κ, 1 − γ is this sum, in which nothing cancels.
    return left, (ridge + (traces * left).sum(axis=0)) / (sizes * kappa)


def _bands(grid: Array, sampled: Array, powers: Array) -> tuple[Array, Array, Array]:
    """Return each band's number of modes, its mean power, and the share of each v that it expects.

    A mode with the eigenvalue d expects Σ v·|κ/(λ + κ)|² + σ², with κ at a ridge just beside −d.
    """
    count = len(sampled)
    kappas = _kappas(sampled, sampled * (1j / math.sqrt(count) - 1))[:, None]
    shares = np.square(np.abs(kappas / (grid + kappas)))
    *bands, top = np.array_split(np.arange(count), min(count, BANDS))
    bands += np.array_split(top, -(-len(top) // 2))  # the largest eigenvalues are far apart
    return (
        np.array([len(band) for band in bands]),
        np.array([powers[band].mean() for band in bands]),
        np.array([shares[band].mean(axis=0) for band in bands]),
    )


def outlook(sample: Sample | None, ridge: float, n: int) -> Outlook:
    """Forecast the fall of the loss beyond n rows."""
    if sample is None or not sample.powers.any():
        return NO_OUTLOOK
    scale = float(sample.eigenvalues.mean())
    sampled = np.maximum(sample.eigenvalues / scale, LEAST)
    grid, traces = fit_spectrum(sampled)
    left, slack = _unlearnt(grid, traces, ridge / scale, n * np.exp(DISTANCES))
    counts, seen, shares = _bands(grid, sampled, sample.powers / sample.powers.max())
    rng, noises = np.random.default_rng(0), np.geomspace(*NOISES, DRAWS)[:, None]
    falls, likelihoods = np.empty((DRAWS, len(DISTANCES))), np.empty(DRAWS)
    for part in slices(DRAWS, max(len(grid), len(counts))):
        steps = rng.normal(0, WANDER * math.sqrt(SPACING), (len(noises[part]), len(grid)))
        powers = traces * np.exp(steps.cumsum(axis=1))
        biases = powers @ left
        noise = noises[part] * biases[:, :1]
        losses, expected = (biases + noise) / slack, powers @ shares.T + noise
        falls[part] = np.log(losses[:, :1] / losses)
        # That of normal coordinates, in logarithms, at the best common factor of v and σ².
        misfit = len(sampled) * np.log((seen / expected) @ counts)
        likelihoods[part] = -(np.log(expected) @ counts + misfit) / 2
    odds = np.exp(likelihoods - likelihoods.max())
    mean = np.average(falls, 0, odds)
    deviations = np.sqrt(np.average(np.square(falls - mean), 0, odds))
    evenness = math.exp(-((sample.unevenness / UNEVEN) ** 2))
    return Outlook(mean, deviations, evenness, min(1, len(sampled) / n))
