"""Files as people save them give the clean file's result, or a message with the fix."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import widelimit as wl
from widelimit._files.samples import SampleOptions, load_samples
from widelimit._files.table import ReadOptions

X = np.random.default_rng(0).normal(0, 900, (24, 3)).round(2)
LABELS = np.array(["café", "tea"] * 12)
FRAME = pd.DataFrame(X, columns=["a", "b b", "c"]).assign(Drink=LABELS)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    def read(content, test=None, **options):
        if "labels" in options:
            options["labels"] = write("labels", options["labels"])
        reading = ReadOptions(
            **{key: options.pop(key) for key in ReadOptions._fields if key in options}
        )
        defaults = {"test": write("test", test)} if test else {"test_fraction": 0}
        return load_samples(
            write("data", content), reading, SampleOptions(standardize=False, **defaults | options)
        )

    return read


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", CLEAN)


FORMS = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "aligned": FRAME.to_string(index=False, header=False),
    "aligned decimal commas": FRAME.to_string(index=False, header=False, decimal=","),
    "no header": BODY,
    "numbered header": "0,1,2,3\n" + BODY,
    "savetxt header": "# " + CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Drinks, by customer\n\n" + CLEAN,
    "padded titles": "Drinks,,,\nExported,2024,,\n" + CLEAN,
    "title as wide as the table": "Drinks, by customer, for March, final\n" + CLEAN,
    "year as title": "2024\n" + CLEAN,
    "separator hint": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "true minus": CLEAN.replace("-", "−"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": saved(zipped),
    "xlsx": saved(lambda buffer: FRAME.to_excel(buffer, index=False, startrow=2, startcol=1)),
    "parquet": saved(FRAME.set_axis(np.arange(24) ** 2).to_parquet),
    "npz": saved(lambda buffer: np.savez(buffer, X=X, y=LABELS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, load):
    data = load(FORMS[form]).data
    assert np.array_equal(data.X, X)
    assert np.array_equal(data.classes[(data.y > 0).astype(int)], LABELS)


def test_libsvm_with_a_narrower_test_file(load):
    train, test = (
        saved(lambda b, rows=rows: dump_svmlight_file(rows, [1, -1] * 12, b, zero_based=False))
        for rows in (X, X * [1, 1, 0])
    )
    data = load(train, test).data
    np.testing.assert_allclose([data.X, data.X_test], [X, X * [1, 1, 0]])


def test_idx_images_with_their_labels(load):
    pixels = np.random.default_rng(0).integers(256, size=(24, 2, 3), dtype=np.uint8)
    images, labels = (
        struct.pack(">4i", 2051, 24, 2, 3) + pixels.tobytes(),
        struct.pack(">2i", 2049, 24) + bytes([3, 8] * 12),
    )
    data = load(gzip.compress(images), labels=labels).data
    assert np.array_equal(data.X, pixels.reshape(24, 6))
    assert data.classes.tolist() == [3, 8]
    for content, options, message in (
        (images, {}, "--labels"),
        (images[:-1], {"labels": labels}, "cut short"),
    ):
        with pytest.raises(wl.InputError, match=message):
            load(content, **options)


def test_columns_are_chosen_and_matched_by_name(load):
    shuffled = FRAME[["Drink", "c", "a", "b b"]].rename(columns=str.upper).query("DRINK == 'tea'")
    data = load(CLEAN, shuffled.to_csv(index=False), target=[" dRINK"], drop=["2"]).data
    assert np.array_equal(data.X_test, X[1::2, ::2])
    assert data.y_test.tolist() == [1] * 12
    assert load(CLEAN, FRAME.drop(columns="Drink").to_csv(index=False)).data.y_test is None


def test_headers_over_spaced_columns(load):
    table = np.c_[X, np.arange(24) % 2]
    by_numpy = saved(lambda buffer: np.savetxt(buffer, table, header="a b c Drink"))
    by_pandas = FRAME.rename(columns={"a": "cups per day"}).to_string(index=False, col_space=14)
    for content in by_numpy, by_pandas:
        assert np.array_equal(load(content, target=["drink"]).data.X, X)
    assert np.array_equal(load(saved(lambda buffer: np.savez(buffer, table))).data.X, X)


def test_a_test_file_takes_the_decimal_mark_that_it_leaves_open(load):
    data = load("a;y\n1,5;x\n2.000;y\n", "a;y\n1.020;x\n").data
    assert data.X_test.tolist() == [[1020]]


@pytest.mark.parametrize("codes", [["01", "02"], ["1.1", "1.10"], ["01", "A3"]])
def test_classes_and_categories_keep_their_spelling(codes, load):
    frame = FRAME.assign(a=codes * 12, Drink=codes * 12)
    test = frame[::2].to_csv(index=False)
    for content in frame.to_csv(index=False), saved(frame.to_parquet):
        data = load(content, test, task="classification", categorical=["a"]).data
        assert data.classes.tolist() == codes
        assert np.array_equal(data.X_test, data.X[::2])


def test_blank_test_targets_count_as_absent(load):
    data = load(CLEAN, FRAME.assign(Drink="?").to_csv(index=False)).data
    assert data.y_test is None
    assert np.array_equal(data.X_test, X)


def test_text_features_are_one_hot_and_reported(load):
    samples = load(CLEAN, target=["a", "c"])
    assert np.array_equal(samples.data.X, np.c_[X[:, 1], LABELS == "café", LABELS == "tea"])
    assert np.array_equal(samples.data.y, X[:, ::2])
    assert "'Drink' one-hot encoded into 2" in str(samples.summary)


@pytest.mark.parametrize("mark", ["?", "NA", ""])
def test_missing_values(mark, load):
    content = CLEAN.replace(f",{X[4, 1]},", f",{mark},")
    with pytest.raises(
        wl.InputError, match=r"row 6, column 'b b' is missing.*--missing drop.*--missing mean"
    ):
        load(content)
    dropped = load(content, missing="drop")
    assert np.array_equal(dropped.data.X, np.delete(X, 4, axis=0))
    assert "dropped 1 row" in str(dropped.summary)
    filled = load(CLEAN, content, missing="mean").data
    assert filled.X_test[4, 1] == pytest.approx(X[:, 1].mean())


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(),
        FRAME.to_csv(index_label=False),
        FRAME.set_axis(np.arange(24) ** 3 % 997 + 10**6).to_csv(header=False),
    ],
)
def test_row_numbers_and_ids_draw_a_warning(content, load):
    with pytest.warns(wl.RegimeWarning, match="--drop"):
        assert load(content).data.p == 4
    assert np.array_equal(load(content, drop=["1"]).data.X, X)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the input was unpickled",)


def two_sheets(buffer):
    with pd.ExcelWriter(buffer) as book:
        for name in "one", "two":
            FRAME.to_excel(book, sheet_name=name, index=False)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        ("a;y\n" + "1,234;x\n2,500;y\n" * 3, "--decimal", {"decimal": ","}),
        ("1.5,2.5,3.5,kind\n" + BODY, "--header", {"header": True}),
        ("a;y\n" + "396;x\n1.842;y\n" * 3, "'1.842'.*--decimal", {"decimal": ","}),
        (
            "200000,300000,400000,500000\n"
            + FRAME.assign(Drink=X[:, 0]).to_csv(header=False, index=False),
            "--header",
            {"header": True},
        ),
        (CLEAN.replace("tea", "NA"), "--na-values", {"na_values": ["?"]}),
        (
            "n,,n,y,x\ny,y,,y,y\n" + "y,n,n,n,x\nn,y,y,y,y\n" * 11,
            "row 1, column 2 is missing",
            None,
        ),
        ("a b y\n" + "1.5 2 green tea\n2.5 1 black tea\n" * 9, "quote values", None),
        (FRAME.assign(a=[f"{i % 12} °C" for i in range(24)]).to_csv(index=False), "units", None),
        (FRAME.assign(a=[f"May {i % 12}" for i in range(24)]).to_csv(index=False), "dates", None),
        (saved(two_sheets), "--sheet", {"sheet": "TWO"}),
        (
            CLEAN.replace(f"{X[4, 1]}", "12..5"),
            r"row 6, column 'b b' has '12\.\.5'",
            {"drop": ["b b"]},
        ),
        (
            FRAME.assign(a=[f"{i % 5}%" for i in range(24)]).to_csv(index=False),
            "units",
            {"categorical": ["a"]},
        ),
        (
            FRAME.assign(a=[f"name{i}" for i in range(24)]).to_csv(index=False),
            "--drop 'a'",
            {"drop": ["a"]},
        ),
        (FRAME.assign(Drink=np.arange(24)).to_csv(index=False), "--task", {"task": "regression"}),
        (CLEAN + "1,2\n", "row 26 has 2 fields", None),
        (CLEAN.replace("tea", '"tea', 1), "quotation mark", None),
        (CLEAN.replace(f"{X[4, 1]}", "inf"), "row 6, column 'b b' is infinite", None),
        (HEADER, "no rows", None),
        (CLEAN.replace("tea", "café"), "column 'Drink', has a single value", {"target": ["a"]}),
        (
            FRAME.assign(a=[f"{i} kg" for i in range(24)]).to_csv(index=False),
            "'a' .* units",
            {"drop": ["a"]},
        ),
        ("", "empty", None),
        (FORMS["gzip"][:-20], "cut short", None),
        (FORMS["parquet"][:-20], "Cannot read", None),
        (bytes(range(256)), "not text", None),
        (pickle.dumps(Trap()), "pickle", None),
        (saved(lambda buffer: np.savez(buffer, X=X, y=np.array([Trap()] * 24))), "pickled", None),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_doubt_names_the_cause_and_its_option_settles_it(content, message, option, load):
    with pytest.raises(wl.InputError, match=message):
        load(content)
    if option:
        assert load(content, **option).data.n in (6, 24)


def test_a_file_that_expands_past_the_budget_is_refused(load):
    with wl.config(memory="50MB"), pytest.raises(wl.MemoryBudgetError, match="Reading"):
        load(gzip.compress(b"1,2\n" * 10**7, 1))
