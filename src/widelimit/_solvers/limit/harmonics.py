"""A kernel's features on the sphere: the spherical harmonics, with one eigenvalue for a degree."""

from __future__ import annotations

import functools
import math

import numpy as np

from widelimit._descriptions.layers import Layers
from widelimit._descriptions.sphere import Sphere, gegenbauer, harmonic_count
from widelimit._solvers.limit.features import (
    NEGLIGIBLE,
    Blocks,
    Features,
    kernel_values,
    what_is_left,
)
from widelimit._types import Array

NODES = 256
REACH = 16  # the cosine's standard deviations, beyond which no listed degree has weight
# A degree is listed if the one before has fewer harmonics than this for each row.
HARMONICS_PER_ROW = 1000
MOST_DEGREES = 60


@functools.cache
def _legendre_rule() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    return nodes, weights


def sphere_features(layers: Layers, data: Sphere, n: float) -> Features:
    counts = [1, data.p]
    while counts[-1] < HARMONICS_PER_ROW * n and len(counts) < MOST_DEGREES:
        counts.append(harmonic_count(data.p, len(counts)))
    # The angle from the equator, in which a ReLU's kernel is smooth up to the poles.
    angles, weights = _legendre_rule()
    angles = angles * min(math.pi / 2, REACH / math.sqrt(data.p))
    weights = weights * np.exp((data.p - 2) / 2 * np.log1p(-np.square(np.sin(angles))))
    values, diagonals = kernel_values(layers, np.ones(1), np.sin(angles))
    polynomials = np.array(list(gegenbauer(np.sin(angles), data.p, len(counts))))
    sizes = np.array(counts, float)
    terms = values[:, 0, 0] * (weights / weights.sum()) @ polynomials.T
    # By degree, the CK's and the trained kernel's share of their diagonals.
    initial, trained = np.where(
        terms[1] > NEGLIGIBLE / 100 * diagonals[1], terms * np.sqrt(sizes), 0
    )
    initial, powers = initial.clip(0, trained), np.zeros(max(len(sizes), len(data.powers)))
    powers[: len(data.powers)] = data.powers
    listed = np.flatnonzero(trained[1:]) + 1

    def blocks(degrees: Array, mean: float, variances: Array, teacher: Array) -> Blocks:
        weights = np.array([initial[degrees], teacher]) / (trained[degrees] + 1e-300)
        means = np.full((len(degrees), 1, 1), mean)
        return Blocks(
            sizes[degrees], means, variances.reshape(-1, 1, 1, 1), *weights[..., None, None]
        )

    many = blocks(listed, 0, trained[listed] / sizes[listed], powers[listed])
    return Features(
        np.ones(1),
        np.sqrt(powers[:1, None]),
        False,
        many if len(listed) else Blocks.empty(1),
        blocks(np.zeros(1, int), math.sqrt(trained[0]), np.zeros(1), np.zeros(1)),
        what_is_left(diagonals[1], trained.sum()),
        what_is_left(diagonals[0], initial.sum()),
        data.noise_var + float(np.delete(powers, [0, *listed]).sum()),
        np.zeros(1),
    )
