import numpy as np
import pytest
from sklearn import datasets
from sklearn.preprocessing import scale

import widelimit as wl
from widelimit.estimators import NTKClassifier, NTKRegressor

RNG = np.random.default_rng(0)
LINE, CLOUD = RNG.uniform(-3, 3, (100, 1)), RNG.standard_normal((200, 5))
HELD_BACK = {
    "circles": ("relu", *datasets.make_circles(random_state=0)),
    "circles, odd": ("tanh", *datasets.make_circles(noise=0.05, random_state=0)),
    "a target near 100": ("relu", CLOUD, 100 + CLOUD[:, 0]),
    "sin 2x": ("relu", LINE, np.sin(2 * LINE[:, 0])),
}
NOT_HELD_BACK = {
    "noise": ("relu", CLOUD, RNG.standard_normal(200)),
    "linear": ("relu", CLOUD, CLOUD[:, 0]),
    "an odd target": ("tanh", LINE, np.sin(2 * LINE[:, 0])),
    **{
        name: ("relu", scale(X), y)
        for name in ("iris", "wine", "breast_cancer", "digits")
        for X, y in [getattr(datasets, f"load_{name}")(return_X_y=True)]
    },
}


def estimator(activation, y, bias_std=0):
    options = {"bias_std": bias_std, "standardize": False}
    if y.dtype.kind == "i":
        return NTKClassifier(activation, **options)
    return NTKRegressor(activation, fit_intercept=False, **options)


@pytest.mark.parametrize("case", HELD_BACK)
def test_a_missing_bias_is_named_and_the_advice_works(case):
    activation, X, y = HELD_BACK[case]
    with pytest.warns(wl.RegimeWarning, match="Use bias_std=1.0") as caught:
        without = estimator(activation, y).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert caught[0].message.argument == "bias_std"
    assert ("subtract the targets' mean" in str(caught[0].message)) == (y.mean() > 50)
    advised = estimator(activation, y, bias_std=1.0).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert without < 0.65 < 0.9 < advised


@pytest.mark.parametrize("case", NOT_HELD_BACK)
def test_it_is_silent_otherwise(case, recwarn):
    activation, X, y = NOT_HELD_BACK[case]
    estimator(activation, y).fit(X, y)
    assert not recwarn.list


@pytest.mark.filterwarnings("ignore:This is the infinite-width curve")
@pytest.mark.parametrize(
    "call",
    [
        lambda net, data: wl.forecast(net, data, 2),
        lambda net, data: wl.forecast(net, data, recipe=wl.Recipe("sgd", lr=0.1, epochs=1)),
        lambda net, data: wl.sweep([net], data, 2),
        lambda net, data: wl.predict(net, data, data.X, 2),
        lambda net, data: wl.train(net, data, 2, lr=0.01),
    ],
)
def test_every_entry_point_warns(call):
    with pytest.warns(wl.RegimeWarning, match="bias_std"):
        call(wl.Network("relu", 2, width=16), wl.Dataset(*HELD_BACK["circles"][1:]))


def test_an_ordinary_network_is_told_of_its_own_argument():
    data, recipe = wl.Dataset(*HELD_BACK["circles"][1:]), wl.Recipe(lr=0.01, epochs=1)
    with pytest.warns(wl.RegimeWarning, match="Use bias=True"):
        wl.train(wl.MLP(width=[8], bias=False), data, recipe=recipe)


def test_tune_names_a_target_far_from_zero_and_prints_its_scaling(run):
    y = 100 + CLOUD[:, 0]
    np.savetxt("level.csv", np.c_[CLOUD, y], delimiter=",")
    command = "tune level.csv --lr 1e-3 1e-2 --width 16 --depth 1 --epochs 3"
    assert "--standardize-target" in run(command + " --no-standardize-target").err
    advised = run(command)
    assert "far from zero" not in advised.err
    assert "data.standardized(targets=True)" in advised.out


def test_the_command_names_its_own_options(run):
    np.savetxt("level.csv", np.c_[CLOUD, 120 + 4 * CLOUD[:, 0]], delimiter=",")
    message = " ".join(run("forecast level.csv --bias-std 0 --no-standardize-target").err.split())
    assert "Use --bias-std 1.0, and subtract the targets' mean (--standardize-target)" in message
    assert "no biases" not in run("forecast level.csv").err


def test_unequal_classes_are_not_told_to_be_centred(run):
    np.savetxt("rare.csv", np.c_[CLOUD, np.arange(len(CLOUD)) % 80 == 0], delimiter=",")
    message = run("forecast rare.csv --bias-std 0").err
    assert "--bias-std" in message
    assert "--standardize-target" not in message
