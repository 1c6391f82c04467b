"""Tables that could be misread in silence give the right values, or a refusal that helps."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._tables.sentinels import sentinels_of


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="train.csv", **options):
        frame.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


def noise(rng, rows=200):
    return pd.DataFrame(rng.normal(10, 8, (rows, 2)).round(2), columns=["a", "y"])


@pytest.mark.parametrize("code", [-999.9, -99.9, 999.9, 9999.99, -999.25])
@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_code_with_decimals_is_refused_with_the_mark_that_removes_it(code, column, dtype, rng):
    frame = noise(rng)
    frame.loc[::20, column] = code
    frame, mark = frame.astype(dtype), repr(float(dtype(code)))
    with pytest.raises(wl.InputError, match=f"na_values='{mark}'"):
        wl.Dataset.from_frame(frame)
    assert wl.Dataset.from_frame(frame, na_values=mark, missing="drop").n == 190


@pytest.mark.parametrize("rows", [200, 5000, 100_000])
def test_a_negative_code_stands_out_from_positive_readings(rows, rng):
    for _ in range(10):
        readings = rng.normal(1100, 220, rows).round().clip(1)
        assert sentinels_of(np.where(np.arange(rows) % 20, readings, -200), False) == [-200]
        assert sentinels_of(rng.normal(12, 8, rows).round(), False) == []
        assert sentinels_of(rng.uniform(60, 110, rows).round(1).clip(max=99.9), False) == []


def test_a_code_is_blamed_on_the_file_that_has_it(rng, saved):
    new = noise(rng, 9).assign(a=[-999] * 3 + [5] * 6)[["a"]].assign(b=1)
    with pytest.raises(wl.InputError, match=r"^In column\(s\) 'a' of \S*new.csv"):
        wl.Dataset.from_file(saved(noise(rng)), test=saved(new, "new.csv"))


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Summe {}"])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("grand", [None, "Grand Total", "All"])
def test_every_subtotal_is_refused_or_left_out(label, above, grand, rng, saved):
    clean = noise(rng, 40).abs().assign(region=np.repeat(list("NESW"), 10))[["region", "a", "y"]]
    parts = []
    for region, own in clean.groupby("region", sort=False):
        total = own[["a", "y"]].sum().to_frame().T.assign(region=label.format(region))
        parts += [total, own] if above else [own, total]
    frame = pd.concat(parts)[list(clean)].reset_index(drop=True)
    if grand and not (above and grand == "All"):
        frame.loc[len(frame)] = [grand, *clean[["a", "y"]].sum()]
    with pytest.raises(wl.InputError, match="total_row=True"):
        wl.Dataset.from_frame(frame)
    expected = wl.Dataset.from_frame(clean)
    for data in (
        wl.Dataset.from_frame(frame, total_row=True),
        wl.Dataset.from_file(saved(frame), total_row=True),
    ):
        assert np.array_equal(np.c_[data.X, data.y], np.c_[expected.X, expected.y])
    classes = wl.Dataset.from_frame(frame, "region", total_row=True)
    assert classes.decode(classes.y).tolist() == clean["region"].tolist()


def test_a_category_with_the_word_total_is_no_subtotal(rng):
    frame = noise(rng).abs().assign(damage=rng.choice(["Total loss", "Minor", "Major"], 200))
    assert wl.Dataset.from_frame(frame, "y").n == 200


@pytest.mark.parametrize("views", [["4.810", "201", "3.755"] * 100, ["4.810"] * 290 + ["7"] * 10])
def test_points_beside_hundreds_are_refused_whatever_the_other_columns_have(views, rng, saved):
    frame = noise(rng, 300).assign(a=views)
    for read, source in (wl.Dataset.from_file, saved(frame)), (wl.Dataset.from_frame, frame):
        with pytest.raises(wl.InputError, match=r"'a'.*'4.810'.*decimals or thousands"):
            read(source)
        assert read(source, decimal=".").X[0, 0] == 4.81


@pytest.mark.parametrize("form", ["%.3f", "%g"])
def test_measurements_with_three_decimals_are_read(form, rng, saved):
    frame = noise(rng).assign(a=[2, *rng.uniform(1, 9, 199).round(3)])
    assert np.array_equal(wl.Dataset.from_file(saved(frame, float_format=form)).X, frame[["a"]])


@pytest.mark.parametrize("columns", [["ID", "y"], ["y", "ID"]])
@pytest.mark.parametrize("separator", ",;\t")
def test_labels_are_matched_by_the_column_that_the_features_share(columns, separator, rng, saved):
    frame = noise(rng).assign(id=np.arange(200))
    features = saved(frame[["id", "a"]])
    labels = frame.rename(columns={"id": "ID"})[columns].sample(frac=1, random_state=0)

    def read(labels):
        return wl.Dataset.from_file(features, labels=saved(labels, "y.csv", sep=separator))

    data = read(labels)
    assert np.array_equal(np.c_[data.X, data.y], frame[["a", "y"]])
    with pytest.raises(wl.InputError, match="has no '7' in column"):
        read(labels.drop(7))
    with pytest.raises(wl.InputError, match="'7' more than once"):
        read(pd.concat([labels, labels.loc[[7]]]))
    with pytest.raises(wl.InputError, match="put the labels in the order of the rows"):
        read(labels.rename(columns={"ID": "key"}))


def test_a_word_that_may_be_a_category_gets_that_advice_first(rng, saved):
    path = saved(noise(rng).assign(a=["EU", "NA", "APAC", "EU"] * 50))
    with pytest.raises(wl.InputError, match=r"\)\. If 'NA' is a real.*'category'.*na_values.*drop"):
        wl.Dataset.from_file(path)
    assert wl.Dataset.from_file(path, missing="category").X.sum(axis=0).tolist() == [50, 100, 50]


def test_rows_to_predict_are_filled_in_where_training_rows_are_dropped(rng):
    frame, new = noise(rng), pd.DataFrame({"a": [1.5, None, 2.5]})
    frame.loc[3, "a"] = None
    data = wl.Dataset.from_frame(frame, test=new, missing="drop")
    assert data.n == 199
    np.testing.assert_allclose(data.X_test[:, 0], [1.5, frame["a"].mean(), 2.5])
