"""The kernels of Theorems 1 and 2: an identity, the Gram matrix and two rank-one terms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.network import Network
from widelimit._kernels.source import KernelSource, Operator
from widelimit._theory.coefficients import coefficients, out_of_range
from widelimit._types import Array, DeviceArray


class EquivalentKernels(KernelSource):
    def __init__(
        self, net: Network, X: Array, X_test: Array | None, dtype: np.dtype[Any], backend: Backend
    ) -> None:
        super().__init__(X, X_test, dtype, backend)
        found, p = coefficients(net), self.p
        # The weights of I, of XXᵀ, of 11ᵀ and of ψψᵀ/p.
        self._weights = {
            "ck": (
                found.alpha0,
                found.alpha1 / p,
                found.ck_constant + (found.alpha3 or 0) / p,
                found.alpha2 or 0.0,
            ),
            "ntk": (
                found.beta0,
                found.beta1 / p,
                found.ntk_constant + (found.beta3 or 0) / p,
                found.beta2 or 0.0,
            ),
        }
        self._vectors = np.column_stack([np.ones(self.n + self.m), self.squared_norms / p - 1])
        self._copied = dtype != X.dtype or backend.name != "cpu"
        limits = np.finfo(dtype)
        self.entry_error = 8 * float(limits.eps)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.maximum(self.diagonal("ntk"), self.squared_norms).max() <= limits.max:
                raise out_of_range(net.depth, True, dtype.name)
        if found.tau2 < limits.tiny:
            raise out_of_range(net.depth, False, dtype.name)

    def held_bytes(self) -> int:
        return self._copied * sum(int(part.nbytes) for part in self.parts)

    def diagonal(self, which: str) -> Array:
        identity, gram, *rank_one = self._weights[which]
        result: Array = identity + gram * self.squared_norms + np.square(self._vectors) @ rank_one
        return result

    def _factors(self, which: str, dtype: Any = np.float64) -> DeviceArray:
        """F, of shape (n + m, 2), such that the rank-one terms sum to FFᵀ."""
        return self.backend.asarray(self._vectors * np.sqrt(self._weights[which][2:]), dtype)

    def matrices(self, row_part: int, column_part: int, which: Sequence[str]) -> list[DeviceArray]:
        xp = self.backend.xp
        products = self.parts[row_part] @ self.parts[column_part].T
        results = []
        for name in which:
            identity, gram = self._weights[name][:2]
            kernel = products if name == which[-1] else products.copy()
            kernel *= gram
            factors = self._factors(name, self.dtype)
            left, right = (
                factors[self.n :] if part else factors[: self.n] for part in (row_part, column_part)
            )
            for start in range(0, len(kernel), 256):
                kernel[start : start + 256] += left[start : start + 256] @ right.T
            if row_part == column_part:
                xp.fill_diagonal(kernel, kernel.diagonal() + identity)
                self.backend.mirror(kernel, kernel)
            results.append(kernel)
        return results

    def operator_bytes(self, which: str) -> tuple[int, int]:
        return 0, 0

    def _from_features(self, weights: DeviceArray) -> DeviceArray:
        rows = weights.astype(self.dtype, copy=False).T  # BLAS is faster with the thin side first
        products = self.backend.xp.concatenate([rows @ part.T for part in self.parts], axis=1)
        return products.T.astype(np.float64, copy=False)

    @contextmanager
    def operator(self, which: str, memory: int) -> Iterator[Operator]:
        identity, gram = self._weights[which][:2]
        factors = self._factors(which)

        def apply(block: DeviceArray) -> DeviceArray:
            rows = block.astype(self.dtype, copy=False).T
            features = rows[:, : self.n] @ self.parts[0]
            if len(block) > self.n:
                features += rows[:, self.n :] @ self.parts[1]
            result = gram * self._from_features(features.T) + factors @ (
                factors[: len(block)].T @ block
            )
            result[: len(block)] += identity * block
            return result

        yield apply

    def draw(self, rng: np.random.Generator, count: int) -> DeviceArray:
        identity, gram = self._weights["ck"][:2]
        own, features, shared = (
            self.backend.asarray(rng.standard_normal((size, count)))
            for size in (self.n + self.m, self.p, 2)
        )
        return (
            math.sqrt(identity) * own
            + math.sqrt(gram) * self._from_features(features)
            + self._factors("ck") @ shared
        )
