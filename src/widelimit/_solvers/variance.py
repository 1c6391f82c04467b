"""How the outputs after training vary between initialisations.

With L = Θ* g(Θ), what is left of the initial output on new rows has the variances
diag(K** − 2 L K*ᵀ + L K Lᵀ). The order of the products depends on what is wanted of them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from widelimit._kernels.kernel import Kernel
from widelimit._types import Array, DeviceArray


def dense64(kernel: Kernel) -> DeviceArray:
    return kernel.dense().astype(np.float64, copy=False)


class InitialVariance:
    """The variance that is left of the initial output after training.

    It takes the CK of the training rows, and the eigenvectors U of the kernel that training
    follows.
    """

    def __init__(self, ck: Kernel, vectors: DeviceArray) -> None:
        self._ck, self._vectors, self._backend = ck, vectors, ck.backend

    @cached_property
    def _matrix(self) -> DeviceArray:
        return dense64(self._ck)

    @cached_property
    def _in_eigenbasis(self) -> DeviceArray:
        """UᵀKU."""
        return self._vectors.T @ (dense64(self._ck) @ self._vectors)

    @cached_property
    def along_modes(self) -> Array:
        """The initial variance along each mode, diag(UᵀKU). Training multiplies it by r²."""
        result: Array = np.maximum(self._backend.host(self._in_eigenbasis.diagonal()), 0)
        return result

    def by_row(
        self, cross: DeviceArray, cross_ck: DeviceArray, prior: Array, gains: Array
    ) -> Array:
        """Each test row's variance at one time, given Θ*, K*, diag K** and g."""
        learned = (cross @ self._vectors * self._backend.asarray(gains)) @ self._vectors.T
        change = (learned * (learned @ self._matrix - 2 * cross_ck)).sum(axis=1)
        result: Array = np.maximum(prior + self._backend.host(change), 0)
        return result

    def summed(
        self, cross_ck: DeviceArray, prior: float, test_map: DeviceArray, unit: float
    ) -> Callable[[Array], Array]:
        """A function from g, of shape (modes, times), to the sum of the test rows' variances.

        It is built from K*, tr K** and Θ*U. `unit` is the largest eigenvalue, which is divided out
        so that products of three kernels do not overflow.
        """
        backend, test_map = self._backend, test_map / unit
        linear = backend.host((test_map * (cross_ck @ self._vectors)).sum(axis=0))
        quadratic = test_map.T @ test_map
        quadratic *= self._in_eigenbasis

        def total(gains: Array) -> Array:
            scaled = unit * gains
            squares = (scaled * backend.host(quadratic @ backend.asarray(scaled))).sum(axis=0)
            result: Array = np.maximum(squares - 2 * linear @ scaled + prior, 0)
            return result

        return total
