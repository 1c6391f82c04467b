"""The ridge fits of some rows and units, at real and complex ridges, and the spectrum's ends."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widelimit._errors import InputError
from widelimit._runtime.blas import blas_threads_for
from widelimit._runtime.jit import compiled
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._solvers.limit import newton
from widelimit._solvers.limit.features import Blocks, Features
from widelimit._types import Array
from widelimit._wording import named

LEAST_SHARE = 2.0**-20  # of the way between two ridges
LARGE_BLOCK = 100  # features, from which each ridge is a call of its own, so that Ctrl-C is heard
# Going down by decades, the degrees of freedom have settled when they grow by under this share. The
# end of training is taken this many decades further on, and at most this many from the start.
SETTLED, FURTHER_DECADES, MOST_DECADES = 1e-4, 4, 45


class Points(NamedTuple):
    """The fixed points at some ridges z. `ridges` are the effective ones, e."""

    z: Array
    omegas: Array
    ridges: Array


def no_fixed_point(z: complex) -> InputError:
    return InputError(
        f"The formula's fixed point does not converge at the ridge {z:.3g}. Add a ridge, use fewer "
        "steps, or use " + named("method", "kernel") + ".",
        argument="method",
    )


def inverses(blocks: Blocks, weights: Array, ridges: Array) -> Array:
    """Q for each point and block, where the `weights` are nₐωₐ."""
    r = blocks.means.shape[2]
    matrices = np.tensordot(weights, blocks.covariances, (1, 1))
    matrices += ridges[:, None, None, None] * np.eye(r)
    return np.asarray(1 / matrices if r == 1 else np.linalg.inv(matrices))


class Resolvent:
    """(K + z)⁻¹ for the kernel K of n rows, whose features pass through `width` random units."""

    def __init__(self, features: Features, n: float, width: float = math.inf) -> None:
        self.features, self.n, self.width, self.rows = features, n, width, n * features.priors
        many, self._scale = features.many, features.diagonal or 1.0
        small = np.ascontiguousarray(np.moveaxis(many.covariances, 0, -1))
        dense = np.ascontiguousarray(features.dense.covariances[0])
        self._system = self.rows, features.rest, 1 / width, many.counts, small, dense
        self.far = 100 * (n + 1) * self._scale  # well beyond the largest eigenvalue

    def threads(self) -> AbstractContextManager[object]:
        """A block in which BLAS has threads only if the matrices are large."""
        return blas_threads_for(self._system[-1].shape[1] > LARGE_BLOCK)

    def _follow(self, path: Array, first: Array, least_share: float = LEAST_SHARE) -> Array:
        """The states along as much of the path as can be reached."""
        states = np.empty((len(path), len(first)), complex)
        states[0], done = first, 0
        at_once = 1 if self._system[-1].shape[1] > LARGE_BLOCK else len(path)
        for start in range(0, max(len(path) - 1, 1), at_once):
            stop_if_cancelled()
            part = slice(start, start + at_once + 1)
            try:
                own = path[part].astype(complex)
                done = start + compiled(newton.follow)(self._system, own, states[part], least_share)
            except np.linalg.LinAlgError:
                break
            if done < min(part.stop, len(path)):
                break
        return states[:done]

    def _from_afar(self, z: complex) -> Array:
        return np.append(np.ones(len(self.rows)), z)

    @cached_property
    def _decades(self) -> tuple[Array, Array]:
        """Real ridges from `far` down to where the fit has stopped changing, with their states."""
        ridges, states = (
            self.far * 10.0 ** -np.arange(MOST_DECADES),
            self._from_afar(self.far)[None],
        )
        while len(states) < MOST_DECADES:
            wanted = ridges[len(states) - 1 :][:5]
            found = self._follow(wanted, states[-1])
            states = np.concatenate([states[:-1], found]) if len(found) else states
            if len(found) < len(wanted):
                raise no_fixed_point(wanted[len(found)])
            freedom = (1 - states[:, :-1].real) @ self.rows
            settled = np.diff(freedom) <= SETTLED * freedom[1:]
            if (settled & (ridges[1 : len(states)] < self._scale)).any():
                last = int(np.flatnonzero(settled & (ridges[1 : len(states)] < self._scale))[0]) + 2
                return ridges[:last], states[:last]
        return ridges, states

    @property
    def least_ridge(self) -> float:
        """A ridge so far below the kernel's eigenvalues that it stands for none."""
        return float(self._decades[0][-1] * 10.0**-FURTHER_DECADES)

    @property
    def horizon(self) -> float:
        """A time by which gradient flow has converged."""
        return float(0.03 / self._decades[0][-1])

    def at(self, path: Array) -> Points:
        """The fixed points along a path that starts on the positive real axis, or near it."""
        ridges, states = self._decades
        start = max(int(np.count_nonzero(ridges >= abs(path[0]))) - 1, 0)
        found = self._follow(np.append(ridges[start], path), states[start])[1:]
        if len(found) < len(path):
            raise no_fixed_point(path[len(found)])
        return Points(path, found[:, :-1], found[:, -1])

    def onwards(self, start: Points, path: Array) -> Points:
        """The fixed point at the end of a path from a single known one."""
        state = np.append(start.omegas, start.ridges)
        found = self._follow(np.append(start.z, path), state)[1:]
        if len(found) < len(path):
            raise no_fixed_point(path[len(found)])
        return Points(path[-1:], found[-1:, :-1], found[-1:, -1])

    def _outlier(self, z: float, state: Array) -> float | None:
        """At a z below minus the bulk, about the largest eigenvalue outside it, over −z.

        That is caused by the classes' means, or by the longest row. Within the bulk, it is None.
        """
        omegas = state.real[:-1]
        if np.abs(state.imag / state.real).max() > newton.SMALL_STEP or omegas.min() < 1:
            return None
        weights, gram = self.rows * omegas, 0.0
        for blocks in self.features.blocks:
            inverse = inverses(blocks, weights[None], state.real[-1:])[0]
            if (inverse if inverse.shape[1] == 1 else np.linalg.eigvalsh(inverse)).max() >= 0:
                return None
            gram += np.tensordot(blocks.means @ inverse, blocks.means, ([0, 2], [0, 2]))
        of_means = -np.linalg.eigvalsh(np.sqrt(np.outer(weights, weights)) * gram)[0]
        return float(max(of_means, (self.features.longest * omegas).max() / -z))

    @cached_property
    def top(self) -> float:
        """The largest eigenvalue."""
        from scipy.optimize import brentq

        if not self.features.diagonal:
            return 0.0
        known = {self.far: self._from_afar(-self.far)}  # the states at points above the bulk

        def margin(logarithm: float) -> float:
            x = min(math.exp(logarithm), self.far)
            start = min(each for each in known if each >= x)
            found = self._follow(-np.array([start, x]), known[start], 2.0**-5)
            if len(found) < 2 or (outlier := self._outlier(-x, found[1])) is None:
                return -1.0
            known[x] = found[1]
            return -math.log(max(outlier, 1e-300))  # which is nearly a line in the logarithm

        low, high = math.log(self._scale / 2), math.log(self.far)
        if margin(high) <= 0:
            raise no_fixed_point(-self.far)
        # A point may seem to lie in the bulk only because it was approached from too far away.
        while margin(high) > 0:
            top = float(brentq(margin, low, high, xtol=1e-8))
            high = top - 1e-4
        return math.exp(top)
