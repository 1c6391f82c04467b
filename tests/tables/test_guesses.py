"""A guess about a table is said aloud, with the argument that settles it."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._tables.sentinels import sentinels_of

TABLES = Path(__file__).parents[1] / "data" / "tables"


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_gaps_that_mean_none_are_a_category_unless_the_column_is_kept_as_it_is(missing):
    data = wl.Dataset.from_file(TABLES / "na_is_none.csv", missing=missing)
    assert "gaps in column 'pool' kept as a category" in data.notes
    assert np.ptp(data.X[:, 1]) == 1
    literal = wl.Dataset.from_file(TABLES / "na_is_none.csv", missing=missing, keep="pool")
    assert np.ptp(literal.X[:, 1]) == 0


def test_a_gap_can_be_kept_as_a_category():
    frame = pd.read_csv(TABLES / "na_is_none.csv")
    data = wl.Dataset.from_file(TABLES / "na_is_none.csv", missing="category")
    front = frame["front"].fillna(frame["front"].mean())
    expected = np.c_[frame["size"], frame["pool"].notna(), frame["pool"].isna(), front]
    np.testing.assert_allclose(data.X, expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(data)).encode(frame), expected)


def test_a_number_that_may_mean_missing_is_refused_and_then_no_false_leak(run):
    command = f"forecast {TABLES / 'sentinel.csv'} --bias-std 1 --json"
    assert re.search("--na-values=-200.*--keep u --keep v --keep y", run(command, 2).err)
    assert "cautions" not in json.loads(run(f"{command} --na-values=-200 --missing drop").out)
    real = wl.Dataset.from_frame(pd.read_csv(TABLES / "sentinel.csv"), keep=list("uvy"))
    assert real.y.min() == real.X.min() == -200


@pytest.mark.parametrize("codes", [(-999, -998), (997, 998, 999), (-999, 9999), (999, 99999)])
def test_one_code_for_missing_does_not_hide_another(rng, codes):
    frame = pd.DataFrame(rng.normal(40, 10, (300, 2)), columns=["age", "y"])
    frame.loc[: 5 * len(codes) - 1, "age"] = np.repeat(codes, 5)
    with pytest.raises(wl.InputError, match=rf"\) {', '.join(map(str, codes))} lie far"):
        wl.Dataset.from_frame(frame)


def test_codes_at_the_ends_of_the_floats_are_found_without_overflow():
    assert sentinels_of(np.array([-1.7e308, -1.7e308, *range(20)])) == [-1.7e308]
    assert sentinels_of(np.array([-1.7e308, -1.7e308, 1.7e308, *range(-5, 20)])) == []


def test_skewed_amounts_and_many_zeros_are_no_sentinels(rng):
    frame = pd.DataFrame(np.exp(2 * rng.standard_normal((500, 20))).round())
    frame[0] = np.where(rng.random(500) < 0.5, 0, rng.normal(100, 1, 500))
    assert wl.Dataset.from_frame(frame, task="regression").n == 500


def test_whole_numbers_are_amounts_where_they_cannot_well_be_classes(rng):
    X, prices = rng.standard_normal((3000, 2)), np.exp(rng.normal(7, 1, 3000)).astype(int)
    for data in wl.Dataset(X, prices), wl.Dataset.from_frame(pd.DataFrame(X).assign(y=prices)):
        assert np.array_equal(data.y, prices)
        assert "so they are amounts" in str(data.notes)
    codes, long_tail = 100 * rng.integers(30, size=3000), np.r_[0:100, np.zeros(2900, int)]
    for unclear in codes, long_tail:
        with pytest.raises(wl.InputError, match="could be classes or amounts"):
            wl.Dataset(X, unclear)
        with pytest.raises(wl.InputError, match="could be classes or amounts"):
            wl.Dataset.from_frame(pd.DataFrame(X).assign(y=unclear))


CLASSES = np.arange(12) % 3


@pytest.mark.parametrize("function", [wl.train, wl.forecast])
@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (1.0 * CLASSES, "class numbers"),
        (CLASSES - 1.0, "class numbers"),
        (10.0 * CLASSES[:, None] + 10, "class numbers"),
        (np.eye(3)[CLASSES], "one-hot rows"),
        (0.9 * np.eye(3)[CLASSES] + 0.1 / 3, "several labels or probabilities"),
        (np.tri(3)[CLASSES], "several labels"),
    ],
)
def test_labels_that_are_stored_as_amounts_get_a_question(y, kind, function, rng):
    net, X = wl.MLP(width=[4]), rng.standard_normal((12, 2))

    def losses(data, loss="auto"):
        recipe = wl.Recipe(lr=0.01, epochs=1, loss=loss)
        return function(net, data.standardized(), recipe=recipe).train_loss

    for loss in "auto", "cross_entropy":
        with pytest.raises(wl.InputError, match=f"{kind}.*loss='mse'"):
            losses(wl.Dataset(X, y), loss)
    assert np.array_equal(
        losses(wl.Dataset(X, y), "mse"), losses(wl.Dataset(X, y, task="regression"))
    )


@pytest.mark.parametrize("command", ["train", "forecast", "tune"])
def test_the_commands_ask_too(command, run, rng):
    options = " --epochs 1 --width 4"
    asked = run(f"{command} {TABLES / 'onehot.npz'}" + options, status=2).err
    assert re.search("one-hot rows.*--task classification.*--loss mse", asked)
    # These lie so far from zero that the commands would standardise them.
    np.savez("soft.npz", X=rng.standard_normal((60, 2)), y=rng.dirichlet([50] * 3, 60))
    assert "probabilities" in run(f"{command} soft.npz" + options, status=2).err
    assert "standardised, so losses" in run(f"{command} soft.npz --loss mse" + options).out


def test_a_constant_target_is_only_shifted():
    data = wl.Dataset(np.eye(7), [0.1] * 7, np.eye(7)[:1], [0.2]).standardized(targets=True)
    assert (data.y.tolist(), data.y_test.tolist()) == ([0] * 7, [0.1])


def test_tiny_targets_are_scaled_alone(rng):
    X, y = rng.standard_normal((2, 9))
    data = wl.Dataset(X[:, None], 1e-200 * y).standardized(features=False, targets=True)
    np.testing.assert_allclose(np.c_[data.X, data.y], np.c_[X, (y - y.mean()) / y.std()])


def test_folds_share_one_unit_of_the_target(run, rng):
    frame = pd.DataFrame(rng.standard_normal((200, 3)), columns=list("aby"))
    frame.loc[7, "y"] = 300.5
    frame.to_csv("outlier.csv", index=False)
    command = "forecast outlier.csv --folds 5 --standardize-target --subtract-init --steps 0 1"
    # Before any step, the forecast is the training mean, which misses by about the whole variance.
    assert json.loads(run(command + " --json").out)["test_loss"][0] == pytest.approx(
        0.506, abs=0.005
    )
