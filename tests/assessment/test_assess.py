import json
import pickle

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import widelimit as wl

NET = wl.Network("relu", 3, bias_std=1)
TREES = "gradient-boosted trees"


@pytest.fixture(scope="module")
def steps():
    """A target with jumps in one of many columns, as suits trees."""
    X = np.random.default_rng(0).standard_normal((600, 12))
    return wl.Dataset(X, np.sign(np.sin(3 * X[:, 0])) + 0.1 * X[::-1, 1]).split()


def test_the_user_hears_when_trees_do_better(steps):
    curve = wl.forecast(NET, steps, subtract_init=True)
    found = wl.assess(curve, steps)
    predicted = HistGradientBoostingRegressor().fit(steps.X, steps.y).predict(steps.X_test)
    assert found.baseline[TREES] == pytest.approx(np.mean((predicted - steps.y_test) ** 2) / 2)
    assert curve.test_loss.min() <= found.score < curve.test_loss.min() + found.margin
    assert found.verdict.startswith(f"{NET} at infinite width, under full-batch descent, does not")
    assert TREES in found.verdict.split(". ")[0]
    assert list(wl.assess(curve, steps, trees=False).baseline) == ["the mean", "a linear model"]


def test_the_verdict_names_the_best_network_and_its_training(steps):
    nets, recipe = [wl.MLP(width=[2]), wl.MLP(width=[64])], wl.Recipe(lr=0.01, epochs=3)
    curves = [wl.train(net, steps, recipe=recipe) for net in nets]
    best = nets[np.argmin([each.test_loss.min() for each in curves])]
    found = wl.assess(curves, steps, trees=False)
    assert found.verdict.startswith(f"{best}, under its recipe with lr=0.01")
    assert found.baseline["the mean"] == pytest.approx(
        np.mean((steps.y_test - steps.y.mean()) ** 2)
    )


def test_trees_that_are_left_out_are_said_to_be(steps, monkeypatch):
    curve = wl.forecast(NET, steps, 3)
    monkeypatch.setattr("widelimit._assessment.trees.MAX_WORK", 10)
    assert "so many features" in wl.assess(curve, steps).notes[0]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "scikit-learn is not installed" in " ".join(str(wl.assess(curve, steps)).split())


def test_the_command_only_renders_it(run):
    document = json.loads(run("forecast IRIS --bias-std 1 --json").out)
    data = wl.Dataset.from_file("$x_$.csv").split().standardized()
    found = pickle.loads(pickle.dumps(wl.assess(wl.forecast(NET, data), data)))
    assert document["verdict"] == found.verdict == found.to_dict()["verdict"]
    assert document.get("cautions", []) == list(found.cautions)
    assert {
        name: each["test_error"] for name, each in document["baseline"].items()
    } == found.baseline
    assert found.to_frame()["margin"][0] == found.margin
    assert [each.get_text() for each in found.plot().get_yticklabels()][-1] == TREES
    assert all(heading in str(found) for heading in ("best", "baseline", "verdict", "margins"))


def test_a_leak_among_plain_arrays_is_found_with_or_without_test_rows(steps):
    data = wl.Dataset(np.c_[steps.X, steps.y], steps.y)
    found = wl.assess(wl.forecast(NET, data, 3), data)
    assert (found.baseline, found.verdict, found.margin) == ({}, None, None)
    assert "leave out column(s) 12, counting from 0" in found.cautions[0]


def test_a_curve_of_other_data_is_refused(steps, digits):
    recipe = wl.Recipe(lr=0.01, epochs=1)
    for curve in wl.forecast(NET, steps, 3), wl.forecast(wl.MLP(width=[8]), steps, recipe=recipe):
        assert wl.assess(curve, steps, trees=False).verdict
        for other in digits, steps.standardized(targets=True), steps.subset(99):
            with pytest.raises(wl.InputError, match="computed on"):
                wl.assess(curve, other)
