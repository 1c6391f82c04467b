"""Whether the equivalent kernels can stand for the exact ones, judged on a sample of the rows.

docs/methods.md describes the comparisons.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widelimit._backends import choose_backend
from widelimit._descriptions.layers import Layers
from widelimit._errors import InputError
from widelimit._kernels.equivalent import equivalent_kernels
from widelimit._kernels.exact import FLOAT64, exact_kernels
from widelimit._kernels.kernel import KernelPair
from widelimit._runtime.blas import blas_threads
from widelimit._runtime.memory import accounting, ledger
from widelimit._theory.coefficients import output_coefficients
from widelimit._types import Array
from widelimit._wording import named

TOLERANCE = 0.05  # the largest error in a loss, as a share of its initial value
TOP_TOLERANCE = 0.5  # and in the largest eigenvalue. At 1, the default rate would diverge
FEW_ROWS, NEW_ROWS = 256, 64  # the most training rows and new rows on which both kernels are solved
MANY_ROWS = 4096  # the most on which they are multiplied by the labels
STAGES = 8  # of training, at which they are compared
ROUNDING = 1e-9  # differences below this share of a kernel's size count for nothing
NOISE = 3  # standard errors, within which a difference is put down to the choice of rows
REMEDY = "Use " + named("method", "kernel")


class _Solved(NamedTuple):
    """One pair of kernels on a few rows."""

    ntk: Array
    cross: Array  # the NTK between new rows and those
    values: Array  # the NTK's eigenvalues, in rising order
    vectors: Array
    initial: Array  # the initial output's variance along each of them

    @classmethod
    def of(cls, pair: KernelPair, count: int) -> _Solved:
        """The pair's first `count` rows are for training, and the others are new."""
        ck, ntk = pair.ck.dense_with(pair.ntk)
        values, vectors = np.linalg.eigh(ntk[:count, :count])
        initial = np.sum(vectors * (ck[:count, :count] @ vectors), axis=0)
        return cls(ntk[:count, :count], ntk[count:, :count], values.clip(0), vectors, initial)

    def train_loss(self, y: Array, ridge: float, subtract_init: bool) -> float:
        """The summed squared error at the time 1/ridge."""
        weights = np.square(self.vectors.T @ y).sum(axis=1)
        weights += 0 if subtract_init else y.shape[1] * self.initial
        return float(weights @ np.exp(-2 * self.values / ridge))

    def fit(self, y: Array, ridge: float) -> tuple[Array, Array]:
        """Ridge regression's leave-one-out residuals, and its outputs on the new rows."""
        gains = ridge / (self.values + ridge)
        residuals = self.vectors @ (gains[:, None] * (self.vectors.T @ y))
        left_out = residuals / (np.square(self.vectors) @ gains)[:, None]
        return left_out, self.cross / ridge @ residuals


def _some(total: int, count: int) -> Array:
    """The numbers of up to `count` rows. They are random, since labels may come in a pattern."""
    return np.random.default_rng(0).choice(total, min(total, count), replace=False)


def _pairs(layers: Layers, X: Array) -> tuple[KernelPair, KernelPair]:
    cpu = choose_backend("cpu")
    return exact_kernels(layers, X, FLOAT64, cpu), equivalent_kernels(layers, X, FLOAT64, cpu)


def _power(values: Array) -> float:
    """The mean squared length of a row."""
    return float(np.square(values).sum()) / max(len(values), 1)


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def _curve_gaps(
    exact: _Solved, rough: _Solved, y: Array, subtract_init: bool
) -> Iterator[tuple[str, float]]:
    """How far the two kernels' losses and predictions lie apart, through training on a few rows."""
    top, spread = max(exact.values[-1], rough.values[-1]), _power(y - y.mean(axis=0))
    start = exact.train_loss(y, math.inf, subtract_init)
    for ridge in np.geomspace(10 * top, max(np.median(exact.values) / 10, ROUNDING * top), STAGES):
        right, found = (each.train_loss(y, ridge, subtract_init) for each in (exact, rough))
        yield "training loss", _share(abs(found - right), start)
        if not len(exact.cross):  # the training loss is all that was asked for
            continue
        (errors, outputs), (rough_errors, rough_outputs) = exact.fit(y, ridge), rough.fit(y, ridge)
        unit = max(spread or _power(y), _power(errors))
        excess = np.sum(np.square(rough_errors) - np.square(errors), axis=1)
        noise = NOISE * excess.std() / math.sqrt(len(y))
        yield "test loss", _share(abs(excess.mean()) - noise, unit)
        yield "predictions", _share(_power(rough_errors - errors), unit)
        yield "predictions on the new rows", _share(_power(rough_outputs - outputs), unit)


def _top_gap(layers: Layers, exact: _Solved, rough: _Solved, n: int, p: int) -> float:
    """By what share the exact NTK's largest eigenvalue is higher: on the few rows, or on all n."""
    found, count = output_coefficients(layers), len(exact.ntk)

    def along_ones(ntk: Array) -> float:
        return (
            float(np.trace(ntk) + (ntk.sum() - np.trace(ntk)) * (n - 1) / max(count - 1, 1)) / count
        )

    edge = found.beta0 + found.beta1 * (1 + math.sqrt(n / p)) ** 2
    on_all = _share(along_ones(exact.ntk), max(along_ones(rough.ntk), edge, rough.values[-1]))
    return max(_share(exact.values[-1], rough.values[-1]), on_all) - 1


def _effect(own: float, kept: float, missed: float) -> float:
    """How much it matters that the labels' eigenvalue, own + kept, lacks the part `missed`.

    A row's `own` part fits it alone, and the other two carry over to new rows. The result is the
    larger gap: in the share that carries over at the end, or in the loss exp(−2λt) on the way.
    """
    if not (lack := _share(missed, own + kept + missed)):
        return 0.0
    on_the_way = math.pow(1 - lack, (1 - lack) / lack)
    return lack * max(_share(own, own + kept), on_the_way)


def _missed_share(layers: Layers, X: Array, y: Array, dropped: Array) -> float:
    """The share of the labels that all n rows would learn through what is `dropped` from the NTK.

    That matrix is on the few rows. Along the labels it grows in proportion to the number of rows,
    so it may decide the result though the few do not show it.
    """
    (n, p), found = X.shape, output_coefficients(layers)
    # With rows enough to learn products of features, a weak term counts, and takes more to see.
    count = min(n, MANY_ROWS, max(FEW_ROWS, int(32 * math.sqrt(n)) * (100 * n > p * p)))
    ledger().hold(8 * count * (3 * p + 6 * y.shape[1]), "Checking the equivalent kernels", REMEDY)
    chosen = _some(n, count)
    rows, labels = X[chosen], y[chosen] - y[chosen].mean(axis=0)
    whole, own = _power(labels), found.beta0 + found.beta1
    if count >= 2 * p:
        # Take out the linear part, which both kernels learn and which hides the rest.
        centred = rows - rows.mean(axis=0)
        labels = labels - centred @ np.linalg.lstsq(centred.T @ centred, centred.T @ labels)[0]
        own = found.beta0
    if not (left := _power(labels)):
        return 0.0
    scale = (n - 1) / (count - 1) / count
    exact, rough = (
        scale
        * float(np.sum(labels * (ntk.matmul(labels) - ntk.diagonal()[:, None] * labels)))
        / left
        for _, ntk in _pairs(layers, rows)
    )
    dropped = dropped - np.diag(np.diagonal(dropped))
    dropped = dropped - dropped.mean(axis=0) - dropped.mean(axis=1)[:, None] + dropped.mean()
    noise = NOISE * scale * count * math.sqrt(2) * float(dropped.std())
    missed = max(abs(exact - rough) - noise - ROUNDING * n * found.kappa2, 0.0)
    return _effect(own, max(rough, 0), missed) * left / whole


def _refusal(fault: str) -> InputError:
    return InputError(
        named("method", "equivalent")
        + f" is wrong for this network on these rows: {fault}. Its kernels are linear in the rows' "
        "inner products, so they need nearly orthogonal rows with ‖x‖² ≈ p, and labels that do not "
        "depend on products of features, as when classes differ in covariance. "
        + REMEDY
        + ", which is exact.",
        argument="method",
    )


def require_equivalence(
    layers: Layers, X: Array, y: Array, X_new: Array, subtract_init: bool
) -> None:
    """Raise unless both kinds of kernel learn the targets y, of shape (n, outputs), alike."""
    (n, p), few, new = X.shape, _some(len(X), FEW_ROWS), _some(len(X_new), NEW_ROWS)
    size, count = len(few) + len(new), len(few)
    with accounting(), blas_threads(1):  # the matrices are too small to gain from threads
        ledger().hold(16 * size * (p + 5 * size), "Checking the equivalent kernels", REMEDY)
        pairs = _pairs(layers, np.concatenate([X[few], X_new[new]]))
        exact, rough = (_Solved.of(pair, count) for pair in pairs)
        if not max(exact.values[-1], rough.values[-1]) > 0:
            return
        name, gap = max(_curve_gaps(exact, rough, y[few], subtract_init), key=lambda each: each[1])
        if gap > TOLERANCE:
            raise _refusal(
                f"on {count} of them, it misses the {name} by {gap:.0%} of the initial loss"
            )
        if (gap := _top_gap(layers, exact, rough, n, p)) > TOP_TOLERANCE:
            raise _refusal(f"the exact NTK's largest eigenvalue is {gap:.0%} higher")
        if n > count and (gap := _missed_share(layers, X, y, exact.ntk - rough.ntk)) > TOLERANCE:
            raise _refusal(f"the terms that it drops may carry {gap:.0%} of the labels")
