"""The equivalent kernels, from Theorems 1 and 2 of Du et al. (docs/formulas.md)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from widelimit._backends.cpu import Backend, Placed, turned
from widelimit._descriptions.layers import Layers
from widelimit._kernels.kernel import OWN, Kernel, KernelPair, Samples
from widelimit._theory.coefficients import out_of_range, output_coefficients
from widelimit._types import Array, DeviceArray


@dataclass(eq=False)
class EquivalentKernel(Kernel):
    """A weighted sum of the identity, the Gram matrix XXᵀ and two rank-one terms.

    Products and random draws go through X, and never form the matrix.
    """

    depth: int
    identity: float  # the weight of I
    gram: float  # of XXᵀ
    rank_one: tuple[float, float]  # of 11ᵀ and of ψψᵀ/p

    def __post_init__(self) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            largest = np.maximum(self.diagonal(), self._norms(self.row_parts)).max()
        if not largest <= np.finfo(self.dtype).max:
            raise out_of_range(self.depth, True, self.dtype.name)

    def _norms(self, parts: tuple[int, ...]) -> Array:
        return self.samples.squared_norms[self.samples.span(parts)]

    def _factors(self, parts: tuple[int, ...]) -> Array:
        """F, with two columns, such that the rank-one terms sum to FFᵀ."""
        norms = self._norms(parts)
        factors = np.empty((2, len(norms)))
        factors[0], factors[1] = np.sqrt(self.rank_one[0]), norms / self.samples.p - 1
        factors[1] *= np.sqrt(self.rank_one[1])
        return factors.T

    def diagonal(self) -> Array:
        norms, (ones, psi) = self._norms(self.row_parts), self._factors(self.row_parts).T
        result: Array = self.identity + self.gram * norms + (ones * ones + psi * psi)
        return result

    def _features(self, parts: tuple[int, ...]) -> DeviceArray:
        arrays = [self.samples.parts[part] for part in parts]
        return arrays[0] if len(arrays) == 1 else self.backend.xp.concatenate(arrays)

    def _products(self) -> DeviceArray:
        return self._features(self.row_parts) @ self._features(self.column_parts).T

    def _from_products(self, kernel: DeviceArray) -> DeviceArray:
        """Turn the rows' inner products into the kernel, in place."""
        backend = self.backend
        left, right = (
            backend.asarray(self._factors(parts), self.dtype)
            for parts in (self.row_parts, self.column_parts)
        )
        kernel *= self.gram
        for start in range(0, len(kernel), 256):
            kernel[start : start + 256] += left[start : start + 256] @ right.T
        if self.symmetric:
            backend.xp.fill_diagonal(kernel, kernel.diagonal() + self.identity)
            backend.mirror(kernel, kernel)
        return kernel

    def dense(self) -> DeviceArray:
        return self._from_products(self._products())

    def dense_with(self, other: Self) -> list[DeviceArray]:
        products = self._products()
        return [self._from_products(products.copy()), other._from_products(products)]

    @cached_property
    def _tiles(self) -> dict[tuple[int, ...], tuple[list[Placed], DeviceArray]]:
        """X and Fᵀ on the device, for the rows and for the columns."""
        samples, found = self.samples, {}
        for parts in {self.row_parts, self.column_parts}:
            first = samples.span(parts).start
            X = [Placed(samples.parts[i], samples.span((i,)).start - first, 0) for i in parts]
            found[parts] = X, self.backend.asarray(self._factors(parts).T)
        return found

    def _from_features(self, weights: DeviceArray, shared: DeviceArray) -> DeviceArray:
        """X @ weights + F @ shared. Both arguments and the result are transposed."""
        backend, (X, factors) = self.backend, self._tiles[self.row_parts]
        result = backend.xp.zeros((len(weights), len(self)), np.float64)
        backend.multiply_tiles(X, backend.xp.ascontiguousarray(weights, self.dtype), result)
        result += shared @ factors
        return result

    def matmul(self, block: DeviceArray) -> DeviceArray:
        xp, (X, factors) = self.backend.xp, self._tiles[self.column_parts]
        features = xp.zeros((block.shape[1], self.samples.p), np.float64)
        self.backend.multiply_tiles(turned(X), xp.ascontiguousarray(block.T, self.dtype), features)
        result = self._from_features(self.gram * features, block.T @ factors.T)
        if self.symmetric and self.identity:
            result += self.identity * block.T
        return result.T

    def draw(self, rng: np.random.Generator, count: int) -> DeviceArray:
        own, features, shared = (
            self.backend.asarray(rng.standard_normal((size, count)))
            for size in (len(self), self.samples.p, 2)
        )
        linear = self._from_features(math.sqrt(self.gram) * features.T, shared.T)
        return math.sqrt(self.identity) * own + linear.T


def equivalent_kernels(net: Layers, X: Array, dtype: np.dtype[Any], backend: Backend) -> KernelPair:
    samples, found, p = Samples(X, dtype, backend), output_coefficients(net), X.shape[1]

    def kernel(identity: float, gram: float, constant: float, *second: Any) -> EquivalentKernel:
        norms, ones = (value or 0.0 for value in second)
        weights = identity, gram / p, (constant + ones / p, norms)
        return EquivalentKernel(samples, (OWN,), (OWN,), net.depth, *weights)

    pair = KernelPair(
        kernel(found.alpha0, found.alpha1, found.ck_constant, found.alpha2, found.alpha3),
        kernel(found.beta0, found.beta1, found.ntk_constant, found.beta2, found.beta3),
    )
    if found.tau2 < np.finfo(dtype).tiny:
        raise out_of_range(net.depth, False, dtype.name)
    return pair
