import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl
from widelimit._backends import CPU
from widelimit._descriptions.network import lower
from widelimit._kernels.exact import exact_kernels
from widelimit._solvers.krylov import Krylov
from widelimit._solvers.spectral import MatrixFunction, grow


@pytest.mark.parametrize("f", [np.sqrt, np.reciprocal, np.log])
def test_any_function_of_a_kernel_matches_its_eigendecomposition(f, rng):
    X, block = rng.standard_normal((400, 60)), rng.standard_normal((400, 2))
    kernel = exact_kernels(lower(wl.Network("relu", 2)), X, X.dtype, CPU).ntk
    values, vectors = np.linalg.eigh(kernel.dense())
    krylov, function = Krylov(kernel, block), MatrixFunction(f, 1e-9)
    assert not grow(krylov, function, 8, "")
    assert grow(krylov, function, 400, "")
    assert krylov.dimension < 200
    assert_near(function.result(krylov), vectors * f(values) @ (vectors.T @ block), 1e-8)
