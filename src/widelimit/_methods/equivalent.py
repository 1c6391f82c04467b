"""The infinite-width curves, from kernels that are linear in the rows' inner products."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._backends import Backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._methods.kernel import curve_from_kernels
from widelimit._methods.method import Method
from widelimit._types import Array

if TYPE_CHECKING:
    from widelimit._kernels.kernel import KernelPair


def equivalent_kernels(
    layers: Layers, X: Array, dtype: np.dtype[Any], backend: Backend
) -> KernelPair:
    from widelimit._kernels import equivalent

    return equivalent.equivalent_kernels(layers, X, dtype, backend)


METHOD = Method(
    "equivalent",
    functools.partial(curve_from_kernels, "equivalent", equivalent_kernels),
    data=(Dataset, Described),
    infinite_width=True,
    kernels=equivalent_kernels,
    large_p=True,
)
