"""Data frames go in with text and gaps, and the user's own labels and units come out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widelimit as wl


@pytest.fixture
def frame(rng):
    size = rng.normal(50, 10, 60)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(60) % 7 == 3, np.nan, size),
            "town": rng.choice(["Ayr", "Ely", "Rye"], 60),
            "price": 1e3 * size + rng.normal(size=60),
        },
        index=rng.permutation(60),
    )


def test_the_encoding_is_scikit_learns(frame):
    train, test = frame[:40], frame[40:]
    data = wl.Dataset.from_frame(train, "Price", test=test, missing="mean").standardized()
    columns = make_column_transformer((SimpleImputer(), ["size"]), (OneHotEncoder(), ["town"]))
    expected = make_pipeline(columns, StandardScaler()).fit(train)
    np.testing.assert_allclose(data.X, expected.transform(train), atol=1e-12)
    for found in data.X_test, data.encode(test), data.encode(test[["town", "size"]]):
        np.testing.assert_allclose(found, expected.transform(test), atol=1e-12)
    np.testing.assert_allclose(data.encode(test.iloc[0]), data.X_test[:1])
    np.testing.assert_allclose(data.encode(test.iloc[0].to_dict()), data.X_test[:1])


def test_a_split_fills_gaps_from_its_own_training_rows(frame):
    data = wl.Dataset.from_frame(frame, missing="mean").split(0.5)
    mean = frame["size"][frame.price.isin(data.y)].mean()
    gaps = np.isin(data.y_test, frame.price[frame["size"].isna()])
    np.testing.assert_allclose(data.X_test[gaps, 0], mean)
    assert data.encode({"size": None, "town": "Ely"})[0, 0] == pytest.approx(mean)


def test_units_come_back_through_every_step_and_a_pickle(frame):
    data = wl.Dataset.from_frame(frame, missing="drop").split().standardized(targets=True)
    data = pickle.loads(pickle.dumps(data.subset(30).standardized(common=True, targets=True)))
    rows = frame.dropna()
    outputs = wl.predict(wl.Network("relu", 1, bias_std=1), data, data.encode(rows))
    assert data.y.std() == pytest.approx(1)
    assert np.median(np.abs(data.decode(outputs) - rows.price)) < 300
    assert np.abs(data.decode(data.y_test)[:, None] - rows.price.values).min(axis=1).max() < 1e-6


@pytest.mark.parametrize(
    "labels",
    [[True, False], [3, 10, 2], ["01", "1", "b"], [" a", "B "], [0.5, 1.5], ["=1", "é"]],
    ids=str,
)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_labels_come_back_as_they_went_in(labels, dtype, frame):
    y = pd.Series(labels * (60 // len(labels)), frame.index, dtype)
    data = wl.Dataset.from_frame(frame.assign(y=y), task="classification", missing="mean")
    found = data.decode(data.y).tolist()
    assert found == y.tolist()
    assert type(found[0]) is type(labels[0])


def test_decode_takes_a_modules_outputs():
    data = wl.Dataset(np.eye(2), ["no", "yes"])
    for outputs in [-1, 2], [[-1], [2]], [[3, 1], [0, 2]]:
        assert data.decode(outputs).tolist() == ["no", "yes"]
    for outputs in np.ones((2, 3)), [np.nan]:
        with pytest.raises(wl.InputError, match="outputs"):
            data.decode(outputs)


def test_a_file_and_its_frame_agree_and_the_frame_is_untouched(frame, tmp_path):
    before = frame.copy()
    frame.to_csv(tmp_path / "t.csv", index=False)
    one = wl.Dataset.from_file(tmp_path / "t.csv", missing="mean")
    other = wl.Dataset.from_frame(frame, missing="mean")
    assert np.array_equal(np.c_[one.X, one.y], np.c_[other.X, other.y])
    assert np.array_equal(one.encode(frame), other.X)
    assert frame.equals(before)


def test_pandas_own_types(frame):
    plain = frame.round().assign(flag=frame.price > 5e4, rooms=[1, 2, 3] * 20)
    typed = plain.convert_dtypes().astype({"rooms": "category"})
    options = {"target": "price", "task": "regression", "missing": "mean"}
    expected = wl.Dataset.from_frame(plain, categorical="rooms", **options)
    assert np.array_equal(wl.Dataset.from_frame(typed, **options).X, expected.X)


def test_new_rows_that_differ_are_named(frame):
    data = wl.Dataset.from_frame(frame.dropna())
    with pytest.warns(wl.RegimeWarning, match="Hull"):
        assert data.encode({"size": 3, "town": "Hull"}).tolist() == [[3, 0, 0, 0]]
    for rows, message in (
        (frame, "'size' is missing"),
        (frame[["size"]], "lacks .*town"),
        ({"size": "big", "town": "Ely"}, "'big' where numbers"),
        (3, "data frame"),
    ):
        with pytest.raises(wl.InputError, match=message):
            data.encode(rows)
    with pytest.raises(wl.InputError, match="encode"):
        wl.predict(wl.Network("relu", 1, bias_std=1), data.standardized(), frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "is missing.*missing='mean'"),
        ({"target": "cost"}, "one of: size, town, price"),
        ({"missing": "median"}, "'drop'"),
        ({"target": pd.Series([1, 2])}, "takes names"),
        ({"drop": ["size", "town"]}, "at least one feature"),
    ],
)
def test_bad_options(options, message, frame):
    with pytest.raises(wl.InputError, match=message):
        wl.Dataset.from_frame(frame, **options)
