"""The infinite-width curves, from kernels that are linear in the rows' inner products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.dataset import Dataset, altered
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._methods.kernel import curve_from_kernels, samples_of
from widelimit._methods.method import Data, Method, Request
from widelimit._results.curve import Curve
from widelimit._runtime.memory import accounting
from widelimit._types import Array

if TYPE_CHECKING:
    from widelimit._kernels.kernel import KernelPair


def equivalent_kernels(
    layers: Layers, X: Array, dtype: np.dtype[Any], backend: Backend
) -> KernelPair:
    from widelimit._kernels import equivalent

    return equivalent.equivalent_kernels(layers, X, dtype, backend)


def _check_rows(layers: Layers, data: Dataset, request: Request) -> None:
    from widelimit._kernels.equivalence import require_equivalence

    X_new = data.X_test if data.X_test is not None else data.X[:0]
    targets = data.y.reshape(data.n, -1)
    require_equivalence(layers, data.X, targets, X_new, request.descent.subtract_init)


def _curve(layers: Layers, data: Data, request: Request) -> Curve:
    with accounting():
        samples = samples_of(data, request)
        if samples.y_test is None:
            samples = altered(samples, X_test=None)
        _check_rows(layers, samples, request)
        return curve_from_kernels("equivalent", equivalent_kernels, layers, samples, request)


METHOD = Method(
    "equivalent",
    _curve,
    data=(Dataset, Described),
    infinite_width=True,
    kernels=equivalent_kernels,
    check_rows=_check_rows,
)
