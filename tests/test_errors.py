import math
import pickle

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._wording import parts_of

MIXTURE = wl.GaussianMixture(300, 200, 4)

NET, MIXTURE = wl.Network("relu", 2), wl.GaussianMixture(300, 200, 2)

X = np.arange(12.0).reshape(6, 2) / 6

DATA = wl.Dataset(X, X[:, 0])


@pytest.mark.parametrize(("depth", "w", "fault"), [(200, 15, "overflow"), (1100, 1, "underflow")])
def test_out_of_range_is_named(depth, w, fault):
    net, mixture = wl.Network("relu", depth, weight_std=w), wl.GaussianMixture(200, 200, 1)
    for call in (
        lambda: wl.coefficients(net),
        lambda: wl.kernels(net, np.eye(3)),
        lambda: wl.sweep([net], [mixture], 1),
        lambda: wl.kernels(
            wl.Network("relu", depth // 5, weight_std=w), np.eye(3), dtype="float32"
        ),
    ):
        with pytest.raises(wl.InputError, match=fault):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Dataset(np.eye(3), ("a", "b", np.nan)), "row 2"),
        (lambda: wl.Dataset(np.array([[1, 2], [pd.NA, 4]]), [0, 1]), "row 1, column 0"),
        (lambda: wl.MarchenkoPastur(1).expect(math.log), "must take an array"),
        (lambda: wl.predict(wl.Network("erf", 1), MIXTURE, np.ones((1, 200)), [1, [2]]), "step"),
    ],
)
def test_errors_name_the_place(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Network("rleu", 2), "one of 'linear', 'relu'"),
        (lambda: wl.Network("relu"), "Give depth"),
        (lambda: wl.Network("relu", 10**9), "depth must be a whole number from 1 to 10,000"),
        (lambda: wl.Network(["relu"], 2), "activation lists 1"),
        (lambda: wl.Network("relu", 2, width=[4]), "width lists 1"),
        (lambda: wl.Network("relu", 2, weight_std=np.nan), "weight_std"),
        (lambda: wl.ntk(wl.Network(np.sign, 2), [[1.0]]), "jumps .* at 0"),
        (lambda: wl.Network(np.sum, 2), "element by element"),
        (lambda: wl.Network(np.log, 2), "must be finite"),
        (lambda: wl.Network(lambda x: np.tanh(x.astype("f4")), 2), "too noisy"),
        (lambda: wl.Activation(np.tanh, np.cos).moments(), "not the derivative"),
        (lambda: wl.GaussianMixture(10.5, 3, 1), "n must"),
        (lambda: wl.GaussianMixture(10, 3, -1), "snr must"),
        (lambda: wl.Dataset(np.where(X == 0.5, np.nan, X), X), "X has nan at row 1, column 1"),
        (lambda: wl.Dataset(X, X[:5]), "y must have one entry for each of the 6"),
        (lambda: wl.Dataset(X[:, 0], X), "reshape"),
        (lambda: wl.Dataset(X, ["a", "b", np.nan] * 2), "y has nan at row 2"),
        (lambda: wl.Dataset(np.eye(30), range(30)), "task="),
        (lambda: wl.Dataset(X, [1] * 6), "single class"),
        (lambda: wl.Dataset(X, [0, 1] * 3, X, [0, 1, 2] * 2), "class 2 at row 2"),
        (lambda: wl.Dataset(X, X, X[:, :1], X), "X_test has 1 features"),
        (lambda: wl.Dataset(X * 1j, X), "real numbers"),
        (lambda: wl.Dataset(X, 1e200 * X), "would overflow"),
        (lambda: DATA.split(1.5), "test_fraction"),
        (lambda: DATA.subset(7), "from 1 to 6"),
        (lambda: wl.forecast(NET, (X, X)), "Wrap arrays"),
        (lambda: wl.forecast(NET, DATA, -1), "steps"),
        (lambda: wl.forecast(NET, DATA, [1, np.nan]), "steps"),
        (lambda: wl.forecast(NET, DATA, 10**12), "limit is 1,000,000"),
        (lambda: wl.forecast(NET, DATA, [0.5], discrete=True), "whole steps"),
        (lambda: wl.forecast(NET, DATA, lr=0), "lr"),
        (lambda: wl.forecast(NET, DATA, method="asymptotic"), "method='kernel'"),
        (lambda: wl.forecast(NET, DATA, dtype="float16"), "dtype"),
        (lambda: wl.forecast(NET, DATA, backend="tpu"), "'cpu', 'gpu', 'auto'"),
        (lambda: wl.train(NET, DATA, 3), "give it a width"),
        (
            lambda: wl.train(wl.Network("relu", 1, width=3), DATA, [np.inf]),
            "Real training needs steps",
        ),
        (lambda: wl.sweep([], [DATA]), "nets is empty"),
        (lambda: wl.MarchenkoPastur(2).ppf(1.1), "probabilities"),
        (lambda: wl.MarchenkoPastur(2).stieltjes(0), "pole"),
        (lambda: wl.config(memory="lots").__enter__(), "4GB"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(wl.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: wl.Network("rleu", 2), "activation"),
        (lambda: wl.Network("relu"), "depth"),
        (lambda: wl.MLP(np.sign, 2, width=4), "activation"),
        (lambda: wl.Network("relu", 2, width=[4]), "width"),
        (lambda: wl.Dataset(X, X[:5]), "y"),
        (lambda: wl.Dataset(X, X, X[:, :1], X), "X_test"),
        (lambda: DATA.split(1.5), "test_fraction"),
        (lambda: wl.forecast(NET, DATA, -1), "steps"),
        (lambda: wl.forecast(NET, DATA, [0.5], discrete=True), "steps"),
        (lambda: wl.forecast(NET, DATA, method="asymptotic"), "method"),
        (lambda: wl.forecast(NET, MIXTURE, solver="dense"), "solver"),
        (lambda: wl.forecast(NET, DATA, lr=1e3, discrete=True), "lr"),
        (lambda: wl.train(NET, DATA, 3), "width"),
        (lambda: wl.two_layer.risk("vanishing", "relu", 0.5), "activation"),
        (lambda: wl.two_layer.simulate("vanishing", "tanh", 10, 5, 3), "h"),
    ],
)
def test_errors_carry_the_argument_at_fault(call, argument):
    with pytest.raises(wl.WidelimitError) as caught:
        call()
    copy = pickle.loads(pickle.dumps(caught.value))  # as it would come from a worker
    assert caught.value.argument == copy.argument == argument
    assert parts_of(copy.args[0]) == parts_of(caught.value.args[0])


def test_errors_and_warnings_carry_their_figures():
    with wl.config(memory=100), pytest.raises(wl.MemoryBudgetError) as caught:
        wl.ntk(NET, X)
    assert (caught.value.needed, caught.value.budget) == (8 * len(X) ** 2, 100)
    narrow = wl.Network("relu", 2, width=8)
    with pytest.raises(wl.DivergenceError) as caught:
        wl.train(narrow, DATA, 50, lr=300)
    assert caught.value.lr == 300
    assert f"at step {caught.value.step} " in str(caught.value)
    with pytest.warns(wl.RegimeWarning) as warned:
        wl.forecast(narrow, DATA, 1)
    assert [each.message.argument for each in warned] == ["width"]


MLP, RECIPE = wl.MLP(width=[4]), wl.Recipe("sgd", lr=0.1, epochs=1)
CLASSES = wl.Dataset(X, [0, 1, 2] * 2, X, [0, 1, 2] * 2)


def recipe(optimizer="adam", **options):
    return wl.Recipe(optimizer, **{"lr": 0.1, "epochs": 1} | options)


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        (lambda: wl.MLP(width=8), "depth", "Give depth"),
        (lambda: wl.MLP(width=[8, 8], dropout=[0.1]), "dropout", "lists 1"),
        (lambda: wl.MLP(width=[8, 8], init=["he", "he"]), "init", "3 with the readout"),
        (lambda: wl.MLP(width=[8], dropout=1), "dropout", "below 1"),
        (lambda: wl.MLP(width=[8], norm="group"), "norm", "'layer', 'batch'"),
        (lambda: wl.MLP(width=[8], norm_after=True), "norm_after", "needs a norm"),
        (lambda: recipe("rmsprop"), "optimizer", "'sgd', 'adam', 'adamw'"),
        (lambda: recipe(momentum=0.9), "momentum", "not a setting of adam"),
        (lambda: recipe("sgd", betas=(0.5, 0.5)), "betas", "not a setting of sgd"),
        (lambda: recipe("sgd", nesterov=True), "nesterov", "needs a momentum"),
        (lambda: recipe(epochs=0), "epochs", "whole number"),
        (lambda: recipe(schedule=lambda share: -1), "schedule", "at least 0"),
        (lambda: wl.forecast(MLP, DATA), "recipe", "needs a recipe"),
        (lambda: wl.forecast(NET, DATA, RECIPE), "recipe", "by name"),
        (lambda: wl.forecast(NET, DATA, recipe=RECIPE), "width", "give it a width"),
        (lambda: wl.forecast(MLP, DATA, 5, recipe=RECIPE), "steps", "recipe's epochs"),
        (lambda: wl.forecast(MLP, DATA, recipe=RECIPE, discrete=True), "discrete", "Leave it out"),
        (lambda: wl.forecast(MLP, DATA, recipe=RECIPE, solver="dense"), "solver", "Leave it out"),
        (lambda: wl.train(MLP, DATA, recipe=RECIPE, lr=0.1), "lr", "recipe's lr"),
        (lambda: wl.train(MLP, DATA, recipe=RECIPE, ridge=0.1), "ridge", "weight_decay"),
        (lambda: wl.forecast(MLP, DATA, recipe=RECIPE, method="linearized"), "method", "a recipe"),
        (lambda: wl.forecast(MLP, DATA, recipe=recipe(), method="kernel"), "method", "adam"),
        (
            lambda: wl.train(MLP, wl.Dataset(X, X), recipe=recipe(loss="cross_entropy")),
            "loss",
            "needs classes",
        ),
        (lambda: wl.train(wl.MLP(width=[4], outputs=1), CLASSES, recipe=RECIPE), "net", "need 3"),
        (
            lambda: wl.train(wl.MLP(width=[4], inputs=9), CLASSES, recipe=RECIPE),
            "net",
            "9 features",
        ),
        (
            lambda: wl.train(wl.MLP(width=[4], norm="batch"), CLASSES, recipe=recipe(batch_size=5)),
            "batch_size",
            "batch of one",
        ),
        (lambda: wl.tune(MLP, wl.Dataset(X, X), RECIPE), "data", "no test labels"),
        (
            lambda: wl.tune(MLP, CLASSES, [RECIPE, recipe(loss="mse")]),
            "recipes",
            "different losses",
        ),
        (lambda: wl.tune(MLP, CLASSES, []), "recipes", "empty"),
    ],
)
def test_bad_networks_and_recipes_name_the_cause(call, argument, message):
    with pytest.raises(wl.InputError, match=message) as caught:
        call()
    assert caught.value.argument == argument
