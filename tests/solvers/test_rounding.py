import numpy as np
import pytest
from oracles import assert_near, random_data

import widelimit as wl
from widelimit.estimators import NTKRegressor

pytestmark = pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
RELU = wl.Network("relu", 3)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_small_angles_in_float32_warn(solver, rng):
    X, y = rng.uniform(-1, 1, (1300, 2)), rng.standard_normal(1300)
    data, options = wl.Dataset(X[:1200], y[:1200], X[1200:], y[1200:]), {"ridge": 0.1}
    options |= {"solver": solver, "subtract_init": True}
    for call in (
        lambda **more: wl.forecast(RELU, data, [np.inf], **options, **more).train_loss,
        lambda **more: wl.predict(RELU, data, data.X_test, **options, **more),
    ):
        with pytest.warns(wl.AccuracyWarning) as caught:
            single = call(dtype="float32")
        assert "dtype" in [each.message.argument for each in caught]
        assert np.abs(single - call()).max() > 1e-5 * np.abs(single).max()


@pytest.mark.parametrize("p", [10, 100])
def test_ordinary_rows_in_float32_are_accurate_and_silent(p, rng):
    data = random_data(rng, n=1200, m=200, p=p)
    single, double = (wl.forecast(RELU, data, [0, np.inf], dtype=t) for t in ("float32", "float64"))
    assert_near(single.test_loss, double.test_loss, 1e-5)
    single, double = (wl.predict(RELU, data, data.X_test, dtype=t) for t in ("float32", "float64"))
    assert_near(single, double, 1e-4)


def test_an_estimator_without_a_ridge_warns_as_predict_does(rng):
    X, y = rng.standard_normal((40, 1)), rng.standard_normal(40)
    with pytest.warns(wl.AccuracyWarning, match="From about step .* too small for float64"):
        wl.predict(wl.Network("tanh", 1, bias_std=0.5), wl.Dataset(X, y), X, 1e14)
    with pytest.warns(wl.AccuracyWarning, match="From about time .* too small for float64"):
        NTKRegressor("tanh", 1, bias_std=0.5, ridge=0).fit(X, y)
    NTKRegressor("tanh", 1, bias_std=0.5).fit(X, y)
