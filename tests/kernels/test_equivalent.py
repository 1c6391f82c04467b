import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl


@pytest.mark.parametrize("name", ["relu", "tanh", "softplus"])
def test_equivalent_kernels_converge_in_operator_norm(name):
    net = wl.Network(name, 3, centered=True)
    gaps = []
    for n in 200, 800:
        X = wl.GaussianMixture(n, n, 2).sample(seed=1).X
        pairs = zip(wl.kernels(net, X), wl.equivalent_kernels(net, X), strict=True)
        gaps.append([np.linalg.norm(a - b, 2) / np.linalg.norm(a, 2) for a, b in pairs])
    assert np.all(np.array(gaps[1]) < 0.7 * np.array(gaps[0]))
    assert max(gaps[1]) < 0.07


def test_equivalent_cross_kernel_has_no_identity(rng):
    net, X = wl.Network("relu", 2, centered=True), rng.standard_normal((9, 30))
    assert_near(
        wl.equivalent_kernels(net, X[:4], X[4:]).ntk,
        wl.equivalent_kernels(net, X).ntk[:4, 4:],
        1e-14,
    )
