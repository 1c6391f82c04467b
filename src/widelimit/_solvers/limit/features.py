"""A kernel on described data, as features whose first two moments are known in each class."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widelimit._backends import CPU
from widelimit._descriptions.layers import Layers
from widelimit._kernels.exact import FLOAT64, exact_kernels
from widelimit._types import Array

NEGLIGIBLE = 1e-10  # of the kernel's diagonal, which is about the error in its entries


class Blocks(NamedTuple):
    """J independent blocks of r features, in C classes.

    Attributes:
        counts: How many blocks each stands for, of shape (J,).
        means, covariances: Of shapes (J, C, r) and (J, C, r, r). A block with a mean counts once.
        initial: The covariance of the weights that give the initial output, of shape (J, r, r).
        teacher: The same for the weights that give the targets, beyond their class's.
    """

    counts: Array
    means: Array
    covariances: Array
    initial: Array
    teacher: Array

    @classmethod
    def empty(cls, classes: int) -> Blocks:
        shapes = (1, classes, 1), (1, classes, 1, 1), (1, 1, 1), (1, 1, 1)
        return cls(np.ones(1), *map(np.zeros, shapes))

    def variances(self, weights: Array | None = None) -> Array:
        """By class, the mean square of an output whose weights have these covariances, or I."""
        if weights is None:
            weights = np.broadcast_to(np.eye(self.means.shape[2]), self.initial.shape)
        own = np.einsum("j,jauv,juv->a", self.counts, self.covariances, weights)
        return np.asarray(own + np.einsum("jau,juv,jav->a", self.means, weights, self.means))


class Features(NamedTuple):
    """All that the theory needs of a network and its data, but the numbers of rows and units.

    Attributes:
        priors, targets: Each class's share of the rows, and its row of targets.
        many: Many small blocks, such as one for each direction of the input.
        dense: A single block, of any size.
        rest, initial_rest: By class, the variance of all the features that are too weak to list,
            in the kernel that training follows and in the initial output.
        noise: The variance of the targets that no listed feature can fit.
        longest: By class, what a typical sample's longest row has beyond `rest`.
        stand_in: The part of `many` that only stands for the scatter of the kernel's diagonal. That
            slows training as such features would, but adds no noise to a test row's output.
    """

    priors: Array
    targets: Array
    has_classes: bool
    many: Blocks
    dense: Blocks
    rest: Array
    initial_rest: Array
    noise: float
    longest: Array
    stand_in: Blocks | None = None

    @property
    def blocks(self) -> tuple[Blocks, Blocks]:
        return self.many, self.dense

    @property
    def power(self) -> float:
        """The targets' mean square."""
        taught = sum(each.variances(each.teacher) for each in self.blocks)
        return float(self.priors @ (np.square(self.targets).sum(axis=1) + taught)) + self.noise

    @property
    def diagonal(self) -> float:
        """The kernel's mean on its diagonal."""
        return float(self.priors @ (self.rest + sum(each.variances() for each in self.blocks)))


def kernel_values(layers: Layers, squares: Array, cosines: Array) -> tuple[Array, Array]:
    """The CK and then the trained kernel, between rows with any two of these mean squares.

    Returns:
        Their values, of shape (2, squares, squares, cosines), and their diagonals, (2, squares).
    """
    lengths, directions = np.sqrt(2 * squares), np.c_[cosines, np.sqrt(1 - np.square(cosines))]
    pair = exact_kernels(layers, lengths[:, None] * [1, 0], FLOAT64, CPU)
    turned = (lengths[:, None, None] * directions).reshape(-1, 2)
    values = np.array(pair.ck.cross(turned).dense_with(pair.ntk.cross(turned)))
    values = values.reshape(2, len(squares), len(cosines), len(squares)).transpose(0, 3, 1, 2)
    return values, np.array([each.diagonal() for each in pair])


def what_is_left(diagonal: Array, listed: Array) -> Array:
    left = diagonal - listed
    return np.where(left > 10 * NEGLIGIBLE * diagonal, left, 0)
