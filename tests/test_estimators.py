import pickle

import numpy as np
import pytest
from oracles import assert_near, linear_dynamics, random_data
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl
from widelimit._solvers.regression import RIDGES
from widelimit.estimators import NTKClassifier, NTKRegressor


@pytest.mark.filterwarnings("ignore:The features have a mean square")  # some checks' are near 100
@parametrize_with_checks([NTKRegressor(), NTKClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["ntk", "ck"])
@pytest.mark.parametrize(("time", "ridge"), [(np.inf, 0), (2.0, 0.1)])
def test_mean_and_deviation(kernel, time, ridge, rng):
    data = random_data(rng)
    found = wl.kernels(wl.Network("erf", 2, bias_std=0.3), np.vstack([data.X, data.X_test]))
    mean, covariance = linear_dynamics(found.ck, getattr(found, kernel), data, time, 1, ridge)
    model = NTKRegressor("erf", 2, bias_std=0.3, kernel=kernel, time=time, ridge=ridge).fit(
        data.X, data.y
    )
    predicted, deviation = model.predict(data.X_test, return_std=True)
    assert_near(predicted, mean[30:], 1e-10)
    assert_near(deviation[:, 1] ** 2, np.diag(covariance)[30:], 1e-10)


def test_auto_ridge_is_the_best_by_refitting(rng):
    X, y = rng.standard_normal((25, 2)), rng.standard_normal(25)
    y += 2 * X[:, 0]
    ntk = wl.ntk(wl.Network("relu", 3), X)
    ridges = np.diag(ntk).mean() * RIDGES
    errors = [
        sum(
            (
                ntk[~rest, rest] @ np.linalg.solve(ntk[rest][:, rest] + ridge * np.eye(24), y[rest])
                - y[~rest]
            )
            ** 2
            for rest in ~np.eye(25, dtype=bool)
        )
        for ridge in ridges
    ]
    assert 0 < np.argmin(errors) < len(ridges) - 1
    assert NTKRegressor().fit(X, y).ridge_ == pytest.approx(ridges[np.argmin(errors)])


def test_pipeline_search_and_pickle():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), NTKClassifier(bias_std=0.5))
    search = GridSearchCV(
        pipeline, {"ntkclassifier__depth": [1, 3], "ntkclassifier__kernel": ["ck", "ntk"]}
    ).fit(X, y)
    assert search.best_score_ > 0.94
    assert np.array_equal(
        pickle.loads(pickle.dumps(search)).decision_function(X), search.decision_function(X)
    )
