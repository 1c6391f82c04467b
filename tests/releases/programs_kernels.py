"""Kernels of finite and of ordinary networks, posteriors, spectra on data, and estimators."""

import numpy as np
from programs import (
    ITERATIVE,
    MIXTURE,
    NET,
    SINE,
    SINGLE,
    STEPS,
    add_objects,
    axes,
    each,
    program,
    table,
)

import widelimit as wl
from widelimit import estimators

BY_LAYER = wl.Network("tanh", 2, weight_std=[1.5, 1.2, 0.8], bias_std=[0.3, 0, 0.1])
ORDINARY = wl.MLP("gelu", width=[64, 32], init=(1.3, 0.2))


@program(ITERATIVE)
def critical_weight_std():
    cases = ("relu", 0), ("tanh", 0), ("tanh", 0.3), ("erf", 1), (np.arctan, 0.2)
    return [wl.critical_weight_std("abs")] + [
        wl.critical_weight_std(f, bias_std=b) for f, b in cases
    ]


@program()
def scales_by_layer():
    scales = {"weight_std": BY_LAYER.weight_std, "bias_std": BY_LAYER.bias_std}
    finite = wl.Network("tanh", width=[9, 7], **scales)
    return [
        [repr(BY_LAYER), scales, wl.kernels(BY_LAYER, table(5).X), wl.coefficients(BY_LAYER)],
        [wl.forecast(BY_LAYER, data, STEPS) for data in (table(), MIXTURE)],
        [finite.standard_scales(6, 0.1), wl.train(finite, table(), 5, dtype="float64")],
    ]


@program()
def other_kernels():
    X, Y = table(5, 3).X, table(5, 3).X_test
    with wl.config(tf32=False):
        return [
            [wl.kernels(ORDINARY, X), wl.ntk(wl.MLP("relu", 2, width=100, init="he"), X, Y)],
            wl.ck(wl.Network(np.sign, 2, bias_std=0.2), X, Y),
        ]


@program(ITERATIVE)  # its error rates magnify rounding
def readout_alone():
    data = table(classes=3)
    return [
        wl.forecast(NET, data, STEPS, kernel="ck"),
        wl.forecast(SINE, MIXTURE, STEPS, kernel="ck"),
        wl.predict(NET, data, data.X_test, 30, kernel="ck"),
        list(wl.sweep([NET, SINE], table(), STEPS, kernel="ck")),
    ]


@program()
def fields_of_a_grid():
    names = "ensemble_loss", "test_spread", "epochs", "error_bar", "loss", "train_error"
    grid = wl.sweep([NET, SINE], [table(), table(20)], STEPS)
    return [{name: getattr(found, name) for name in names} for found in (grid, grid[1, 0])]


@program()
def empirical_ntk():
    X, Y = table(4, 3).X, table(4, 3).X_test
    normed = wl.MLP("gelu", 2, width=8, norm=["layer", "batch"], dropout=0.1)
    return [
        wl.empirical_ntk(wl.Network("relu", 2, width=16, bias_std=0.2), X),
        wl.empirical_ntk(normed, X, Y, k=3, seed=1, backend="cpu"),
        wl.empirical_ntk(ORDINARY, X, Y, outputs="full", k=2),
    ]


def _use_posterior(found):
    names = "mean", "std", "noise", "log_marginal_likelihood", "solver"
    # Lanczos's bars come from residuals, which rounding decides.
    bars = {name: np.shape(bar) for name, bar in found.error_bar.items()}
    return {name: getattr(found, name) for name in names}, bars, found.cov(backend="cpu")


def _noisy(n=40):
    """The likeliest noise is then well above zero, where rounding does not move it."""
    data = table(n, 4)
    y = data.y + 0.3 * np.random.RandomState(1).standard_normal(n)
    return wl.Dataset(data.X, y, data.X_test, data.y_test)


@program()
def posterior():
    return [
        _use_posterior(wl.posterior(NET, table(m=4), noise=0.1)),
        _use_posterior(wl.posterior(NET, table(classes=3), table(3).X, kernel="ntk", noise=0.2)),
        _use_posterior(wl.posterior(ORDINARY, table(m=4, outputs=2), noise=0.05, backend="cpu")),
    ]


@program(SINGLE, dense={}, lanczos={"solver": "lanczos", "rtol": 1e-8, "seed": 2})
def likeliest_noise(**options):
    return _use_posterior(wl.posterior(NET, _noisy(150), **options))


def _use_spectrum(found):
    names = "eigenvalues label_share alignment nodes density label_density solver max_lr"
    x = np.array([0.1, 1, 10])
    return [
        {name: getattr(found, name) for name in names.split()},
        [found.cdf(x), found.label_cdf(x), found.pdf(x), found.pdf(x, bandwidth=0.5)],
        found.plot(axes(), lr=0.01),
    ]


@program(**each("kernel", "ntk ck"))
def spectrum_on_data(kernel):
    return [
        _use_spectrum(wl.spectrum(NET, table(20, classes=3), kernel=kernel)),
        _use_spectrum(wl.spectrum(ORDINARY, table(20), kernel=kernel, backend="cpu")),
    ]


@program(ITERATIVE)
def leading_spectrum():
    # How many more than 50 converge depends on rounding.
    found = wl.spectrum(NET, table(300), solver="lanczos", seed=1)
    return found.solver, found.eigenvalues[:50], found.label_share[:10], found.alignment


def _use_estimator(model):
    X = table(m=4).X_test
    found = {name: getattr(model, name) for name in ("solver", "solver_", "ridge_", "dual_coef_")}
    if hasattr(model, "predict_proba"):
        found |= {"scores": model.decision_function(X), "probabilities": model.predict_proba(X)}
        found |= {"classes": model.classes_, "predictions": model.predict(X)}
    else:
        found["predictions"] = model.predict(X, return_std=True)
    if hasattr(model, "cv_results_"):
        names = "depth_ weight_std_ bias_std_ kernel_ best_params_ best_score_ searched_rows_"
        found |= {name: getattr(model, name) for name in names.split()}
        found |= {"network_": repr(model.network_), "cv_results_": model.cv_results_}
    return found


def _fitted(kind, sample_weight=None, n=40, **options):
    data = _noisy(n)
    y = np.array(list("abc"))[np.digitize(data.y, [-0.3, 0.3])] if "Class" in kind else data.y
    return getattr(estimators, kind)(**options).fit(data.X, y, sample_weight=sample_weight)


KINDS = each("kind", "NTKRegressor NTKClassifier")
GRID = {"depths": (1, 3), "weight_stds": (1.0, 1.5), "bias_stds": (0.2,), "kernels": ("ck",)}


@program(ITERATIVE, **KINDS)
def weighted_estimator(kind):
    scales = {"depth": 2, "weight_std": [1.5, 1.2, 1], "bias_std": [0.3, 0.1, 0]}
    return [
        _use_estimator(_fitted(kind, bias_std=0.3)),
        _use_estimator(_fitted(kind, np.arange(40) % 3, ridge=0.1, **scales)),
        _use_estimator(_fitted(kind, np.linspace(0.5, 2, 40), bias_std=0.3)),
    ]


@program(SINGLE, **KINDS)
def lanczos_estimator(kind):
    return _use_estimator(_fitted(kind, n=100, bias_std=0.3, ridge=1.0, solver="lanczos"))


@program(ITERATIVE, **each("kind", "NTKRegressorCV NTKClassifierCV"))
def chosen_estimator(kind):
    options = {"activation": "erf", "search_rows": 30, "backend": "cpu", "solver": "dense"}
    return [
        _use_estimator(_fitted(kind)),
        _use_estimator(_fitted(kind, np.linspace(0.5, 2, 40), **GRID, **options)),
    ]


@program()
def sparse_estimator():
    from scipy.sparse import csr_matrix

    data = table(30, 4, 60)
    X, X_test = (csr_matrix(np.where(rows > 1.6, rows, 0)) for rows in (data.X, data.X_test))
    return estimators.NTKRegressor(bias_std=0.3, ridge=0.1).fit(X, data.y).predict(X_test)


add_objects(
    {
        "network with scales by layer": (
            lambda: BY_LAYER,
            lambda net: [repr(net), wl.kernels(net, table(3).X)],
        ),
        "posterior": (lambda: wl.posterior(NET, _noisy(12)), _use_posterior),
        "posterior of an mlp": (
            lambda: wl.posterior(ORDINARY, _noisy(12), noise=0.1),
            _use_posterior,
        ),
        "spectrum on data": (lambda: wl.spectrum(NET, table(12)), _use_spectrum),
        "weighted regressor": (
            lambda: _fitted("NTKRegressor", np.linspace(0.5, 2, 12), 12),
            _use_estimator,
        ),
        "classifier with probabilities": (lambda: _fitted("NTKClassifier", n=20), _use_estimator),
        "lanczos classifier": (
            lambda: _fitted("NTKClassifier", n=30, solver="lanczos"),
            _use_estimator,
        ),
        "chosen regressor": (lambda: _fitted("NTKRegressorCV", n=12, **GRID), _use_estimator),
        "chosen classifier": (lambda: _fitted("NTKClassifierCV", n=20, **GRID), _use_estimator),
        "unfitted chosen estimator": (
            lambda: estimators.NTKRegressorCV("erf", **GRID),
            lambda model: model.get_params(),
        ),
    }
)
