"""Files as people save them give the clean file's result, or a message with the fix."""

import bz2
import gzip
import lzma
import pickle
import struct
import warnings
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import python_calamine
import xlwt
from helpers import saved, traced_peak
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.sparse import csc_array
from sklearn.datasets import dump_svmlight_file

import widelimit as wl

X = np.random.default_rng(0).normal(0, 900, (24, 3)).round(2)
LABELS = np.array(["café", "tea"] * 12)
FRAME = pd.DataFrame(X, columns=["a", "b b", "c"]).assign(Drink=LABELS)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    """`Dataset.from_file`, with contents in place of paths."""

    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    def read(content, test=None, labels=None, **options):
        files = {"test": test and write("test", test), "labels": labels and write("labels", labels)}
        return wl.Dataset.from_file(write("data", content), **files, **options)

    return read


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", CLEAN)


def old_workbook(buffer, title=None):
    book = xlwt.Workbook()
    sheet = book.add_sheet("drinks")
    if title:
        sheet.write_merge(0, 1, 0, 3, title)  # two rows, as wide as the table
    for (row, column), value in np.ndenumerate(np.vstack([FRAME.columns, FRAME.values])):
        sheet.write(row + (2 if title else 0), column, value)
    book.save(buffer)


ARFF = """% Drinks
@relation drinks
@attribute a real
@attribute 'b b' real
@attribute c real
@attribute drink {café,tea}
@data
"""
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
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "big-endian utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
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
    "xls": saved(old_workbook),
    "arff": ARFF + BODY,
    "arff with comments, ranges and tabs": ARFF.upper()
    .replace("{CAFÉ,TEA}", "{ café, 'tea', '5%'} % a drink")
    .replace(" REAL", "\tREAL [-9999,9999]")
    + BODY.replace("\n", " % it's a row\n"),
    "arff split by tabs": ARFF.replace("é,tea", "é\ttea") + BODY.replace(",", "\t"),
    "arff split by spaces": ARFF + BODY.replace(",", " "),
    "arff with weights": ARFF + BODY.replace("\n", ", {2.5}\n"),
    "arff with tabs and weights": ARFF + BODY.replace("\n", ",{2}\n").replace(",", "\t"),
    "sparse arff with tabs and weights": ARFF
    + "".join(f"{{0 {a}\t1 {b}\t2 {c}\t3 {y}}}, {{3}}\n" for a, b, c, y in FRAME.values),
    "dollars": FRAME.to_csv(index=False, float_format="${:,.2f}".format),
    "dollars with no header": FRAME.to_csv(index=False, header=False, float_format="${}".format),
    "euros": FRAME.to_csv(index=False, sep=";", float_format=lambda x: f"{x} €".replace(".", ",")),
    "percentages": FRAME.to_csv(index=False, float_format="{}%".format),
    "sparse arff": ARFF
    + "".join(
        f"{{0 {a}, 1 {b}, 2 {c}{', 3 tea' if y == 'tea' else ''}}}\n" for a, b, c, y in FRAME.values
    ),
    "matlab": saved(lambda buffer: savemat(buffer, {"X": X, "y": LABELS.astype(object)})),
    "sparse matlab": saved(lambda buffer: savemat(buffer, {"x": csc_array(X), "Y": LABELS})),
    "decomposed letters": CLEAN.replace("é", "e\u0301", 5),
    "pandas' index": FRAME.to_csv(),
    "a shuffled index": FRAME.set_axis(np.arange(24) ** 3).to_csv(),
    "R's write.csv": FRAME.set_axis([f"row {i}" for i in range(24)]).to_csv(quoting=2),
    "R's write.table": FRAME.to_csv(index_label=False, sep=" "),
    "an index in a workbook": saved(FRAME.to_excel),
    "parquet": saved(FRAME.set_axis(np.arange(24) ** 2).to_parquet),
    "npz": saved(lambda buffer: np.savez(buffer, X=X, y=LABELS)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lines_in_a_piece", [2, 500])
def test_every_form_gives_the_clean_result(form, lines_in_a_piece, load, monkeypatch):
    monkeypatch.setattr("widelimit._tables.files.text.BYTES_AT_ONCE", 1)
    monkeypatch.setattr("widelimit._tables.files.text.CELLS_AT_ONCE", 1)
    monkeypatch.setattr("widelimit._tables.files.text.FEWEST_LINES", lines_in_a_piece)
    data = load(FORMS[form])
    assert np.array_equal(data.X, X)
    assert np.array_equal(data.classes[(data.y > 0).astype(int)], LABELS)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "utf-8") for word in ("咖啡", "Δt", "размер", "¿qué?", "€", "😀")),
        *((word, "cp1252") for word in ("§", "ÜBER", "™", "œuf", "“a”")),
        *(("размер", each) for each in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
@pytest.mark.parametrize("pairs", [1, 200])
def test_words_keep_their_letters_however_unlike_prose_a_table_is(word, encoding, pairs, load):
    data = load(("size,kind\n" + f"1.5,{word}\n2.5,no\n" * pairs).encode(encoding))
    assert set(data.classes) == {word, "no"}
    assert ("Windows-1252" in str(data.notes)) == (encoding == "cp1252")


@pytest.mark.parametrize("load_merged_cells", [True, False])
def test_a_merged_title_reads_alike_under_either_default(load_merged_cells, load, monkeypatch):
    sheets = []

    def load_workbook(file):
        book = python_calamine.CalamineWorkbook.from_filelike(file)

        def get_sheet_by_name(name):
            sheets.append(name)
            return book.get_sheet_by_name(name, load_merged_cells=load_merged_cells)

        return SimpleNamespace(
            sheets_metadata=book.sheets_metadata, get_sheet_by_name=get_sheet_by_name
        )

    monkeypatch.setattr(python_calamine, "load_workbook", load_workbook)
    data = load(saved(lambda buffer: old_workbook(buffer, "Drinks, by customer")), target="Drink")
    assert sheets == ["drinks"]
    assert np.array_equal(data.X, X)
    assert np.array_equal(data.decode(data.y), LABELS)
    assert "skipped titles or comments in rows 1" in str(data.notes)


class LibrarysOwnNotice(FutureWarning):
    pass


@pytest.mark.parametrize(
    "notice", [DeprecationWarning, PendingDeprecationWarning, FutureWarning, LibrarysOwnNotice]
)
def test_a_dependencys_notice_fails_neither_a_test_nor_a_file(notice, load, monkeypatch):
    with warnings.catch_warnings(record=True) as listed:  # under the suite's own filters
        warnings.warn("This will change", notice, stacklevel=1)
    assert len(listed) == 1
    with pytest.warns(wl.RegimeWarning) as ours:
        list(map(warnings.warn, [notice("This will change"), wl.RegimeWarning("Mind")]))
    assert len(ours) == 1
    read_csv = pd.read_csv

    def with_notice(*args, **options):
        warnings.warn("This will change", notice, stacklevel=2)
        return read_csv(*args, **options)

    monkeypatch.setattr(pd, "read_csv", with_notice)
    with warnings.catch_warnings(action="error"):
        for form in "clean", "xls":
            assert np.array_equal(load(FORMS[form]).X, X)


@pytest.mark.parametrize("category", [wl.RegimeWarning, wl.AccuracyWarning, RuntimeWarning])
def test_other_warnings_are_errors_here_and_are_not_blamed_on_the_file(category, load, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", lambda *_, **__: warnings.warn("Mind", category, 1))
    with pytest.raises(category, match="Mind"):
        load(CLEAN)


@pytest.mark.parametrize("top", ["True", "", "3", "0.5", "x", "18446744073709551615"])
@pytest.mark.parametrize("bottom", ["False", "NA", "-2", "1e3", "y"])
def test_pieces_of_different_types_read_as_the_whole_does(top, bottom, load, monkeypatch):
    def outcome():
        rows = (f"{cell},{i % 3}.5,{i % 2}\n" for i, cell in enumerate([top] * 4 + [bottom] * 4))
        try:
            return load("a,b,y\n" + "".join(rows), missing="mean").X.tolist()
        except wl.InputError as error:
            return str(error)

    whole = outcome()
    monkeypatch.setattr("widelimit._tables.files.text.BYTES_AT_ONCE", 1)
    monkeypatch.setattr("widelimit._tables.files.text.CELLS_AT_ONCE", 1)
    monkeypatch.setattr("widelimit._tables.files.text.FEWEST_LINES", 4)
    assert outcome() == whole


def test_libsvm_with_a_narrower_test_file(load):
    train, test = (
        saved(lambda b, rows=rows: dump_svmlight_file(rows, [1, -1] * 12, b, zero_based=False))
        for rows in (X, X * [1, 1, 0])
    )
    data = load(train, test)
    np.testing.assert_allclose([data.X, data.X_test], [X, X * [1, 1, 0]])


def test_idx_images_with_their_labels(load):
    pixels = np.random.default_rng(0).integers(256, size=(24, 2, 3), dtype=np.uint8)
    images, labels = (
        struct.pack(">4i", 2051, 24, 2, 3) + pixels.tobytes(),
        struct.pack(">2i", 2049, 24) + bytes([3, 8] * 12),
    )
    data = load(gzip.compress(images), labels=labels)
    assert np.array_equal(data.X, pixels.reshape(24, 6))
    assert data.classes.tolist() == [3, 8]
    for content, options, message in (
        (images, {}, "label file with labels"),
        (images[:-1], {"labels": labels}, "cut short"),
    ):
        with pytest.raises(wl.InputError, match=message):
            load(content, **options)


def test_columns_are_chosen_and_matched_by_name(load):
    shuffled = FRAME[["Drink", "c", "a", "b b"]].rename(columns=str.upper).query("DRINK == 'tea'")
    data = load(CLEAN, shuffled.to_csv(index=False), target=[" dRINK"], drop=["2"])
    assert np.array_equal(data.X_test, X[1::2, ::2])
    assert data.y_test.tolist() == [1] * 12
    assert load(CLEAN, FRAME.drop(columns="Drink").to_csv(index=False)).y_test is None


def test_headers_over_spaced_columns(load):
    table = np.c_[X, np.arange(24) % 2]
    by_numpy = saved(lambda buffer: np.savetxt(buffer, table, header="a b c Drink"))
    by_pandas = FRAME.rename(columns={"a": "cups per day"}).to_string(index=False, col_space=14)
    for content in by_numpy, by_pandas:
        assert np.array_equal(load(content, target=["drink"]).X, X)
    assert np.array_equal(load(saved(lambda buffer: np.savez(buffer, table))).X, X)


def test_a_test_file_takes_the_decimal_mark_that_it_leaves_open(load):
    data = load("a;y\n1,5;x\n2.000;y\n", "a;y\n1.020;x\n")
    assert data.X_test.tolist() == [[1020]]


@pytest.mark.parametrize("codes", [["01", "02"], ["1.1", "1.10"], ["01", "A3"]])
def test_classes_and_categories_keep_their_spelling(codes, load):
    frame = FRAME.assign(a=codes * 12, Drink=codes * 12)
    test = frame[::2].to_csv(index=False)
    for content in frame.to_csv(index=False), saved(frame.to_parquet):
        data = load(content, test, task="classification", categorical=["a"])
        assert data.classes.tolist() == codes
        assert np.array_equal(data.X_test, data.X[::2])


def test_blank_test_targets_count_as_absent(load):
    data = load(CLEAN, FRAME.assign(Drink="?").to_csv(index=False))
    assert data.y_test is None
    assert np.array_equal(data.X_test, X)


def test_text_features_are_one_hot_and_reported(load):
    samples = load(CLEAN, target=["a", "c"])
    assert np.array_equal(samples.X, np.c_[X[:, 1], LABELS == "café", LABELS == "tea"])
    assert np.array_equal(samples.y, X[:, ::2])
    assert "'Drink' one-hot encoded into 2" in str(samples.notes)


@pytest.mark.parametrize("mark", ["?", "NA", ""])
def test_missing_values(mark, load):
    content = CLEAN.replace(f",{X[4, 1]},", f",{mark},")
    with pytest.raises(
        wl.InputError, match=r"row 6, column 'b b' is missing.*missing='drop'.*missing='mean'"
    ):
        load(content)
    dropped = load(content, missing="drop")
    assert np.array_equal(dropped.X, np.delete(X, 4, axis=0))
    assert "dropped 1 row" in str(dropped.notes)
    filled = load(CLEAN, content, missing="mean")
    assert filled.X_test[4, 1] == pytest.approx(X[:, 1].mean())


@pytest.mark.parametrize("content", [FRAME.to_csv(), FRAME.to_csv(index_label=False)])
def test_a_nameless_index_is_skipped_aloud_and_may_still_be_named(content, load):
    assert "nameless index" in str(load(content).notes)
    assert np.array_equal(load(content, drop=1).X, X)
    assert load(content, target=1, task="regression").y.tolist() == list(range(24))


@pytest.mark.parametrize("units", ["kg,cm,s,", "kg,cm,s,name", "(kg),[cm],-,-"])
def test_a_row_of_units_is_named_or_passed_over(units, load):
    content = CLEAN.replace("\n", f"\n{units}\n", 1)
    with pytest.raises(wl.InputError, match="row of units"):
        load(content, target="Drink")
    try:
        data = load(content)
    except wl.InputError as error:
        data = error
    assert "row of units" in str(data) or np.array_equal(data.X, X)


def test_arff_declarations_decide_what_is_a_class(load):
    header = "@relation r\n@attribute a {1,2,3}\n@attribute b real\n@attribute y integer\n@data\n"
    data = load(header + "1,0.5,0\n3,1.5,1\n1,2.5,1\n")
    assert (data.task, data.X.tolist()) == ("regression", [[1, 0, 0.5], [0, 1, 1.5], [1, 0, 2.5]])


def test_an_arff_attribute_with_one_value_is_present_or_absent(load):
    header = "@relation r\n@attribute a {t}\n@attribute b {t}\n@attribute y {lo,hi}\n@data\n"
    data = load(header + "t,?,lo\n?,?,hi\nt,?,hi\n")
    assert data.X.tolist() == [[1, 0], [0, 0], [1, 0]]
    assert "2 attribute(s) with one value" in str(data.notes)


def test_an_arff_gap_can_be_a_category_as_the_message_advises(load):
    content = "@relation r\n@attribute a {n,y}\n@attribute y real\n@data\nn,1\n?,2\ny,3\n"
    with pytest.raises(wl.InputError, match="pass na_values"):
        load(content)
    assert load(content, na_values="NA").X.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "content",
    [CLEAN.replace(f"{X[4, 1]}", "-999.0"), saved(FRAME.replace(X[4, 1], -999).to_parquet)],
)
def test_a_number_may_mean_missing(content, load):
    assert np.array_equal(load(content, na_values="-999", missing="drop").X, np.delete(X, 4, 0))


@pytest.mark.parametrize(
    "labels",
    ["\n".join(LABELS), "drink\n" + "\n".join(LABELS), saved(lambda b: np.save(b, LABELS))],
)
@pytest.mark.parametrize(
    "content",
    [
        FRAME.iloc[:, :3].to_csv(index=False),
        saved(lambda b: np.save(b, X)),
        saved(lambda b: np.savez(b, X=X, y=X[:, 0])),
    ],
)
def test_labels_go_with_any_format(content, labels, load):
    data = load(content, labels=labels)
    assert np.array_equal(data.X, X)
    assert np.array_equal(data.decode(data.y), LABELS)


@pytest.mark.parametrize(
    ("form", "option"),
    [
        ("clean", {"sheet": "one"}),
        ("clean", {"label_order": "index"}),
        ("clean", {"test_sheet": "one"}),
        ("clean", {"test_labels": "y.npy"}),
        ("xlsx", {"separator": ";"}),
        ("xls", {"encoding": "utf-8"}),
        ("parquet", {"header": False}),
        ("npz", {"decimal": ","}),
        ("arff", {"separator": ";"}),
        ("clean", {"categorical": "Drink"}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(form, option, load):
    with pytest.raises(wl.InputError, match="does nothing") as caught:
        load(FORMS[form], **option)
    assert [caught.value.argument] == list(option)


def test_an_option_applies_if_any_of_the_files_uses_it(load):
    features, labels = saved(lambda buffer: np.save(buffer, X)), "\n".join(LABELS)
    data = load(features, labels=labels.encode("mac-roman"), encoding="mac-roman")
    assert np.array_equal(data.decode(data.y), LABELS)
    others = FRAME.assign(a=FRAME["a"] / 2)
    assert np.array_equal(load(saved(others.to_parquet), FORMS["pipes"], separator="|").X_test, X)
    assert np.array_equal(
        load(others.to_csv(index=False), saved(two_sheets), sheet="two").X_test, X
    )
    with pytest.raises(wl.InputError, match=r"^sheet does nothing"):
        load(CLEAN, saved(two_sheets), sheet="one", test_sheet="two")


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=9), st.sampled_from([",", ";"]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_numbers_are_read_to_the_last_bit(load, values, separator):
    mark = {",": ".", ";": ","}[separator]
    rows = [
        f"{value!r}{separator}{'xy'[i % 2]}".replace(".", mark) for i, value in enumerate(values)
    ]
    data = load("\n".join([f"a{separator}y", *rows]), decimal=mark, keep="a", total_row=False)
    assert data.X.ravel().tolist() == values


def test_reading_stays_within_the_budget(load, rng):
    table = pd.DataFrame(rng.integers(100, size=(100_000, 4)), columns=list("abcy"))
    content = table.to_csv(index=False).encode()
    with wl.config(memory="25MB"):
        data, peak = traced_peak(lambda: load(content, task="regression"))
    assert np.array_equal(np.c_[data.X, data.y], table)
    assert peak < 25e6


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the input was unpickled",)


def uncalculated(buffer):
    FRAME.assign(c=[f"=A{i + 2}*2" for i in range(24)]).to_excel(buffer, index=False)


def two_sheets(buffer):
    with pd.ExcelWriter(buffer) as book:
        for name in "one", "two":
            FRAME.to_excel(book, sheet_name=name, index=False)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        ("a;y\n" + "1,234;x\n2,500;y\n" * 3, "decimal=','", {"decimal": ","}),
        ("1.5,2.5,3.5,kind\n" + BODY, "header=True", {"header": True}),
        ("a;y\n" + "396;x\n1.842;y\n" * 3, "'1.842'.*decimal=", {"decimal": ","}),
        (
            "200000,300000,400000,500000\n"
            + FRAME.assign(Drink=X[:, 0]).to_csv(header=False, index=False),
            "header=True",
            {"header": True},
        ),
        (CLEAN.replace("tea", "NA"), "na_values", {"na_values": ["?"]}),
        (
            "n,,n,y,x\ny,y,,y,y\n" + "y,n,n,n,x\nn,y,y,y,y\n" * 11,
            "row 1, column 2 is missing",
            None,
        ),
        ("a b y\n" + "1.5 2 green tea\n2.5 1 black tea\n" * 9, "quote values", None),
        (saved(two_sheets), "Choose one with sheet", {"sheet": "TWO"}),
        (
            CLEAN.replace(f"{X[4, 1]}", "12..5"),
            r"row 6, column 'b b' has '12\.\.5'",
            {"drop": ["b b"]},
        ),
        (
            FRAME.assign(a=[f"{i % 5}{'%€'[i % 2]}" for i in range(24)]).to_csv(index=False),
            "one unit",
            {"categorical": ["a"]},
        ),
        (
            FRAME.assign(Drink=np.arange(24)).to_csv(index=False),
            "task='regression'",
            {"task": "regression"},
        ),
        (CLEAN.replace("tea", "te\0a", 1), r"row 3 has the control byte 0x00 \(NUL\)", None),
        (CLEAN + "\0" * 99, "row 26 .*NUL", None),
        (saved(uncalculated), "never calculated", {"drop": "c"}),
        ("1,3 1:0.5 2:1\n2 1:1 3:4\n" * 3, "row 1 has several labels", None),
        (saved(FRAME.assign(a=list(X)).to_parquet), "'a' .* a list .*drop='a'", {"drop": "a"}),
        (b"MATLAB 7.3 MAT-file" + bytes(200), "-v7", None),
        (saved(lambda buffer: savemat(buffer, {"A": X, "B": X})), "holds A, B.*X and y", None),
        (ARFF + "1,2,3,milk\n", "milk", None),
        (
            ARFF + BODY.replace(f"{X[4, 1]}", "?"),
            "row 12, column 'b b' is missing",
            {"missing": "mean"},
        ),
        (CLEAN + "1,2\n", "row 26 has 2 fields", None),
        (CLEAN.replace("tea", '"tea', 1), "quotation mark", None),
        (CLEAN.replace(f"{X[4, 1]}", "inf"), "row 6, column 'b b' is infinite", None),
        (HEADER, "no rows", None),
        (CLEAN.replace("tea", "café"), "column 'Drink', has a single value", {"target": ["a"]}),
        (
            FRAME.assign(a=[f"{i} {'lb' if i == 7 else 'kg'}" for i in range(24)]).to_csv(
                index=False
            ),
            "row 9, column 'a' has '7 lb'",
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
        assert load(content, **option).n in (6, 24)


def test_a_file_that_expands_past_the_budget_is_refused(load):
    with wl.config(memory="50MB"), pytest.raises(wl.MemoryBudgetError, match="Reading"):
        load(gzip.compress(b"1,2\n" * 10**7, 1))


def test_a_tight_budget_parses_smaller_pieces_or_refuses(load, monkeypatch):
    content, sizes, read_csv = "a,b,c,y\n" + "1,2,3,0.5\n2,1,3,1.5\n" * 25_000, [], pd.read_csv

    def counted(*args, **options):
        sizes.append((frame := read_csv(*args, **options)).size)
        return frame

    monkeypatch.setattr(pd, "read_csv", counted)
    with wl.config(memory="10MB", threads=2):
        assert load(content).n == 50_000
    assert 0 < max(sizes) < 10_000
    with wl.config(memory="8MB"), pytest.raises(wl.MemoryBudgetError, match="Loading"):
        load(content)


def test_points_that_may_group_thousands_are_refused_among_semicolons(load):
    content = "qm;Preis\n50;125.000\n60;189.000\n80;349.500\n"
    with pytest.raises(wl.InputError, match=r"'125\.000' could stand for decimals or thousands"):
        load(content)
    assert load(content, decimal=".").y.tolist() == [125, 189, 349.5]
    assert load(content, decimal=",", task="regression").y.tolist() == [125_000, 189_000, 349_500]
    assert load(content + "90;12.5\n").y[0] == 125


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "Source: a survey,,,\n", {"missing": "drop"}, "row 26 .* like a footer"),
        (CLEAN.replace(f"{X[4, 1]}", "NA"), {"na_values": "-999"}, "add it to na_values"),
        ("a,b,y\n1,,p\n2,3,q\n4,5,q\n", {"missing": "drop"}, "Only the class 'q' is left"),
    ],
)
def test_a_message_names_the_first_cause(content, options, message, load):
    with pytest.raises(wl.InputError, match=message):
        load(content, **options)


def test_new_rows_that_lost_their_leading_zeros_get_them_back(load):
    data = load("zip,y\n01234,0.5\n98765,1.5\n", categorical="zip")
    for code in 1234, "01234":
        assert data.encode(pd.DataFrame({"zip": [code]})).tolist() == [[1, 0]]
