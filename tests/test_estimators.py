import pickle
import re

import numpy as np
import pytest
from oracles import assert_near, linear_dynamics, random_data
from scipy import sparse, special
from sklearn.datasets import load_iris, make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl
from widelimit._solvers.regression.left_out import RIDGES
from widelimit.estimators import NTKClassifier, NTKClassifierCV, NTKRegressor, NTKRegressorCV

FEW = {"depths": (1, 2), "bias_stds": (0.1, 1.0)}
KINDS = NTKRegressor, NTKClassifier, NTKRegressorCV, NTKClassifierCV


@pytest.mark.filterwarnings("ignore:The features have a mean square")  # some checks' are near 100
@pytest.mark.filterwarnings("ignore:The network has no biases")
@pytest.mark.filterwarnings("ignore:Whole numbers in sample_weight")
@parametrize_with_checks(
    [NTKRegressor(), NTKClassifier(), NTKRegressorCV(**FEW), NTKClassifierCV(**FEW)]
)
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


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize(("time", "ridge"), [(np.inf, 0.3), (2.0, 0.1), (2.0, 0)])
def test_weights_are_repeats(time, ridge, solver, rng):
    data, counts = random_data(rng), rng.integers(0, 4, 30)
    repeated = wl.Dataset(data.X.repeat(counts, 0), data.y.repeat(counts, 0))
    found = wl.kernels(wl.Network("relu", 3, bias_std=0.3), np.vstack([repeated.X, data.X_test]))
    mean, covariance = linear_dynamics(*found, repeated, time, 1, ridge or 1e-7)
    model = NTKRegressor(bias_std=0.3, time=time, ridge=ridge, solver=solver)
    predicted, deviation = model.fit(data.X, data.y, counts).predict(data.X_test, return_std=True)
    assert_near(predicted, mean[-12:], 1e-5)
    assert_near(deviation[:, 0] ** 2, np.diag(covariance)[-12:], 1e-5)


def test_repeats_with_other_targets_keep_their_own_dual_weights_and_ridge(rng):
    X = rng.standard_normal((15, 2))[rng.integers(0, 15, 30)]
    y, ntk = X[:, 0] + 0.5 * rng.standard_normal(30), wl.ntk(wl.Network("relu", 3), X)
    inverses = [np.linalg.inv(ntk + ridge * np.eye(30)) for ridge in np.diag(ntk).mean() * RIDGES]
    best = np.argmin([np.square(each @ y / np.diag(each)).sum() for each in inverses])
    assert_near(NTKRegressor().fit(X, y).dual_coef_, inverses[best] @ y, 1e-9)


def test_fractional_weights_are_left_out_whole_and_their_unit_does_not_matter(rng):
    data, weights = random_data(rng, n=25, p=2, outputs=1), rng.uniform(0.1, 5, 25)
    X, y, ntk = data.X, data.y[:, 0], wl.ntk(wl.Network("relu", 3), data.X)
    ridges = np.diag(ntk) @ weights / 25 * RIDGES

    def miss(ridge, rest):
        solved = np.linalg.solve(ntk[rest][:, rest] + np.diag(ridge / weights[rest]), y[rest])
        return (ntk[~rest, rest] @ solved - y[~rest]).item()

    errors = [
        weights @ np.square([miss(r, rest) for rest in ~np.eye(25, dtype=bool)]) for r in ridges
    ]
    assert NTKRegressor().fit(X, y, weights).ridge_ == pytest.approx(ridges[np.argmin(errors)])
    assert_near(NTKRegressor().fit(X, y, 10).predict(X), NTKRegressor().fit(X, y).predict(X), 1e-9)


def test_whole_weights_that_shrink_the_ridge_draw_a_warning_whose_ridge_is_better(rng):
    X = rng.standard_normal((600, 5))
    y, weights = X[:, 0] + rng.standard_normal(600), rng.integers(2, 7, 200)
    with pytest.warns(wl.RegimeWarning, match="count as repeated rows") as caught:
        chosen = NTKRegressor().fit(X[:200], y[:200], weights)
    ridge = float(re.search(r"use ridge=([^,]+),", str(caught[0].message))[1])
    advised = NTKRegressor(ridge=ridge).fit(X[:200], y[:200], weights)
    assert advised.score(X[200:], y[200:]) > chosen.score(X[200:], y[200:]) + 0.1


def test_the_best_parameters_rebuild_the_chosen_model(rng):
    X = rng.standard_normal((60, 3))
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(60)
    y = (y - y.mean()) / y.std()
    chosen = NTKRegressorCV("sin", depths=[1, 2]).fit(X, y)
    assert_near(NTKRegressor(**chosen.best_params_).fit(X, y).predict(-X), chosen.predict(-X), 1e-7)


def test_a_network_is_no_activation():
    with pytest.raises(wl.InputError, match="whole Network"):
        NTKRegressor(wl.Network("relu", 2)).fit(np.eye(2), [1, 2])


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, np.nan], [1, 1, 1]])
def test_bad_weights(weights):
    with pytest.raises(wl.InputError, match="sample_weight"):
        NTKRegressor().fit(np.eye(2), [1, 2], weights)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_rows_give_the_dense_answer(kind, rng):
    X = 5 * rng.standard_normal((70, 60)) * (rng.random((70, 60)) < 0.05)
    X[3], y = X[9], X[:50, :30].sum(axis=1) > 0
    expected = outputs(kind().fit(X[:50], y), X[50:])
    for fitted, new in (
        (sparse.csr_array, sparse.csc_matrix),
        (sparse.coo_matrix, np.array),
        (np.array, sparse.csr_array),
    ):
        assert_near(outputs(kind().fit(fitted(X[:50]), y), new(X[50:])), expected, 1e-7)


def test_wide_sparse_rows_are_never_made_dense(rng):
    X = sparse.csr_array(
        (np.full(300, 4e3), rng.integers(0, 10**7, 300), np.arange(301)), (300, 10**7)
    )
    with wl.config(memory="200MB"):
        model = NTKRegressor(bias_std=0.1, ridge=0).fit(X, y := rng.standard_normal(300))
        assert_near(model.predict(X), y, 1e-8)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize(("classes", "sharpness", "prior"), [(2, 1, 0), (2, 2, 2.5), (4, 3, 0)])
def test_probabilities_are_calibrated(classes, sharpness, prior, solver, rng):
    X = rng.standard_normal((5000, 4))
    truth = special.softmax(sharpness * X[:, :classes] + prior * np.eye(classes)[0], axis=1)
    y = (truth.cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    model = NTKClassifier(bias_std=1, solver=solver).fit(X[:1000], y[:1000])
    found, truth = model.predict_proba(X[1000:]).ravel(), truth[1000:].ravel()
    bins = np.minimum(found * 10, 9).astype(int)
    assert np.abs(np.bincount(bins, found - truth)).sum() / len(found) < 0.04
    assert np.array_equal(found.reshape(-1, classes).argmax(axis=1), model.predict(X[1000:]))


def test_repeats_do_not_make_probabilities_overconfident(rng):
    X, y = rng.standard_normal((150, 5)).repeat(2, axis=0), rng.integers(0, 2, 150).repeat(2)
    assert NTKClassifier().fit(X, y).predict_proba(rng.standard_normal((99, 5))).max() < 0.8


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_past_the_dense_budget_tiles_are_as_accurate(noise, rng):
    X = rng.standard_normal((3000, 6))
    truth = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    y, errors = (truth + noise * rng.standard_normal(3000))[:1500], []
    for memory in None, "60MB":
        with wl.config(memory=memory):
            model = NTKRegressor(bias_std=0.5).fit(X[:1500], y)
        errors.append(np.square(model.predict(X[1500:]) - truth[1500:]).mean())
        assert len(pickle.dumps(model)) < 3 * X[:1500].nbytes
    assert errors[1] < 1.15 * errors[0]
    exact = NTKRegressor(bias_std=0.5, ridge=model.ridge_).fit(X[:1500], y)
    assert_near(model.predict(X[1500:]), exact.predict(X[1500:]), 1e-4)


def test_the_search_shows_what_it_chose_and_scores_by_leaving_rows_out(rng):
    data = random_data(rng, n=30, p=3, outputs=1)
    X, y = data.X, 100 + 20 * np.sin(2 * data.y[:, 0])
    model, scaled = NTKRegressorCV(**FEW).fit(X, y), (y - y.mean()) / y.std()
    plain = NTKRegressor(**model.best_params_)
    expected = y.mean() + y.std() * plain.fit(X, scaled).predict(data.X_test)
    assert_near(model.predict(data.X_test), expected, 1e-10)
    assert_near(
        wl.ntk(model.network_, X[:1]),
        wl.ntk(
            wl.Network(
                "relu", model.depth_, weight_std=model.weight_std_, bias_std=model.bias_std_
            ),
            X[:1],
        ),
        0,
    )
    results = model.cv_results_
    assert (len(results["error"]), model.best_score_) == (8, -results["error"].min())
    for place in 0, 7:
        plain = NTKRegressor(
            **{name: results[name][place].item() for name in results.keys() - {"error"}}
        )
        misses = [
            plain.fit(X[rest], scaled[rest]).predict(X[~rest]) - scaled[~rest]
            for rest in ~np.eye(30, dtype=bool)
        ]
        assert np.square(misses).mean() == pytest.approx(results["error"][place], rel=1e-6)


def test_untuned_on_circles_with_a_share_of_the_rows_searched():
    X, y = make_circles(600, noise=0.1, factor=0.5, random_state=0)
    model = NTKClassifierCV(search_rows=100).fit(2 * X[:300], y[:300])
    assert model.searched_rows_ == 100
    assert model.score(2 * X[300:], y[300:]) > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"depths": []},
        {"depths": [0]},
        {"kernels": ["rbf"]},
        {"activation": ["relu"]},
        {"solver": "x"},
    ],
)
def test_a_bad_grid_is_named(options):
    with pytest.raises(wl.InputError, match=next(iter(options))):
        NTKRegressorCV(**options).fit(np.eye(3), [1, 2, 3])
