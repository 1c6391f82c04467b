"""The products of two ridge fits' errors, for every pair of ridges, and their weighted sums.

The axes i and j run over the first and second ridge, and a and b over the classes. The second
ridge also takes the conjugates of the first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widelimit._runtime.config import thread_count
from widelimit._runtime.memory import ledger
from widelimit._runtime.threads import map_in_threads
from widelimit._solvers.limit.features import Blocks, Features
from widelimit._solvers.limit.resolvent import Points, Resolvent, inverses
from widelimit._types import Array

DIAGONAL = "Give diagonal covariances, or fewer classes"
ENTRIES_AT_ONCE, FEWEST_BLOCKS = 512, 32  # of the small blocks' covariances
MOST_THREADS = 4


class Moments(NamedTuple):
    """The outputs at some times, which are on the first axis. There are C classes and k outputs.

    Attributes:
        means, covariances: Of a test row's outputs by class, when training starts from zero, over
            the rows and the draws of data and units. The shapes are (times, C, k) and (…, k, k).
            In a regression the targets are subtracted, all but their mean.
        of_units: The part of the test loss that comes from the draw of the units.
        initial: The variance that the initial output adds to each output, of shape (times, C).
        train_labels, train_initial: The two parts of the training loss.
    """

    means: Array
    covariances: Array
    of_units: Array
    initial: Array
    train_labels: Array
    train_initial: Array


def pair_bytes(entries: float, count: int, k: int, ridges: int) -> float:
    """For `count` classes and k outputs, whose dense block has this many `entries`."""
    at_once = MOST_THREADS * max(ENTRIES_AT_ONCE, 4 * FEWEST_BLOCKS * count)
    of_blocks = (entries + at_once) * (1 + 2 / count)
    return 16 * (5 * ridges * of_blocks + 2 * ridges**2 * count * (3 * count**2 + 6 * k * k + 30))


def _both(values: Array) -> Array:
    return np.concatenate([values, values.conj()])


def _real_products(left: Array, right: Array) -> Array:
    """left @ rightᵀ over the last axis, for the real and then the imaginary part of each."""
    rows, columns = (np.concatenate([each.real, each.imag]) for each in (left, right))
    return np.tensordot(rows, columns, (-1, -1))


def _paired(products: Array) -> Array:
    """Turn `_real_products` of shape (2i, a, 2j, …) into complex ones, as (i, j, a, …).

    They give the conjugates too, in half the arithmetic of two complex products.
    """
    n, both = len(products) // 2, products.swapaxes(1, 2)
    rr, ri, ir, ii = both[:n, :n], both[:n, n:], both[n:, :n], both[n:, n:]
    return np.concatenate([rr - ii + 1j * (ir + ri), rr + ii + 1j * (ir - ri)], axis=1)


def _traces(blocks: Blocks, weights: Array, ridges: Array) -> list[Array]:
    """Sums over the blocks, in which S stands for each Vₐ, and then the two kinds of weights.

    Returns:
        tr VₐQᵢSQⱼ; tr VₐQᵢ·teacher; the means' MQᵢMᵀ; and MQᵢSQⱼMᵀ. The first and the last are
        `_real_products`, with S before the last one's column.
    """
    inverse, (n, count) = inverses(blocks, weights, ridges), weights.shape
    of_weights = np.stack([blocks.initial, blocks.teacher])
    spreads = np.concatenate([blocks.covariances.swapaxes(0, 1), of_weights])
    times = np.multiply if inverse.shape[-1] == 1 else np.matmul
    products = times(spreads, inverse[:, None])
    weighted = products[:, :count].swapaxes(-1, -2) * blocks.counts[:, None, None]
    weighted = weighted.reshape(n, count, -1)
    double = _real_products(weighted, products.reshape(n, count + 2, -1))
    held = np.flatnonzero(blocks.means.any(axis=(1, 2))) if blocks.means.any() else [0]
    means = blocks.means[held]
    solved = times(means, inverse[:, held])
    spread = times(solved[:, None], spreads[: count + 1, held]).swapaxes(2, 3)
    solved = solved.swapaxes(1, 2).reshape(n, count, -1)
    gram = solved @ means.swapaxes(0, 1).reshape(count, -1).T
    through = _real_products(solved, spread.reshape(n, count + 1, count, -1))
    return [double, weighted @ blocks.teacher.ravel(), gram, through]


def _traces_along_means(blocks: Blocks, weights: Array, ridges: Array, duals: Array) -> list[Array]:
    """The `_real_products` for tr VₐPᵢ·initial·Qⱼ, where the means turn Q into Q − P."""
    inverse, (n, count) = inverses(blocks, weights, ridges), weights.shape
    times = np.multiply if inverse.shape[-1] == 1 else np.matmul
    solved = times(blocks.means, inverse).swapaxes(1, 2)
    fitted = (duals @ solved.reshape(n, count, -1)).reshape(solved.shape)
    removed = sum(solved[:, a, :, :, None] * fitted[:, a, :, None] for a in range(count))
    left = times(np.asarray(removed)[:, None], blocks.covariances.swapaxes(0, 1))
    right = times(blocks.initial, inverse)
    return [_real_products(left.reshape(n, count, -1), right.reshape(n, -1))]


def _summed(features: Features, of_part: Callable[[Blocks], list[Array]]) -> list[Array]:
    """The small blocks are taken a few at a time, which keeps their products in the cache."""
    sums, many = of_part(features.dense), features.many
    size = max(ENTRIES_AT_ONCE // many.covariances[0].size, FEWEST_BLOCKS)
    parts = [
        Blocks(*(each[start : start + size] for each in many))
        for start in range(0, len(many.counts), size)
    ]
    for found in map_in_threads(of_part, parts, min(thread_count(), len(parts), MOST_THREADS)):
        for place, own in enumerate(found):
            sums[place] += own
    return sums


def _cross_terms(features: Features, weights: Array, ridges: Array, duals: Array) -> Array:
    """What the means take from tr VₐQᵢ·initial·Qⱼ, to first order in each of the two fits."""
    sums = _summed(features, lambda part: _traces_along_means(part, weights, ridges, duals))
    one, n = _paired(sums[0]), len(ridges)
    return np.asarray(one + np.concatenate([one[:, :n], one[:, n:].conj()]).swapaxes(0, 1))


class Pairs:
    """The tables for the ridges of some `points`."""

    def __init__(self, resolvent: Resolvent, points: Points) -> None:
        features, (_, omegas, ridges) = resolvent.features, points
        (count, k), self._features = features.targets.shape, features
        entries = features.dense.covariances.size
        ledger().require(pair_bytes(entries, count, k, len(ridges)), "The formula", DIAGONAL)
        weights, products = resolvent.rows * omegas, np.multiply.outer(ridges, _both(ridges))
        sums = _summed(features, lambda part: _traces(part, weights, ridges))
        double, of_teacher, gram, through = _paired(sums[0]), sums[1], sums[2], _paired(sums[3])
        of_classes = through[..., :count, :].swapaxes(2, 3)
        # What is left of the classes' mean targets, and the dual weights that fit the rest.
        unfitted = np.linalg.inv(np.eye(count) + gram * weights[:, None])
        duals, misses = weights[:, :, None] * unfitted, unfitted @ features.targets
        labels = duals @ features.targets
        self._means = gram @ labels

        # Three kinds of target, side by side: the labels' k × k, the initial output, and noise.
        initial = products[..., None, None] * through[..., count, :]
        fitted = duals[:, None] @ initial @ _both(duals).swapaxes(1, 2)
        constant, varying = np.zeros((2, *products.shape, count, k * k + 2), complex)
        constant[..., :-2] = (misses[:, None, :, :, None] * _both(misses)[:, :, None]).reshape(
            *products.shape, count, -1
        )
        constant[..., -2] = (unfitted[:, None] @ initial * _both(unfitted)).sum(axis=3)
        constant[..., -1] = 1
        spread = np.einsum("ick,ijacd,jdl->ijakl", labels, of_classes, _both(labels), optimize=True)
        varying[..., :-2] = spread.reshape(*products.shape, count, -1)
        varying[..., 0] += products[..., None] * double[..., -1] + features.noise
        varying[..., -2] = (of_classes * fitted[:, :, None]).sum(
            axis=(3, 4)
        ) + features.initial_rest
        of_initial = double[..., -2] - _cross_terms(features, weights, ridges, duals)
        varying[..., -2] += products[..., None] * of_initial

        # Each training row's error adds noise to the weights, and so to every row's error.
        loads = weights[:, None] * _both(omegas)
        coupling = double[..., :count] * loads[:, :, None]
        varying = np.linalg.inv(np.eye(count) - coupling) @ (varying + coupling @ constant)
        whole = constant + varying
        train = (loads[:, :, None] @ whole)[:, :, 0]
        # It also moves the mean output of a class, from one sample to the next.
        leverage = unfitted @ gram
        seen = np.einsum(
            "iac,ijbcd,jad->ijab", unfitted, of_classes, _both(unfitted), optimize=True
        )
        shifts = leverage[:, None] * _both(leverage) * loads[:, :, None] @ varying
        test = varying + shifts + seen * loads[:, :, None] @ whole
        if stand_in := features.stand_in:
            own = stand_in.covariances[0, :, 0, 0]
            inverse = 1 / (weights @ own + ridges)
            noise = np.outer(stand_in.counts * inverse, _both(inverse))[..., None] * loads * own
            test -= own[:, None] * (noise[:, :, None] @ whole)
        test_initial, of_units = test[..., -2] + constant[..., -2], np.zeros_like(train[..., :-2])
        train_initial, test = train[..., -2], test[..., :-2]
        shrink = np.ones_like(products)
        if resolvent.width < math.inf:
            used = (resolvent.rows - weights)[:, None] * (1 - _both(omegas)) + loads * varying[
                ..., -1
            ]
            spare = resolvent.width - used.sum(axis=2)
            fits = (features.targets.T @ labels).reshape(len(ridges), -1)
            fits[:, 0] += (weights * (features.noise + ridges[:, None] * of_teacher)).sum(axis=1)
            # The product of the two readouts, for each unit that the fit leaves spare.
            of_units = (fits[:, None] - train[..., :-2]) / (ridges[:, None] * spare)[..., None]
            shares = points.z / ridges
            shrink = np.multiply.outer(shares, _both(shares)) * resolvent.width / spare
        train_labels = train[..., :-2] + of_units * train_initial[..., None]
        self._tables = (
            test + of_units[:, :, None] * test_initial[..., None],
            of_units[..., :: k + 1].sum(axis=2) * (test_initial @ features.priors) / 2,
            shrink[..., None] * test_initial,
            train_labels[..., :: k + 1].sum(axis=2) / (2 * resolvent.n),
            shrink * train_initial * k / (2 * resolvent.n),
        )

    def summed(self, weights: Array) -> Moments:
        """The outputs of the sums of fits with these weights, of shape (times, ridges)."""
        second = np.hstack([weights, weights.conj()])[:, None]

        def total(table: Array) -> Array:
            half = (weights @ table.reshape(len(table), -1)).reshape(
                len(weights), second.shape[2], -1
            )
            return np.asarray(2 * (second @ half).real.reshape(-1, *table.shape[2:]))

        means = 2 * np.tensordot(weights, self._means, 1).real
        covariances, *others = map(total, self._tables)
        covariances = covariances.reshape(*means.shape, -1)
        return Moments(means, covariances, *(np.maximum(each, 0) for each in others))
