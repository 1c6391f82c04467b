"""The summary claims no more than the test rows support."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, make_circles
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import mean_squared_error

import widelimit as wl
from widelimit._assessment.baselines import baselines
from widelimit._assessment.leaks import repeated_test_rows, telltale_features
from widelimit._results.margins import Score, loss_margin, rate_margin


@pytest.fixture
def summary(run):
    def call(X, y, options="", command="forecast"):
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
        return " ".join(run(f"{command} t.csv {options}").out.split())

    return call


def test_baselines_match_scikit_learn(digits):
    constant, linear = baselines([digits])
    y, y_test = digits.decode(digits.y), digits.decode(digits.y_test)
    model = LogisticRegression(max_iter=1000).fit(digits.X, y)
    assert constant.score == np.mean(y_test != np.bincount(y).argmax())
    assert linear.score == pytest.approx(1 - model.score(digits.X_test, y_test), abs=1.1 / 359)
    data = wl.Dataset(*load_diabetes(return_X_y=True)).split(0.2).standardized()
    constant, linear = baselines([data])
    predicted = RidgeCV(np.geomspace(1e-3, 1e4)).fit(data.X, data.y).predict(data.X_test)
    assert constant.score == pytest.approx(np.mean((data.y_test - data.y.mean()) ** 2) / 2)
    assert linear.score == pytest.approx(mean_squared_error(data.y_test, predicted) / 2, rel=0.02)


def test_the_verdict_follows_the_baselines(summary, rng):
    X, options = rng.normal(size=(400, 2)), "--bias-std 1 --subtract-init"
    assert "does not beat a linear model" in summary(X, X @ [1, 2] + 0.01 * X[::-1, 0], options)
    text = summary(*make_circles(400, noise=0.05, factor=0.4, random_state=0), options)
    for fact in (
        "baseline test error",
        "commonest class",
        "boosted trees",
        "infinitely wide",
        "tune",
    ):
        assert fact in text
    assert "Network('relu', depth=3, bias_std=1) at infinite width, under full-batch" in text
    assert "caution" not in text


@pytest.mark.parametrize("command", ["forecast", "train", "tune"])
def test_under_a_recipe_the_baseline_is_in_pytorchs_units(command, summary, rng):
    X = rng.normal(size=(200, 2))
    y = np.sin(X[:, 0]) + X[:, 1]
    data = wl.Dataset(X, y).split(0.2)
    text = summary(X, y, "--epochs 2 --width 16 --depth 1 --lr 0.01", command)
    value, margin = map(float, re.search(r"([\d.]+) ± ([\d.]+) for the mean", text).groups())
    assert abs(value - np.mean((data.y_test - data.y.mean()) ** 2)) < margin / 4


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (Score(0.03333, 0.0912, True), "3% ± 9%"),
        (Score(0.09453, 0.00574, True), "9.5% ± 0.6%"),
        (Score(0.123456, 0.0123, False), "0.123 ± 0.012"),
        (Score(2912.3, 640.0, False), "2900 ± 600"),
        (Score(4.321e9, 3.2e8, False), "4.3e+09 ± 3e+08"),
        (Score(0.123456, 0.0, False), "0.1235"),
    ],
)
def test_digits_end_where_the_margin_starts(score, text):
    assert str(score) == text


@pytest.mark.parametrize("rows", [30, 300])
def test_margins_hold_the_truth_in_simulation(rows, rng):
    for rate in 0.02, 0.3:
        seen = rng.binomial(rows, rate, 2000) / rows
        assert np.mean([abs(each - rate) <= rate_margin(each, rows) for each in seen]) > 0.93
    losses = rng.normal(size=(2000, rows)) ** 2
    held = [abs(r.mean() - 1) <= loss_margin(r.mean(), r.std() / r.mean(), rows) for r in losses]
    assert 0.89 < np.mean(held) < 0.97


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_the_spread_is_that_of_the_test_rows(solver, digits):
    data, net, options = digits.subset(200), wl.Network("relu", 2), {"subtract_init": True}
    curve = wl.forecast(net, data, [0, 30], solver=solver, **options)
    outputs = wl.predict(net, data, data.X_test, 30, lr=curve.lr, **options)
    by_row = np.square(outputs - data.y_test).sum(axis=1)
    assert curve.test_spread[1] == pytest.approx(by_row.std() / by_row.mean(), rel=1e-4)


@pytest.mark.parametrize("command", ["forecast", "train --width 64 --steps 30"])
def test_folds_test_every_row_once(command, run):
    name, _, options = command.partition(" ")
    printed = run(f"{name} IRIS {options} --folds 5 --subtract-init --predictions p.csv --json")
    curve, rows = json.loads(printed.out), pd.read_csv("p.csv")
    assert rows["row"].tolist() == list(range(2, 152))
    assert np.mean(rows.actual != rows.predicted) == pytest.approx(curve["best"]["test_error"])
    assert curve["baseline"]["the commonest class"]["test_error"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--folds 1", "--folds must"),
        ("--folds 151", "150"),
        ("--folds 3 --test few.csv", "not both"),
    ],
)
def test_bad_folds(options, message, run):
    pd.read_csv("$x_$.csv")[::9].to_csv("few.csv", index=False)
    assert message in run(f"forecast IRIS {options}", 2).err


def test_cautions(summary, rng):
    X, y = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    assert "caution" not in summary(X, y)
    assert "caution" not in summary(np.r_[X, X], np.r_[y, y])
    pd.read_csv("t.csv")[:30].to_csv("some.csv", index=False)
    assert "30 of the 30 test rows duplicate" in summary(X, y, "--test some.csv")
    assert "'x3' alone gives the target away" in summary(np.c_[X, y + X[:, 0] / 10], y)
    assert "error rate misleads" in summary(X, np.arange(200) < 10)


def test_repeats_are_counted_exactly(rng):
    X, X_test = rng.integers(-1, 2, size=(2, 300, 6)) * -1.0
    expected = sum(row in X.tolist() for row in X_test.tolist())
    assert repeated_test_rows(wl.Dataset(X, X[:, 0], X_test * 1.0 + 0.0)) == expected > 0


def test_a_leak_is_found_in_any_monotone_or_categorical_form(rng):
    y = rng.normal(size=300)
    frame = pd.DataFrame({"noisy": y + rng.normal(0, 0.2, 300), "cost": np.exp(3 * y), "y": y})
    assert telltale_features(wl.Dataset.from_frame(frame)) == ["cost"]
    frame = frame.assign(y=y > 0, cost=np.where(y > 0, rng.choice(["a", "c"], 300), "b"))
    assert telltale_features(wl.Dataset.from_frame(frame)) == ["cost"]


@pytest.mark.parametrize("command", ["forecast", "train", "tune"])
def test_targets_in_large_units_are_fitted_and_scored_in_those_units(command, summary, rng):
    X = rng.normal(size=(200, 2))
    y, options = 1e5 * np.abs(X[:, 0]) + 0.5, "--epochs 30 --width 32 --depth 1 --lr 0.03"
    assert "to about 1 (--standardize-target)" in summary(
        X, y, options + " --no-standardize-target", command
    )
    own, scaled = (
        json.loads(summary(X, y, f"{options} --no-trees --json {more}", command))
        for more in ("", "--standardize-target")
    )
    own, scaled = (each[0] if command == "tune" else each for each in (own, scaled))
    assert "beats every baseline" in own["verdict"]
    variance = wl.Dataset(X, y).split().y.var()
    assert own["test_loss"] == pytest.approx(variance * np.array(scaled["test_loss"]))
    assert own["best"] == pytest.approx({k: variance * v for k, v in scaled["best"].items()})
    for name, scores in own["baseline"].items():
        assert scores["test_loss"] == pytest.approx(
            variance * scaled["baseline"][name]["test_loss"]
        )


def test_a_network_that_gives_the_commonest_class_has_no_lead(summary, rng):
    X, y = rng.normal(size=(500, 2)), np.arange(500) % 50 == 0
    assert "does not beat the commonest class" in summary(X, y, "--bias-std 3 --steps 0 30")


def test_one_extreme_row_makes_no_leak(rng):
    frame = pd.DataFrame(rng.uniform(1, 2, (500, 2)), columns=["noise", "y"])
    frame.loc[7] = 1000
    frame.insert(0, "twice", 2 * frame.y)
    assert telltale_features(wl.Dataset.from_frame(frame)) == ["twice"]


def test_json_carries_the_verdict_and_the_cautions(summary, rng):
    X = rng.normal(size=(100, 2))
    found = json.loads(summary(X, 2 * X[:, 0], "--bias-std 1 --json"))
    assert "does not beat a linear model" in found["verdict"]
    assert "gives the target away" in found["cautions"][0]


def test_actual_targets_are_written_as_they_were_read(summary, rng):
    X, y = rng.normal(size=(100, 2)), rng.normal(3e5, 1e5, 100).round(2)
    summary(X, y, "--bias-std 1 --standardize-target --predictions p.csv")
    written = pd.read_csv("p.csv", converters={"actual": float})
    assert written.actual.tolist() == y[written.row - 2].tolist()


@pytest.mark.parametrize(
    "command",
    [
        "forecast",
        "forecast --folds 2 --discrete",
        "train --width 128 --depth 1 --steps 3000 --subtract-init",
        "train --width 64 --epochs 60 --batch-size 32 --lr 3e-3",
    ],
)
def test_predictions_for_unlabelled_rows_do_not_fit_noise(command, summary, rng):
    X, new = rng.normal(size=(300, 3)), rng.normal(size=(200, 3))
    pd.DataFrame(new).add_prefix("x").to_csv("new.csv", index=False)
    name, _, options = command.partition(" ")
    y = 50 + X[:, 0] + rng.normal(size=300)
    summary(X, y, f"{options} --test new.csv --predictions p.csv --no-trees", name)
    assert np.mean((pd.read_csv("p.csv").predicted - 50 - new[:, 0]) ** 2) < 0.15


def test_rings_need_no_options(summary):
    X, y = make_circles(300, noise=0.05, factor=0.5, random_state=0)
    assert json.loads(summary(X, y, "--json --no-trees"))["best"]["test_error"] < 0.1


def test_targets_that_were_standardised_draw_no_advice_to_do_so(summary, rng):
    X = rng.normal(size=(100, 2))
    text = summary(X, 1e5 * X[:, 0], "--epochs 1 --width 8 --no-trees", "train")
    assert "does not beat" in text
    assert "slow to learn" not in text
