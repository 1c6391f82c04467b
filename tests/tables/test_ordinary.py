"""An ordinary table needs no options, and an ambiguous one is refused with those that settle it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._tables.encoding import Encoding, Layout

ROWS = 60
STEPS = np.arange(ROWS)
BASE = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 2)).round(4), columns=["a", "y"])


def with_columns(**columns):
    return BASE.assign(**columns)[[*columns, "a", "y"]]


@pytest.fixture(params=["frame", "file"])
def read(request, tmp_path):
    """Encodes a frame, directly or by way of a CSV file."""

    def by_file(frame, test=None, **options):
        frame.to_csv(tmp_path / "train.csv", index=False)
        if test is not None:
            test.to_csv(tmp_path / "test.csv", index=False)
            options["test"] = tmp_path / "test.csv"
        return wl.Dataset.from_file(tmp_path / "train.csv", **options)

    return by_file if request.param == "file" else wl.Dataset.from_frame


DAYS = pd.Series(pd.date_range("2020-01-01", periods=ROWS))
FEW_DAYS = DAYS[STEPS % 4].reset_index(drop=True)
LEFT_OUT = {
    "firms": ("free text", [f"Firm {i * 37} Ltd" for i in STEPS]),
    "firms as categories": ("free text", pd.Categorical([f"Firm {i}" for i in STEPS])),
    "tickets": ("free text", [f"PC {i * 37}" if i % 4 == 0 else str(i * 991) for i in STEPS]),
    "nothing": ("empty", None),
    "timestamps": ("dates", DAYS),
    "times in a zone": ("dates", (DAYS + pd.Timedelta("90min")).dt.tz_localize("UTC")),
    "digits": ("dates", DAYS.dt.strftime("%Y%m%d").astype(int)),
    "seconds": ("dates", 1_600_000_000 + 86400 * (STEPS % 9)),
} | {
    form: ("dates", FEW_DAYS.dt.strftime(form))
    for form in ("%d/%m/%Y", "%d.%m.%y", "%b %d, %Y", "%d-%b-%y", "%A, %d %B %Y", "%Y-%d", "%d:%M")
}


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_free_text_and_dates_are_left_out_and_listed(kind, read):
    reason, values = LEFT_OUT[kind]
    data = read(with_columns(day=values), test=BASE[:9])
    assert np.array_equal(data.X, BASE[["a"]])
    assert np.array_equal(data.encode(BASE), data.X)
    assert any(reason in note and "'day'" in note for note in data.notes)


@pytest.mark.parametrize(
    "levels",
    [["10-19", "20-29", "30-39"], ["1", "2", "3+"], ["1st", "2nd", "3rd"], ["May", "June", "July"]],
)
def test_levels_with_digits_or_months_are_categories(levels, read):
    assert read(with_columns(level=levels * 20)).p == 4


def test_a_table_with_nothing_left_names_what_was_left_out(read):
    frame = with_columns(day=FEW_DAYS).drop(columns="a")
    with pytest.raises(wl.InputError, match=r"dates: 'day'.*keep='day'"):
        read(frame)
    assert read(frame, keep="day").p == 4


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,012.50", "-$3.00", "$ 7"], [1012.5, -3, 7]),
        (["$1,200", "($3,500)", "$ -"], [1200, -3500, 0]),
        (["1.012,50 €", "3,00 €", "-7 €"], [1012.5, 3, -7]),
        (["USD 5.5", "USD 1 200", "8"], [5.5, 1200, 8]),
        (["12.5%", "-3 %", "１００％"], [12.5, -3, 100]),
        (["1.5 kg", "2kg", "30 kg"], [1.5, 2, 30]),
    ],
)
def test_amounts_are_numbers_in_features_targets_test_rows_and_new_rows(cells, values, read):
    frame = with_columns(price=cells * 20).assign(y=cells * 20)
    data = read(frame, test=frame[:3])
    assert data.X[:, 0].tolist() == data.y.tolist() == values * 20
    assert data.X_test[:, 0].tolist() == data.y_test.tolist() == values
    assert pickle.loads(pickle.dumps(data)).encode(frame[:3])[:, 0].tolist() == values


def test_amounts_that_are_in_doubt_are_refused(read):
    dollars = with_columns(price=[f"${i}.50" for i in STEPS])
    with pytest.raises(wl.InputError, match="'€3' where amounts in '\\$'"):
        read(dollars, test=dollars.assign(price="€3"))
    with pytest.raises(wl.InputError, match="could be a fraction"):
        read(with_columns(share=[f"{i}%" for i in STEPS])).encode({"share": 0.12, "a": 0})
    euros = with_columns(price=[f"1.{100 + 7 * i} €" for i in STEPS]).assign(
        a=STEPS % 3, y=STEPS % 2
    )
    with pytest.raises(wl.InputError, match="decimals or thousands"):
        read(euros)
    assert read(euros, decimal=",").X[0, 0] == 1100


@pytest.mark.parametrize("other", ["yes", "YES", "\uff39es"])
def test_spellings_of_one_value_are_one(other, read):
    words = [other, "No", "Yes", "Yes"] * 15
    frame = with_columns(answer=words).assign(y=words)
    test = frame[:2].assign(answer=["yEs", "NO"], y=["yEs", "\uff4eo"])
    data = read(frame, test=test)
    assert data.decode(data.y).tolist() == ["Yes", "No", "Yes", "Yes"] * 15
    assert data.X_test[:, :2].tolist() == data.encode(test)[:, :2].tolist() == [[0, 1], [1, 0]]
    assert data.y_test.tolist() == [1, -1]
    apart = read(frame, keep=["answer", "y"])
    assert (apart.p, len(apart.classes)) == (4, 3)
    assert np.array_equal(apart.encode(frame), apart.X)


def test_an_earlier_releases_categories_encode_as_they_did():
    known = "#REF!", "$5", "Yes", "yes"
    layout = Layout(("k", "y"), True, (("k", known),), ("k",), ("y",), None, None, False)
    encoding = object.__new__(Encoding)
    encoding.__setstate__(
        {"layout": layout, "sentinels": (), "scalings": (), "fill": None, "target_scale": 1.0}
    )
    data = wl.Dataset(np.eye(4), np.arange(4.0))
    vars(data)["_encoding"] = encoding
    with pytest.warns(wl.RegimeWarning, match="YES"):
        assert np.array_equal(data.encode(pd.DataFrame({"k": [*known, "YES"]})), np.eye(5, 4))


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NV", "Err:502", "########"])
def test_a_spreadsheets_errors_are_missing_values(error, read):
    frame = with_columns(town=["Ayr", "Ely"] * 30).astype(object)
    frame.iloc[0] = frame.iloc[7, 0] = frame.iloc[9, 1] = error
    data = read(frame, missing="drop")
    assert data.p == 3
    assert np.array_equal(data.y, BASE["y"].drop([0, 7, 9]))


def test_a_refusal_names_every_column_at_fault(read):
    faulty = {
        "typo": [*BASE["a"][1:], "1..5"],
        "mostly a word": np.where(STEPS % 3, "unknown", BASE["a"].astype(str)),
        "huge": [*BASE["a"][1:], np.inf],
        "units": ["5 kg", "3 lb", "2 kg"] * 20,
        "coded": np.where(STEPS % 9, BASE["a"], -999),
        "gap": [None, *BASE["a"][1:]],
        "later gap": [*BASE["a"][1:], None],
    } | {f"typo {i}": [*BASE["a"][1:], "x"] for i in range(12)}
    with pytest.raises(wl.InputError) as caught:
        read(with_columns(**faulty))
    assert [name for name in faulty if repr(name) not in str(caught.value)] == []
    with pytest.raises(wl.InputError, match=r"(?s)drop='b'.*drop='c'.*keep='d'"):
        read(BASE, drop=["b", "c"], keep="d")


SALES = BASE.abs().round(2)
TOTALS = {
    "sums": pd.concat([SALES, SALES.sum().to_frame().T]),
    "sums of both signs": pd.concat([BASE, BASE.sum().to_frame().T]),
    "rounded terms": pd.concat([SALES, BASE.abs().sum().round(2).to_frame().T]),
    "on top": pd.concat([SALES.sum().to_frame().T, SALES]),
    "beside classes": pd.concat([SALES, SALES.sum().to_frame().T]).assign(y=[*"pq" * 30, "p"]),
    "labelled means": pd.concat([SALES, SALES.mean().to_frame().T]).assign(
        a=[*SALES["a"], "Average"]
    ),
}


@pytest.mark.parametrize("kind", TOTALS)
def test_a_total_is_refused_and_settled_either_way(kind, read):
    frame = TOTALS[kind]
    with pytest.raises(wl.InputError, match=r"^Row .* total_row=True.*total_row=False"):
        read(frame)
    doubled = frame.map(lambda cell: cell if isinstance(cell, str) else 2 * cell)
    data = read(frame, test=doubled, total_row=True)
    assert np.array_equal(np.abs(data.X[:, 0]).round(2), SALES["a"])
    assert data.X_test.shape == (ROWS, 1)
    assert read(frame, total_row=False, keep="a").n == ROWS + 1


@pytest.mark.parametrize(
    "values",
    [
        np.where(STEPS % 9, BASE["a"].abs(), -200),
        np.where(STEPS == 3, -999, BASE["a"]),
        np.where(STEPS % 9, STEPS % 5 + 1, 99),
    ],
)
@pytest.mark.parametrize("column", ["a", "y"])
def test_a_code_for_missing_is_refused_and_settled_either_way(values, column, read):
    frame, code = BASE.assign(**{column: values}), int(values[np.abs(values).argmax()])
    with pytest.raises(wl.InputError, match=f"na_values='{code}'.*keep='{column}'"):
        read(frame)
    assert read(frame, na_values=code, missing="drop").n == (values != code).sum()
    assert read(frame, keep=column).n == ROWS
    if column == "y" and values.dtype.kind == "f":
        with pytest.raises(wl.InputError, match="code for a missing value"):
            read(BASE, test=frame)


def test_far_values_that_are_no_codes_are_real(read):
    caps, sizes = np.where(STEPS % 9, STEPS * 700, 99999), 4 ** (STEPS % 9)
    assert read(with_columns(gain=caps, size=sizes, sign=(-1) ** STEPS)).p == 4


def test_a_column_named_like_a_target_that_is_not_last_is_refused(read):
    frame = BASE.set_axis(["a", "b"], axis=1).assign(label=STEPS % 3)[["label", "a", "b"]]
    with pytest.raises(wl.InputError, match="target='label' or target='b'"):
        read(frame)
    assert read(frame, target="label").task == "classification"
    assert read(frame, target="b").task == "regression"
