import pickle

import numpy as np
import pytest
from oracles import assert_near, linear_dynamics, random_data
from scipy import sparse, special
from sklearn.datasets import load_iris, load_wine, make_circles
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl
from widelimit._solvers.regression.left_out import RIDGES
from widelimit.estimators import NTKClassifier, NTKClassifierCV, NTKRegressor, NTKRegressorCV

FEW = {"depths": (1, 2), "bias_stds": (0.1, 1.0)}
KINDS = NTKRegressor, NTKClassifier, NTKRegressorCV, NTKClassifierCV
PLAIN = {"standardize": False, "fit_intercept": False}
USUAL = wl.Network("relu", 3, bias_std=0.5)
BOTH_SOLVERS = pytest.mark.parametrize("solver", ["dense", "lanczos"])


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
    model = NTKRegressor(
        "erf", 2, bias_std=0.3, kernel=kernel, time=time, ridge=ridge, **PLAIN
    ).fit(data.X, data.y)
    predicted, deviation = model.predict(data.X_test, return_std=True)
    assert_near(predicted, mean[30:], 1e-10)
    assert_near(deviation[:, 1] ** 2, np.diag(covariance)[30:], 1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "fractional weights", "whole weights", "repeats"])
def test_auto_ridge_is_the_best_by_refitting_without_each_row_and_its_repeats(kind, intercept, rng):
    groups = np.arange(25).repeat(rng.integers(1, 4, 25) if kind == "repeats" else 1)
    X = rng.standard_normal((25, 2))
    X, y = X[groups], (1 + 2 * X[:, 0] + rng.standard_normal(25))[groups]
    weights = rng.uniform(1, 5, 25) if "weights" in kind else np.ones(len(y))
    weights = weights.round() if kind == "whole weights" else weights
    ntk = wl.ntk(USUAL, X)
    ridges = np.diag(ntk) @ weights / 25 * RIDGES

    def error(ridge, out):
        mean = np.average(y[~out], weights=weights[~out]) if intercept else 0
        matrix = ntk[~out][:, ~out] + np.diag(ridge / weights[~out])
        predicted = mean + ntk[out][:, ~out] @ np.linalg.solve(matrix, y[~out] - mean)
        return weights[out] @ np.square(predicted - y[out])

    errors = [sum(error(ridge, groups == group) for group in range(25)) for ridge in ridges]
    assert 0 < np.argmin(errors) < len(ridges) - 1
    model = NTKRegressor(fit_intercept=intercept).fit(X, y, weights)
    assert model.ridge_ == pytest.approx(ridges[np.argmin(errors)])


@BOTH_SOLVERS
@pytest.mark.parametrize("time", [np.inf, 3.0])
@pytest.mark.parametrize(("origin", "unit"), [(50, 1), (-3, 1e-3), (1e9, 1e4), (0, 1e200)])
def test_a_regressor_follows_the_origin_and_unit_of_each_target(origin, unit, time, solver, rng):
    data, model = random_data(rng), NTKRegressor(time=time, solver=solver)
    mean, deviation = model.fit(data.X, data.y).predict(data.X_test, return_std=True)
    origins, units = np.array([origin, 0]), np.array([unit, 1])
    moved = model.fit(data.X, origins + units * data.y).predict(data.X_test, return_std=True)
    assert_near((moved[0] - origins) / units, mean, 1e-5)
    assert_near(moved[1] / units, deviation, 1e-5)


def test_a_regressor_has_an_intercept(rng):
    X = rng.normal(size=(300, 2))
    y = 50 + X[:, 0]
    assert NTKRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95
    assert_near(NTKRegressor(time=0).fit(X, y).predict(X), np.full(300, y.mean()), 1e-12)
    assert_near(NTKRegressor().fit(X, np.full(300, 0.1)).predict(-X), np.full(300, 0.1), 1e-12)


@pytest.mark.parametrize("kind", [NTKRegressor, NTKRegressorCV])
def test_the_attributes_give_the_predictions(kind, rng):
    X = [5, -900] + [0.01, 40] * rng.standard_normal((50, 2))
    y = 7 + 100 * X[:, 0] + rng.standard_normal(50)
    model = kind().fit(X[:40], y[:40])
    inputs = (X - model.feature_offsets_) * model.feature_factors_
    kernel = getattr(wl, getattr(model, "kernel_", "ntk"))
    cross = kernel(getattr(model, "network_", USUAL), inputs[40:], inputs[:40])
    assert model.intercept_ == pytest.approx(y[:40].mean())
    assert_near(model.intercept_ + cross @ model.dual_coef_, model.predict(X[40:]), 1e-9)


@pytest.mark.parametrize("activation", ["relu", "erf"])
def test_a_classifier_separates_rings(activation, rng):
    X = rng.normal(size=(400, 2))
    ring = np.hypot(*X.T) > 1.2
    assert NTKClassifier(activation).fit(X[:300], ring[:300]).score(X[300:], ring[300:]) > 0.9


@pytest.mark.parametrize("kind", [NTKClassifier, NTKClassifierCV])
def test_the_features_units_do_not_matter(kind, rng):
    X, y = load_wine(return_X_y=True)
    X = np.c_[X, np.full(len(X), 2020.1)]
    other = (X + 100 * rng.standard_normal(14)) * 10 ** rng.uniform(-6, 6, 14)
    before = other.copy()
    first, second = (kind().fit(each[::2], y[::2]) for each in (X, other))
    assert first.score(X[1::2], y[1::2]) > 0.95
    assert_near(second.decision_function(other), first.decision_function(X), 1e-6)
    assert np.array_equal(other, before)


@pytest.mark.parametrize("unit", [1, 1e3])
def test_columns_whose_sizes_mean_something_keep_them(unit, rng):
    X = rng.standard_normal((400, 60)) * np.r_[5, 5, np.full(58, 0.05)]
    X, y = unit * X, X[:, 0] * X[:, 1] > 0
    model = NTKClassifier().fit(X[:200], y[:200])
    assert (model.feature_factors_ is None) == (unit == 1)
    assert model.score(X[200:], y[200:]) > 0.9


def test_amounts_beside_sparse_indicators_are_scaled(rng):
    town, income = rng.integers(0, 40, 600), rng.normal(5e4, 1e4, 600)
    X, y = np.c_[np.eye(40)[town], income], town % 2 + income / 2e4
    model = NTKRegressor().fit(sparse.csr_array(X[:400]), y[:400])
    assert model.score(sparse.csr_array(X[400:]), y[400:]) > 0.9
    assert_near(model.predict(X[400:]), NTKRegressor().fit(X[:400], y[:400]).predict(X[400:]), 1e-7)


@pytest.mark.parametrize("X", [np.zeros((6, 3)), sparse.csr_array((6, 3)), np.full((6, 1), 7.3)])
def test_features_that_never_vary_give_the_mean(X):
    assert_near(NTKRegressor().fit(X, np.arange(6.0)).predict(2 * X), np.full(6, 2.5), 1e-12)


def test_features_that_are_not_to_be_scaled_or_cannot_be(rng):
    X, y = rng.standard_normal((20, 2)), np.arange(20.0)
    with pytest.warns(wl.RegimeWarning, match="standardize=True"):
        NTKRegressor(standardize=False).fit(1e3 * X, y)
    with pytest.raises(wl.InputError, match="overflow"):
        NTKRegressor().fit(1e200 * X, y)
    for name in PLAIN:
        with pytest.raises(wl.InputError, match=name):
            NTKRegressor(**{name: "no"}).fit(X, y)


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


@BOTH_SOLVERS
@pytest.mark.parametrize(("time", "ridge"), [(np.inf, 0.3), (2.0, 0.1), (2.0, 0)])
def test_weights_are_repeats(time, ridge, solver, rng):
    data, counts = random_data(rng), rng.integers(0, 4, 30)
    repeated = wl.Dataset(data.X.repeat(counts, 0), data.y.repeat(counts, 0))
    found = wl.kernels(wl.Network("relu", 3, bias_std=0.3), np.vstack([repeated.X, data.X_test]))
    mean, covariance = linear_dynamics(*found, repeated, time, 1, ridge or 1e-7)
    model = NTKRegressor(bias_std=0.3, time=time, ridge=ridge, solver=solver, **PLAIN)
    predicted, deviation = model.fit(data.X, data.y, counts).predict(data.X_test, return_std=True)
    assert_near(predicted, mean[-12:], 1e-5)
    assert_near(deviation[:, 0] ** 2, np.diag(covariance)[-12:], 1e-5)


def test_repeats_with_other_targets_keep_their_own_dual_weights(rng):
    X = rng.standard_normal((15, 2))[rng.integers(0, 15, 30)]
    y = X[:, 0] + 0.5 * rng.standard_normal(30)
    model = NTKRegressor(ridge=0.2, standardize=False).fit(X, y)
    expected = np.linalg.solve(wl.ntk(USUAL, X) + 0.2 * np.eye(30), y - y.mean())
    assert_near(model.dual_coef_, expected, 1e-9)


def test_the_unit_of_the_weights_does_not_matter(rng):
    data = random_data(rng)
    found, expected = (NTKRegressor().fit(data.X, data.y, w).predict(data.X_test) for w in (10, 1))
    assert_near(found, expected, 1e-9)


@BOTH_SOLVERS
@pytest.mark.parametrize("given_as", ["weights", "large weights", "rows"])
def test_repeats_do_not_shrink_the_ridge(given_as, solver, rng):
    X = rng.normal(size=(500, 3))
    y, counts = (X[:, 0] + rng.normal(size=500))[:200], rng.integers(1, 6, 200)
    arguments = {
        "weights": (X[:200], y, counts),
        "large weights": (X[:200], y, 1000 * counts + 1),
        "rows": (X[:200].repeat(counts, axis=0), y.repeat(counts)),
    }[given_as]
    assert NTKRegressor(solver=solver).fit(*arguments).score(X[200:], X[200:, 0]) > 0.85


def test_repeats_do_not_shrink_the_ridge_of_a_curve_by_size(rng):
    X = rng.normal(size=(100, 3))
    y, test = X[:, 0] + rng.normal(size=100), (-X, -X[:, 0])
    once, thrice = (wl.Dataset(X.repeat(n, axis=0), y.repeat(n), *test) for n in (1, 3))
    for curve in wl.learning_curve, wl.width_curve:
        expected = 3 * curve(USUAL, once, [50], ridge="auto").ridge
        assert curve(USUAL, thrice, [50], ridge="auto").ridge == pytest.approx(expected)


@BOTH_SOLVERS
@pytest.mark.parametrize("kind", [NTKRegressor, NTKRegressorCV])
@pytest.mark.parametrize(("cells", "rows"), [(3, 120), (30, 300)])
def test_the_cells_of_a_table_of_categories_are_not_smoothed_away(cells, rows, kind, solver, rng):
    effects, cell = np.linspace(-2, 2, cells), np.arange(rows) % cells
    y = effects[cell] + 0.5 * rng.standard_normal(rows)
    assert kind(solver=solver).fit(np.eye(cells)[cell], y).score(np.eye(cells), effects) > 0.9


def test_a_classifier_learns_a_repeated_truth_table(rng):
    X = rng.integers(0, 2, (100, 2))
    y = X[:, 0] ^ X[:, 1]
    assert NTKClassifier().fit(X, y).predict_proba(X)[np.arange(100), y].min() > 0.7


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "kinds", [(NTKRegressorCV, NTKRegressor), (NTKClassifierCV, NTKClassifier)]
)
def test_the_best_parameters_rebuild_the_chosen_model(kinds, standardize, rng):
    X = [3, 0.2, 1] * rng.standard_normal((50, 3))[rng.integers(0, 50, 70)]
    y, weights = 500 + 30 * np.sin(X[:, 0]) + rng.standard_normal(70), rng.integers(0, 4, 70)
    y = y > 500 if kinds[1] is NTKClassifier else y
    chosen = kinds[0]("sin", depths=[1, 2], standardize=standardize).fit(X, y, weights)
    rebuilt = kinds[1](**chosen.best_params_).fit(X, y, weights)
    assert_near(outputs(rebuilt, -X), outputs(chosen, -X), 1e-7)
    assert_near(rebuilt.dual_coef_, chosen.dual_coef_, 1e-7)


def test_the_best_score_does_not_flatter_the_choice(rng):
    """No model of random labels can have a squared error below 1 on new rows."""
    reported, least = [], []
    for _ in range(40):
        model = NTKClassifierCV(**FEW).fit(rng.normal(size=(30, 4)), rng.integers(0, 2, 30))
        reported.append(-model.best_score_)
        least.append(model.cv_results_["error"].min())
    assert np.mean(least) < 1 < np.mean(reported)


def test_the_score_counts_the_scatter_among_repeats(rng):
    X = rng.normal(size=(40, 2)).repeat(10, axis=0)
    y = X[:, 0] / X[:, 0].std() + rng.normal(size=400)
    assert NTKRegressorCV(**FEW).fit(X, y).best_score_ == pytest.approx(-0.5, abs=0.1)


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


@BOTH_SOLVERS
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
    assert len(results["error"]) == 8
    assert model.best_score_ <= -results["error"].min()
    for place in 0, 7:
        plain = NTKRegressor(
            **{name: results[name][place].item() for name in results.keys() - {"error"}},
            standardize=False,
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
