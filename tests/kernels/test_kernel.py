"""What every kind of kernel promises the solvers."""

import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl
from widelimit._backends import CPU
from widelimit._descriptions.network import lower
from widelimit._methods import METHODS

NET = wl.Network(["relu", "tanh"], bias_std=0.3)
WHOLE = {"kernel": wl.kernels, "equivalent": wl.equivalent_kernels}


@pytest.mark.parametrize("which", ["ck", "ntk"])
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.kernels])
def test_products_diagonals_and_new_rows_agree_with_the_whole_matrix(name, which, rng):
    X = rng.standard_normal((190, 7))
    whole = getattr(WHOLE[name](NET, X), which)
    own = getattr(METHODS[name].kernels(lower(NET), X[:150], X.dtype, CPU), which)
    for kernel, rows, columns in (
        (own, slice(150), slice(150)),
        (own.cross(X[150:]), slice(150, None), slice(150)),
        (own.including(X[150:]), slice(None), slice(None)),
    ):
        expected, block = whole[rows, columns], rng.standard_normal((kernel.shape[1], 3))
        assert_near(kernel.dense(), expected, 1e-10)
        assert_near(kernel.diagonal(), np.diagonal(whole)[rows], 1e-10)
        assert_near(kernel.matmul(block), expected @ block, 1e-10)
        for memory in kernel.product_bytes():
            with kernel.prepared(memory):
                assert_near(kernel.matmul(block), expected @ block, 1e-10)
