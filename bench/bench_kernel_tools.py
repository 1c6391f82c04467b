"""A finite network's kernel, and the estimators: untuned, and past the dense solver's budget."""

import warnings

import numpy as np
from harness import (
    Row,
    check,
    data_file,
    fashion_mnist,
    images,
    in_fresh_process,
    mnist_5k,
    peak_bytes,
    race,
    ratio,
    seconds,
    sized,
    timed,
)
from real_runs import import_torch

import widelimit as wl

CLASS_TABLES = {
    "breast-cancer-wisconsin.data": {"header": None, "na_values": "?", "usecols": range(1, 11)},
    "ionosphere.csv": {"header": None},
    "iris.csv": {"header": None},
    "iris.data": {"header": None, "sep": r"\s+"},
    "sonar.csv": {"header": None},
}
UCI_SETS = "breast-cancer-wisc-diag", "conn-bench-sonar-mines-rocks", "glass", "wine"


def empirical():
    torch = import_torch()
    torch.manual_seed(0)
    module = wl.MLP("relu", 2, width=512).to_torch(784, 1)
    X = torch.randn(sized(500, 100), 784)
    parameters = {name: value.detach() for name, value in module.named_parameters()}

    def by_jacobians():
        def output(values, row):
            return torch.func.functional_call(module, values, row[None])[0]

        parts = torch.func.vmap(torch.func.jacrev(output), (None, 0))(parameters, X)
        return sum(part.flatten(1) @ part.flatten(1).T for part in parts.values()).numpy()

    def ours():
        return wl.empirical_ntk(module, X)

    check(ours(), by_jacobians(), 1e-4)
    what = f"`empirical_ntk`, 784–512–512–1, {len(X)} rows, float32: `torch.func` / ours"
    yield ratio(what, *race(by_jacobians, ours, rounds=3, pause=0.3), ">= 50")


def tables():
    """Each one's name, features and targets, and whether those are classes."""
    import pandas as pd
    from sklearn import datasets

    def read(variable, name, **options):
        frame = pd.read_csv(data_file(variable, ".", name), **options).dropna()
        return frame.iloc[:, :-1].to_numpy(float), frame.iloc[:, -1].to_numpy()

    yield "diabetes", *datasets.load_diabetes(return_X_y=True), False
    yield "moons", *datasets.make_moons(400, noise=0.25, random_state=0), True
    yield "circles", *datasets.make_circles(400, noise=0.15, factor=0.5, random_state=0), True
    for name, options in CLASS_TABLES.items():
        yield name, *read("TABLES", name, **options), True
    X, y = datasets.load_svmlight_file(str(data_file("TABLES", ".", "heart_scale")))
    yield "heart_scale", X.toarray(), y, True
    yield "winequality-red.csv", *read("TABLES", "winequality-red.csv", sep=";"), False
    for name in UCI_SETS:
        yield name, *read("UCI_FOLDS", f"{name}/{name}_R.dat", sep="\t", index_col=0), True


def further_tables():
    """Like `tables`. No default was chosen on these."""
    import pandas as pd
    from sklearn import datasets

    yield "digits", *datasets.load_digits(return_X_y=True), True
    yield "friedman1", *datasets.make_friedman1(800, noise=1, random_state=0), False
    yield "friedman2", *datasets.make_friedman2(800, noise=100, random_state=0), False
    yield "hastie", *datasets.make_hastie_10_2(800, random_state=0), True
    yield (
        "three shells",
        *datasets.make_gaussian_quantiles(n_samples=800, n_features=4, random_state=0),
        True,
    )
    frame = pd.read_csv(data_file("TABLES", ".", "diamonds.csv.gz")).sample(1000, random_state=0)
    price = frame.pop("price").to_numpy(float)
    yield "diamonds", pd.get_dummies(frame).to_numpy(float), price, False


def cross_validated(model, X, y, classes):
    """The mean score in points, and the mean seconds of a fit."""
    from sklearn import model_selection

    kind = model_selection.RepeatedStratifiedKFold if classes else model_selection.RepeatedKFold
    folds = kind(n_splits=5, n_repeats=sized(3, 1), random_state=0)
    run = model_selection.cross_validate(model, X, y, cv=folds, error_score="raise")
    return 100 * run["test_score"].mean(), run["fit_time"].mean()


def after_scaling(model):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), model)


def svm_score(X, y, classes):
    """The points of an SVM on standardised features, and for regression a standardised target."""
    from sklearn import compose, preprocessing, svm

    scaled = compose.TransformedTargetRegressor(
        svm.SVR(), transformer=preprocessing.StandardScaler()
    )
    return cross_validated(after_scaling(svm.SVC() if classes else scaled), X, y, classes)[0]


def untuned():
    from sklearn import ensemble

    from widelimit.estimators import NTKClassifierCV, NTKRegressorCV

    classifiers = NTKClassifierCV(), ensemble.HistGradientBoostingClassifier()
    regressors, leads = (NTKRegressorCV(), ensemble.HistGradientBoostingRegressor()), []
    for name, X, y, classes in list(tables())[: sized(None, 2)]:
        (ours, took), (trees, _) = (
            cross_validated(after_scaling(model), X, y, classes)
            for model in (classifiers if classes else regressors)
        )
        peer = svm_score(X, y, classes)
        leads.append(ours - peer)
        detail = f"{ours:.1f}; SVM {peer:.1f}; boosting {trees:.1f}; a fit takes {seconds(took)}"
        what = f"`{name}`: points of {'accuracy' if classes else 'R²'} ahead of the SVM"
        yield Row(what, leads[-1], ">= -3", detail)
    yield Row("The mean of those", np.mean(leads), ">= 0")


def plain_defaults():
    """The plain estimators get each table as it is. The SVM gets it standardised."""
    from widelimit.estimators import NTKClassifier, NTKRegressor

    for source, target in (tables, ">= -5"), (further_tables, ""):
        for name, X, y, classes in list(source())[: sized(None, 2)]:
            kind = NTKClassifier if classes else NTKRegressor
            ours, peer = cross_validated(kind(), X, y, classes)[0], svm_score(X, y, classes)
            what = f"`{kind.__name__}()` on raw `{name}`: points ahead of the SVM"
            yield Row(what, ours - peer, target, f"{ours:.1f}; SVM {peer:.1f}")


def fit_images(name, n, memory, solver):
    from widelimit.estimators import NTKClassifier

    if name == "MNIST":
        X, y = map(np.concatenate, zip(mnist_5k(), images("MNIST", ".", "t10k"), strict=True))
        order = np.random.default_rng(0).permutation(len(X))
        arrays = X[order[:n]], y[order[:n]], X[order[n:]], y[order[n:]]
    else:
        arrays = fashion_mnist(n, n // 6)
    X, y, X_test, y_test = arrays
    mean, deviation = X.mean(), X.std()
    X, X_test = (X - mean) / deviation, (X_test - mean) / deviation
    before = peak_bytes()
    with wl.config(memory=memory), warnings.catch_warnings(action="error"):
        took, model = timed(NTKClassifier(solver=solver).fit, X, y)
        chances = model.predict_proba(X_test)
    return {
        "seconds": took,
        "peak": peak_bytes(),
        "growth": peak_bytes() - before,
        "accuracy": 100 * np.mean(chances.argmax(axis=1) == y_test),
        "confidence": 100 * chances.max(axis=1).mean(),
    }


def tiled_mnist():
    n, budget = sized((9000, 1.5e9), (2500, 1.5e8))
    tiled, dense = (
        in_fresh_process(fit_images, "MNIST", n, memory, "auto") for memory in (budget, None)
    )
    what = f"`NTKClassifier()`, {n:,} MNIST rows"
    yield Row(f"{what}: memory / a budget of {budget / 1e9:g} GB", tiled["growth"] / budget, "<= 1")
    detail = "; ".join(
        f"{run['accuracy']:.2f}% in {seconds(run['seconds'])}" for run in (tiled, dense)
    )
    behind = dense["accuracy"] - tiled["accuracy"]
    yield Row(f"{what}: points behind the dense fit", behind, "<= 0.1", detail)


BENCHMARKS = [empirical, untuned, plain_defaults, tiled_mnist]
