"""Nothing crosses from the training rows to the test rows, or back."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_near

import widelimit as wl
from widelimit._descriptions.dataset import altered, held_out_rows, rows_to_split


def grouped(X, y, groups, **options):
    return altered(wl.Dataset(X, y, **options), _groups=np.asarray(groups))


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans(), st.integers(2, 5))
def test_copies_and_groups_stay_on_one_side(seed, classes, with_groups, folds):
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.repeat(np.arange(60), rng.integers(1, 6, 60)))
    X, y = rng.normal(size=(60, 2))[source], source % classes if classes > 1 else source / 7
    groups = np.where(rng.random(len(y)) < 0.03, rng.permutation(source), source) // 2
    rows = rows_to_split(grouped(X, y, groups) if with_groups else wl.Dataset(X, y))
    parts = rows.folds(folds, seed)
    assert sorted(np.concatenate([test for _, test in parts])) == list(range(len(y)))
    for train, test in [rows.split(0.25, seed), *parts]:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert not set(source[train]) & set(source[test])
        assert not (with_groups and set(groups[train]) & set(groups[test]))
    train, test = rows.split(0.25, seed)
    assert 0.12 < len(test) / len(y) < 0.4
    assert classes == 1 or len(set(y[train])) == len(set(y[test])) == classes


def test_the_halves_of_the_test_rows_share_no_copies(rng):
    X, y = np.tile(rng.normal(size=(100, 3)), (3, 1)), np.arange(300) % 2
    data = wl.Dataset(X, y).split()
    first = held_out_rows(data).halves() > 0
    assert not set(data.X_test[first, 0]) & set(data.X_test[~first, 0])
    assert (first.sum(), data.y_test[first].sum()) == (30, 0)


def test_a_few_coarse_features_repeat_by_nature(rng):
    frame = pd.DataFrame(
        {"deck": rng.choice(list("abcd"), 400), "adult": rng.integers(2, size=400)}
    )
    data = wl.Dataset.from_frame(frame.assign(y=frame.deck == "a")).split()
    assert len(np.unique(data.X, axis=0)) == len(np.unique(data.X_test, axis=0)) == 8


def test_one_huge_group_does_not_swamp_the_test_rows(rng):
    groups = np.r_[np.zeros(140, int), np.arange(1, 61)]
    data = grouped(rng.normal(size=(200, 2)), rng.normal(size=200), groups)
    assert {len(data.split(seed=seed).X_test) for seed in range(10)} == {40}


@pytest.mark.parametrize(
    ("groups", "divide", "message"),
    [
        (np.zeros(60, int), lambda rows: rows.split(0.2, 0), "all one group"),
        (np.arange(60) % 3, lambda rows: rows.folds(5, 0), "only 3 groups"),
        (
            np.r_[np.arange(45), [99] * 15],
            lambda rows: rows.split(0.2, 0),
            "test rows of class 'c'",
        ),
        (
            np.r_[np.arange(45), [99] * 15],
            lambda rows: rows.folds(3, 0),
            "training rows of class 'c'",
        ),
    ],
)
def test_groups_that_cannot_be_divided(groups, divide, message, rng):
    data = grouped(rng.normal(size=(60, 2)), [*"ab" * 22, "a", *"c" * 15], groups)
    with pytest.raises(wl.InputError, match=message):
        divide(rows_to_split(data))


@pytest.mark.parametrize("common", [False, True])
@pytest.mark.parametrize("keep", [lambda d: d.split(0.3, 1), lambda d: d.split().subset(15, 2)])
def test_scaling_and_filling_come_from_the_training_rows_in_any_order(common, keep, rng):
    frame = pd.DataFrame(rng.lognormal(size=(50, 4)) * [1, 30, 1e-3, 900], columns=list("abcy"))
    frame.loc[::4, "b"], frame["rare"] = np.nan, np.eye(50)[7] / 3
    data = wl.Dataset.from_frame(frame, "y", missing="mean")
    early = keep(data.standardized(common=common, targets=True))
    late = keep(data).standardized(common=common, targets=True)
    for name in "X", "y", "X_test", "y_test":
        assert_near(getattr(early, name), getattr(late, name), 1e-12)
    assert_near(early.encode(frame[:5]), late.encode(frame[:5]), 1e-12)
    assert_near(early.decode([1.0]), late.decode([1.0]), 1e-12)
    assert_near(early.X.mean(axis=0) + 1, np.ones(4), 1e-12)


@pytest.mark.parametrize("in_training", [[1e-3, 0], [1e-9, -1e-9], [0, 0]])
def test_a_nearly_constant_column_is_not_magnified(in_training, rng):
    X = np.c_[rng.normal(size=(300, 2)), np.r_[in_training, np.zeros(297), 1e3]]
    data = wl.Dataset(X[:250], X[:250, 0], X[250:], X[250:, 0]).standardized()
    assert np.abs(data.X_test).max() == 20
    assert "1 value(s) lie beyond" in data.notes[-1]
    with pytest.warns(wl.RegimeWarning, match="held"):
        assert np.array_equal(data.encode(X[250:]), data.X_test)


def test_the_training_rows_are_refused_as_test_rows_in_any_order(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=list("aby"))
    frame.to_csv(tmp_path / "one.csv", index=False)
    frame[::-1].to_csv(tmp_path / "copy.csv", index=False)
    for test in "one.csv", "copy.csv":
        with pytest.raises(wl.InputError, match="just the training rows"):
            wl.Dataset.from_file(tmp_path / "one.csv", test=tmp_path / test)
    assert wl.Dataset.from_frame(frame, test=frame.drop(columns="y")).y_test is None
