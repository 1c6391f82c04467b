"""The kernel tools with default options, beside scikit-learn's SVM and a plain Cholesky solve.

"Cholesky" is our kernel, SciPy's factor, and the triangular solves for 1,000 test rows.
"""

import numpy as np
import scipy.linalg
from bench_floor import forecast_all_of_fashion
from bench_kernel_tools import fit_images
from harness import (
    Row,
    check,
    fashion_mnist,
    in_fresh_process,
    race,
    ratio,
    sized,
    timed,
    touch_memory,
)
from recipe_data import load

import widelimit as wl
from widelimit._backends import CPU

NET, TEST_ROWS = wl.Network("relu", 3, bias_std=0.5), 1000


def images(n):
    return wl.Dataset(*fashion_mnist(n, TEST_ROWS)).standardized(common=True)


def diamonds(n):
    X, y, Z, t = load({"data": "diamonds", "rows": (n, TEST_ROWS)})
    return wl.Dataset(X, y[:, 0], Z, t[:, 0])


def by_cholesky(kernel, data, ridge):
    """The mean prediction, and the variance that the training rows explain."""
    matrix = kernel(NET, data.X)
    matrix[np.diag_indices(data.n)] += ridge
    factor = CPU.cholesky(matrix)  # SciPy's, in panels at the sizes at which it can crash
    cross, labels = (
        scipy.linalg.solve_triangular(factor, each, lower=True, check_finite=False)
        for each in (kernel(NET, data.X_test, data.X).T, data.y)
    )
    return cross.T @ labels, np.square(cross).sum(axis=0)


def turns(n):
    return 3 if n <= 6000 else 1


def classifier_speed():
    from sklearn.svm import SVC

    from widelimit.estimators import NTKClassifier, NTKClassifierCV

    for n in sized((6000, 20000), (2000,)):
        data, models = images(n), (NTKClassifier(), NTKClassifierCV(), SVC())
        y, t = data.decode(data.y), data.decode(data.y_test)
        touch_memory(4 * n * n)
        *ours, svm = race(
            *(lambda m=m, d=data, y=y: m.fit(d.X, y) for m in models), rounds=turns(n)
        )
        scores = [100 * each.score(data.X_test, t) for each in models]
        for model, times, score, target in zip(
            models, ours, scores, ("<= 1", "<= 5"), strict=False
        ):
            row = ratio(
                f"`{type(model).__name__}().fit` / `SVC().fit`, {n:,} images", times, svm, target
            )
            yield row._replace(detail=f"{row.detail}; {score:.1f}% against {scores[-1]:.1f}%")
        if n <= 6000:
            exact = by_cholesky(wl.ntk, data, models[0].ridge_)[0]
            check(models[0].decision_function(data.X_test), exact, 1e-4)


def regressor_speed():
    from widelimit.estimators import NTKRegressor

    for n in sized((12000, 20000), (2000,)):
        data, model = diamonds(n), NTKRegressor(standardize=False)
        touch_memory(9 * n * n)
        ours = timed(model.fit, data.X, data.y)[0]
        centred = wl.Dataset(data.X, data.y - model.intercept_, data.X_test, data.y_test)
        plain, (mean, _) = timed(by_cholesky, wl.ntk, centred, model.ridge_)
        check(model.predict(data.X_test), mean + model.intercept_, 1e-4)
        yield ratio(f"`NTKRegressor().fit` / Cholesky, {n:,} diamonds", ours, plain, "<= 1")


def posterior_speed():
    data = diamonds(sized(6000, 1500))
    noise = wl.posterior(NET, data).noise
    for name, options, target in (
        ("the noise given, under the network's prior", {"noise": noise, "prior": "network"}, 1.2),
        ("the noise given, and the scale chosen", {"noise": noise}, 1.2),
        ("the noise chosen", {}, 3),
    ):
        found = wl.posterior(NET, data, **options)
        if options:  # otherwise copies of a row count once
            centred = wl.Dataset(data.X, data.y - found.prior_mean, data.X_test, data.y_test)
            mean, explained = by_cholesky(wl.ck, centred, found.noise / found.scale)
            check(found.mean, mean + found.prior_mean, 1e-7)
            prior = wl.ck(NET, data.X_test).diagonal()
            check(found.std**2, found.scale * (prior - explained), 1e-6)
        ours, plain = race(
            lambda options=options: wl.posterior(NET, data, **options),
            lambda: by_cholesky(wl.ck, data, noise),
            pause=0.2,
        )
        yield ratio(
            f"`posterior` with {name} / Cholesky, {data.n:,} diamonds", ours, plain, f"<= {target}"
        )


def width_curve_speed():
    data = images(sized(6000, 1000))
    plain = race(lambda: by_cholesky(wl.ck, data, 0), rounds=3)[0]
    ours, curve = timed(wl.width_curve, NET, data)
    misses = by_cholesky(wl.ck, data, 0)[0] - data.y_test
    check(curve.limit_loss, np.square(misses).sum() / 2 / TEST_ROWS, 1e-6)
    yield ratio(f"`width_curve` / Cholesky, {data.n:,} images", ours, np.median(plain), "<= 6")


def table_forecast_speed():
    data = diamonds(sized(20000, 4000))
    touch_memory(10 * data.n**2)
    ours, curve = timed(wl.forecast, NET, data)
    # Repeated rows make the kernel singular, and a tiny ridge stands for the end of training.
    plain, (mean, _) = timed(by_cholesky, wl.ntk, data, 1e-7)
    check(curve.ensemble_loss[-1], np.square(mean - data.y_test).mean() / 2, 1e-2)
    yield ratio(f"`forecast` / Cholesky for its end alone, {data.n:,} diamonds", ours, plain)


def all_of_fashion():
    n = sized(60000, 6000)
    fit = in_fresh_process(fit_images, "Fashion", n, None, "auto")
    forecast = in_fresh_process(forecast_all_of_fashion, n)[0]
    what = "`NTKClassifier()`, all of Fashion-MNIST"
    yield ratio(f"{what} / the float32 forecast", fit["seconds"], forecast, "<= 1.3")
    detail = f"its mean confidence is {fit['confidence']:.1f}%"
    yield Row(f"{what}: test accuracy in %", fit["accuracy"], sized(">= 90.47", ""), detail)
    yield Row(f"{what}: peak memory in GiB", fit["peak"] / 2**30, "<= 24")


BENCHMARKS = [
    classifier_speed,
    regressor_speed,
    posterior_speed,
    width_curve_speed,
    table_forecast_speed,
    all_of_fashion,
]
