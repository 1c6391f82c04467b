import numpy as np
import pytest

import widelimit as wl

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)

X = np.arange(12.0).reshape(6, 2) / 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.forecast(wl.Network("relu", 2, width=400), MIXTURE), "width=400"),
        (lambda: wl.forecast(NET, wl.Dataset(255 * X, X[:, 0])), "standardized"),
    ],
)
def test_regime_warnings(call, message):
    with pytest.warns(wl.RegimeWarning, match=message):
        call()
