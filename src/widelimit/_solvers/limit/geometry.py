"""What the expansion of a kernel needs of Gaussian rows. It is found once for each description."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.covariance import times
from widelimit._descriptions.described import Described
from widelimit._descriptions.gaussian import GaussianClasses, GaussianRegression
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._runtime.memory import ledger
from widelimit._types import Array

# With more directions than this, those whose variances agree to this share are taken as one. That
# moves a loss by about its square over 12.
MANY_DIRECTIONS, NEARLY_EQUAL, EQUAL = 2000, 0.02, 1e-9


class Geometry(NamedTuple):
    """C Gaussian classes along J directions.

    Attributes:
        counts: How many directions each stands for. One along which there is a mean counts once.
        means: Of shape (C, J).
        covariances: Of shape (C, J) if they are diagonal, and otherwise (C, J, J).
        powers: The teacher's squared length along each direction.
    """

    priors: Array
    counts: Array
    means: Array
    covariances: Array
    powers: Array
    noise: float = 0.0

    @property
    def is_dense(self) -> bool:
        return self.covariances.ndim == 3

    def _times(self, covariances: Array, vectors: Array) -> Array:
        """Each of the covariances times each of the vectors."""
        return np.asarray(
            vectors @ covariances if self.is_dense else vectors * covariances[:, None]
        )

    def _slopes(self, mean: Array) -> Array:
        """Half the gradient of each form at this point."""
        of_classes = self._times(self.covariances, mean[None])[:, 0]
        return np.vstack([mean, of_classes + (self.means @ mean)[:, None] * self.means])

    def quadratic_moments(self) -> tuple[Array, Array]:
        """By class, the means and covariances of ‖x‖², and of xᵀMx for each class's M = E xxᵀ."""
        identity = np.eye(len(self.counts)) if self.is_dense else np.ones(len(self.counts))
        spreads = np.array([identity, *self.covariances])
        shifts = np.array([0 * self.means[0], *self.means])
        means, covariances = [], []
        for mean, own in zip(self.means, self.covariances, strict=True):
            if self.is_dense:
                products = spreads @ own
                traces = products.trace(axis1=1, axis2=2)
                pairs = np.tensordot(products, products, ([1, 2], [2, 1]))
            else:
                products = spreads * own
                traces, pairs = products @ self.counts, products * self.counts @ products.T
            of_shifts, slopes = self._times(own[None], shifts)[0], self._slopes(mean)
            means.append(traces + (shifts * of_shifts).sum(axis=1) + slopes @ mean)
            mixed = (self._times(spreads, of_shifts) * of_shifts).sum(axis=2)
            pairs += mixed + mixed.T + np.square(shifts @ of_shifts.T)
            covariances.append(2 * pairs + 4 * slopes @ self._times(own[None], slopes)[0].T)
        return np.array(means), np.array(covariances)

    def linear_parts(self, share: float) -> tuple[Array, Array]:
        """What the forms xᵀMx lose of those moments, if this share of their linear part is removed.

        That part is their regression on x within the classes, pooled over the classes.
        """
        slopes = [self._slopes(mean) for mean in self.means]
        pairs = zip(self.covariances, slopes, strict=True)
        crosses = np.array([2 * self._times(own[None], each)[0] for own, each in pairs])
        pooled, cross = (np.tensordot(self.priors, each, 1) for each in (self.covariances, crosses))
        pooled = pooled + (EQUAL * pooled.max() + 1e-300) * (
            np.eye(len(pooled)) if self.is_dense else 1
        )
        weights = share * (np.linalg.solve(pooled, cross.T).T if self.is_dense else cross / pooled)
        weights[0] = 0
        shared, own = crosses @ weights.T, self._times(self.covariances, weights) @ weights.T
        return self.means @ weights.T, shared + shared.swapaxes(1, 2) - own


def _grouped(
    priors: Array, means: Array, variances: Array, powers: Array, noise: float
) -> Geometry:
    """Merge the directions that have the same variances, apart from those that hold the means."""
    count, p = variances.shape
    step, groups = NEARLY_EQUAL if p > MANY_DIRECTIONS else EQUAL, np.zeros(p, np.int64)
    for own in variances:
        levels = np.unique(np.round(np.log(own + 1e-300) / step), return_inverse=True)[1]
        groups = np.unique(groups * p + levels, return_inverse=True)[1]
    sizes = np.bincount(groups)
    shared = np.array([np.bincount(groups, own) for own in variances]) / sizes
    held = np.flatnonzero(means.any(axis=0))
    # Within a group the space can be turned, so that the means take up at most one axis each.
    crowded = np.bincount(groups[held], minlength=len(sizes)) > count
    alone, held = held[~crowded[groups[held]]], held[crowded[groups[held]]]
    held = held[np.argsort(groups[held], kind="stable")]
    parts = np.split(held, np.flatnonzero(np.diff(groups[held])) + 1) if len(held) else []
    turned = [means[:, alone], *(np.linalg.qr(means[:, part].T)[1].T for part in parts)]
    owners = np.append(groups[alone], np.repeat(np.flatnonzero(crowded), count))
    left = sizes - np.bincount(owners, minlength=len(sizes))
    plain = np.flatnonzero(left)
    # A regression has no means, so its powers all lie in the plain directions.
    powers = np.bincount(groups, powers * variances[0]) / (shared[0] + 1e-300)
    return Geometry(
        priors,
        np.append(np.ones(len(owners)), left[plain]),
        np.hstack([*turned, np.zeros((count, len(plain)))]),
        shared[:, np.append(owners, plain)],
        np.append(np.zeros(len(owners)), powers[plain]),
        noise,
    )


def _commute(covariances: Sequence[Array], p: int) -> bool:
    """Return whether all the covariances are diagonal along the same axes."""
    probe = np.random.default_rng(0).standard_normal(p)
    for one, other in itertools.combinations(covariances, 2):
        product, reverse = times(times(probe, one), other), times(times(probe, other), one)
        if np.linalg.norm(product - reverse) > EQUAL * np.linalg.norm(product):
            return False
    return True


def direction_count(data: GaussianClasses) -> int:
    """About how many directions the classes' `Geometry` has, or 0 if it is dense."""
    if all(each.ndim < 2 for each in data.covariances):
        return len(geometry_of(data).counts)
    return data.p if _commute(data.covariances, data.p) else 0


def _of_classes(
    priors: Array, means: Array, covariances: Sequence[Array], teacher: Array, noise: float
) -> Geometry:
    count, p = means.shape
    if all(each.ndim < 2 for each in covariances):
        variances = np.array([np.broadcast_to(each, p) for each in covariances])
        return _grouped(priors, means, variances, np.square(teacher), noise)
    ledger().require(8 * (4 * count + 6) * p * p, "These covariances", "Give their diagonals")
    matrices = [each if each.ndim == 2 else np.eye(p) * each for each in covariances]
    if not _commute(covariances, p):
        return Geometry(priors, np.ones(p), means, np.array(matrices), np.zeros(p))
    weights = np.random.default_rng(0).uniform(1, 2, count)  # so that no two axes mix by chance
    scaled = (w / (m.max() or 1) * m for w, m in zip(weights, matrices, strict=True))
    axes = np.linalg.eigh(sum(scaled))[1]
    variances = np.array([(axes * (each @ axes)).sum(axis=0) for each in matrices])
    variances[variances < 1e-14 * variances.max(axis=1, keepdims=True)] = 0
    return _grouped(priors, means @ axes, variances, np.square(teacher @ axes), noise)


_KNOWN: weakref.WeakKeyDictionary[Described, Geometry] = weakref.WeakKeyDictionary()


def _find(data: Described) -> Geometry:
    if isinstance(data, GaussianMixture):
        means = math.sqrt(data.snr) * np.array([[-1.0, 0], [1, 0]])
        counts = np.array([1.0, data.p - 1])
        return Geometry(np.full(2, 0.5), counts, means, np.ones((2, 2)), np.zeros(2))
    if isinstance(data, GaussianClasses):
        return _of_classes(data.priors, data.means, data.covariances, np.zeros(data.p), 0.0)
    assert isinstance(data, GaussianRegression)
    means = np.zeros((1, data.p))
    return _of_classes(np.ones(1), means, [data.covariance], data.teacher, data.noise_var)


def geometry_of(data: Described) -> Geometry:
    return _KNOWN.get(data) or _KNOWN.setdefault(data, _find(data))
