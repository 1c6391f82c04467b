"""A kernel's features on Gaussian classes, from its expansion around orthogonal rows.

For rows with the mean squares s and t and the mean product c, and for each pair of classes,

    k ≈ k(s, t, 0) + k′·c + ½k″·c²

c² is a sum over quadratic forms, of which a few tell the classes apart. Higher terms are noise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._solvers.limit.features import (
    NEGLIGIBLE,
    Blocks,
    Features,
    kernel_values,
    what_is_left,
)
from widelimit._solvers.limit.geometry import Geometry, geometry_of
from widelimit._tables import labels
from widelimit._types import Array

# Gauss–Hermite's rule for a row's mean square, and the orthonormal polynomials at its nodes.
NODES, WEIGHTS = math.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6
POLYNOMIALS = np.array([np.ones(3), NODES, (NODES**2 - 1) / math.sqrt(2)])
# Five cosines, and the differences among them that give k′ and ½k″.
COSINES = 0.01 * np.arange(-2, 3)
SLOPE, BEND = np.array([1, -8, 0, 8, -1]) / 0.12, np.array([-1, 16, -30, 16, -1]) / 0.0024
# A term's weaker ways to tell classes apart count as noise below this share of its strongest.
WEAK, BEND_NOISE = 1e-4, 1e-6


def _root(couplings: Array, least: float, share: float = 0.0) -> tuple[Array, Array]:
    """Factor the trained kernel's couplings as RRᵀ. Return R, and the CK's in R's coordinates."""
    values, vectors = np.linalg.eigh(couplings[1])
    kept = values > max(least, share * values[-1])
    if not kept.any():
        return np.zeros((len(values), 1)), np.zeros((1, 1))
    roots = np.sqrt(values[kept])
    # The CK is part of the trained kernel, so only rounding takes it outside 0 to 1.
    shares, turn = np.linalg.eigh(
        (vectors[:, kept] / roots).T @ couplings[0] @ (vectors[:, kept] / roots)
    )
    return vectors[:, kept] * roots, turn * shares.clip(0, 1) @ turn.T


def linear_copies(layers: Layers, squares: Sequence[float]) -> int:
    """How many copies of x the linear term needs, for classes of these mean squares."""
    values, _ = kernel_values(layers, np.array(squares), COSINES)
    return len(_root(values @ SLOPE, 0, WEAK)[1])


def _joined(one: Blocks, other: Blocks) -> Blocks:
    """One block with the features of two, which are independent."""

    def diagonal(first: Array, second: Array) -> Array:
        r, size = first.shape[-1], first.shape[-1] + second.shape[-1]
        both = np.zeros((*first.shape[:-2], size, size))
        both[..., :r, :r], both[..., r:, r:] = first, second
        return both

    means = np.concatenate([one.means, other.means], axis=2)
    return Blocks(one.counts, means, *map(diagonal, one[2:], other[2:]))


def _linear(rows: Geometry, root: Array, initial: Array) -> Blocks:
    """Class a's features are root[a] ⊗ x."""
    count, directions = rows.means.shape
    if rows.is_dense:
        pairs = zip(root, rows.means, rows.covariances, strict=True)
        means, own = zip(
            *((np.kron(r, m), np.kron(np.outer(r, r), c)) for r, m, c in pairs), strict=True
        )
        initial = np.kron(initial, np.eye(directions))[None]
        return Blocks(np.ones(1), np.array([means]), np.array([own]), initial, 0 * initial)
    covariances = rows.covariances.T[:, :, None, None] * (root[:, :, None] * root[:, None])
    initial = np.broadcast_to(initial, (directions, *initial.shape))
    teacher = np.zeros(initial.shape)
    if count == 1 and root.any():
        teacher += (rows.powers / rows.counts / root.item() ** 2)[:, None, None]
    return Blocks(rows.counts, rows.means.T[:, :, None] * root, covariances, initial, teacher)


def _with_misfit(rows: Geometry, gains: Array) -> Geometry:
    """Move into the noise the share of a linear teacher that no linear feature can fit.

    The features are g·x, where g depends on the row's length and has these `gains` at the nodes. It
    is constant for ReLU, falls for an activation that saturates, and is 0 for an even one.
    """
    kept = (WEIGHTS @ gains) ** 2 / (WEIGHTS @ np.square(gains) + 1e-300)
    lost = max(1 - kept, 0) * float(rows.powers @ rows.covariances[0])
    return rows._replace(powers=kept * rows.powers, noise=rows.noise + lost)


def _linear_share(rows: Geometry, middles: Array, squared_length: float) -> float:
    """The linear features' share in the kernel's slope along the classes' common mean.

    The quadratic forms have the rest. Both kinds of feature see the same noise along the means, and
    if they were taken as independent, they would seem to average it away. So the forms are taken
    without their linear part, as far as the linear features make up for it.
    """
    slope, bend = (
        max(rows.priors @ (middles[1] @ each) @ rows.priors, 0) for each in (SLOPE, BEND)
    )
    of_forms = 4 * bend * np.square(rows.priors @ rows.means).sum() / (squared_length + 1e-300)
    return float(slope / (slope + of_forms + 1e-300))


def _norms_and_shapes(
    of_norms: tuple[Array, Array],
    of_shapes: tuple[Array, Array],
    gram: Array,
    means: Array,
    covariances: Array,
) -> Blocks:
    """The features of the first and third terms, given their `_root`s and the quadratic moments.

    `gram` holds the forms' inner products, tr MₐM_b.
    """
    count, (values, vectors) = len(means), np.linalg.eigh(gram)
    kept = values > NEGLIGIBLE * values[-1]
    basis, found = vectors[:, kept] / np.sqrt(values[kept]), []
    by_class = (each[0].reshape(count, len(NODES), -1) for each in (of_norms, of_shapes))
    for norms, shapes, mean, covariance in zip(*by_class, means, covariances, strict=True):
        # A form is its mean, plus a part that follows the norm, plus an independent part.
        along = covariance[0, 1:] / math.sqrt(covariance[0, 0] + 1e-300)
        apart = basis.T @ (covariance[1:, 1:] - np.outer(along, along)) @ basis
        forms = (mean[1:] + np.outer(NODES, along)) @ basis
        at_nodes = np.hstack([norms, list(map(np.kron, shapes, forms))])
        parts = POLYNOMIALS * WEIGHTS @ at_nodes
        own = parts[1:].T @ parts[1:]
        own[norms.shape[1] :, norms.shape[1] :] += np.kron(shapes.T * WEIGHTS @ shapes, apart)
        found.append((parts[0], own))
    r, initial = len(of_norms[1]), np.zeros((1, *own.shape))
    initial[0, :r, :r], initial[0, r:, r:] = of_norms[1], np.kron(of_shapes[1], np.eye(kept.sum()))
    own_means, own_covariances = (np.array([each]) for each in zip(*found, strict=True))
    return Blocks(np.ones(1), own_means, own_covariances, initial, 0 * initial)


def _with_other_forms(
    many: Blocks, bends: Array, priors: Array, means: Array, of_diagonal: float
) -> tuple[Blocks, Blocks | None]:
    """Add the quadratic forms in which the classes do not differ, as one kind of feature.

    Their number, about half the effective dimension's square, is such that the kernel's entries
    scatter as they should. `bends` are both kernels' ½k″ in the cosine, and `of_diagonal` is what
    the rows' unequal norms add to that scatter, for each entry. The second result is the part of
    the new block that is there for it.
    """
    variances = np.maximum(bends.diagonal(axis1=1, axis2=2), 0)
    cosines = means[:, 1:] / (np.outer(means[:, 0], means[:, 0]) + 1e-300)  # their mean squares
    initial, trained = variances @ priors
    scatter = 2 * priors @ np.square(bends[1] * cosines) @ priors
    if not (trained and scatter):
        return many, None
    count, new = trained**2 / (scatter + of_diagonal), Blocks(*(0 * each[:1] for each in many))
    new.counts[0], new.covariances[0, :, 0, 0] = count, variances[1] / count
    new.initial[0, 0, 0] = min(initial / trained, 1)
    stand_in = new._replace(counts=new.counts * of_diagonal / (scatter + of_diagonal))
    return Blocks(*map(np.concatenate, zip(many, new, strict=True))), stand_in


def _beyond_linear(values: Array, diagonals: Array) -> Array:
    """What the trained kernel has on its diagonal beyond the first two terms."""
    return np.asarray(diagonals[1] - (values[1, ..., 2] + values[1] @ SLOPE).diagonal())


def gaussian_features(layers: Layers, data: Described, n: float) -> Features:
    rows, p = geometry_of(data), float(data.p)
    (means, covariances), count = rows.quadratic_moments(), len(rows.priors)
    squares, deviations = means[:, 0] / p, np.sqrt(covariances[:, 0, 0]) / p
    # Only for a linear kernel, to which they do not matter, may the nodes have to be drawn in.
    nodes = squares[:, None] + np.minimum(deviations, squares / 2)[:, None] * NODES
    values, diagonals = kernel_values(layers, nodes.ravel(), COSINES)
    nonlinear = _beyond_linear(values, diagonals).reshape(count, 3)
    reach = -ndtri(np.minimum(math.log(2) / (n * rows.priors), 0.5))  # of the median sample
    longest = squares * np.exp(reach * deviations / (squares + 1e-300))
    longest = _beyond_linear(*kernel_values(layers, longest, COSINES)) - nonlinear @ WEIGHTS
    nonlinear = nonlinear - (nonlinear @ WEIGHTS)[:, None]
    diagonals = diagonals.reshape(2, count, 3) @ WEIGHTS
    size, middles = float(diagonals[1].max()), values[:, 1::3, 1::3]
    # Derivatives in the cosine become those in c, and then take in the powers of p.
    lengths = np.sqrt(p * nodes.reshape(-1, 1)) + 1e-150
    slopes, of_slopes = _root(middles @ SLOPE, 100 * NEGLIGIBLE * size, WEAK)
    bends, of_bends = _root(values @ BEND, BEND_NOISE * size, WEAK)
    if data.classes is None:
        rows = _with_misfit(rows, slopes.any() * (values[1, 1] @ SLOPE) / lengths[:, 0])
    linear = _linear(rows, slopes / lengths[1::3], of_slopes)
    of_norms = _root(values[..., 2], NEGLIGIBLE * size)
    share = _linear_share(rows, middles, float(rows.priors @ means[:, 0])) if slopes.any() else 0.0
    lost = rows.linear_parts(share)
    moments = means[:, 1:], means - lost[0], covariances - lost[1]
    dense = _norms_and_shapes(of_norms, (bends / lengths**2, of_bends), *moments)
    many, dense = (
        (Blocks.empty(count), _joined(linear, dense)) if rows.is_dense else (linear, dense)
    )
    stand_in = None
    if bends.any():
        of_diagonal = float(rows.priors @ np.square(nonlinear) @ WEIGHTS) / n
        many, stand_in = _with_other_forms(many, middles @ BEND, rows.priors, means, of_diagonal)
    initial = many.variances(many.initial) + dense.variances(dense.initial)
    targets = np.zeros((1, 1))
    if data.classes is not None:
        targets = labels.encode(data.classes, data.classes, "y").reshape(count, -1)
    return Features(
        rows.priors,
        targets,
        data.classes is not None,
        many,
        dense,
        what_is_left(diagonals[1], many.variances() + dense.variances()),
        what_is_left(diagonals[0], initial),
        rows.noise,
        np.maximum(longest, 0),
        stand_in,
    )
