"""A file is read as the format that it is, or refused by that format's name."""

import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import saved

import widelimit as wl

TABLES = Path(__file__).parents[1] / "data" / "tables"
FRAME = pd.DataFrame(
    [json.loads(line) for line in (TABLES / "rows.jsonl").read_text().splitlines()]
)
RECORDS = FRAME.to_dict("records")


@pytest.fixture
def load(tmp_path):
    def read(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return wl.Dataset.from_file(tmp_path / "data", **options)

    return read


READ = {
    "json lines": (TABLES / "rows.jsonl").read_text(),
    "json lines from Windows": FRAME.to_json(orient="records", lines=True)
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "json records": FRAME.to_json(orient="records"),
    "indented json": json.dumps(RECORDS, indent=2),
    "json rows": FRAME.to_json(orient="values"),
    "a json list on each line": "\n".join(map(json.dumps, FRAME.to_numpy().tolist())),
    "feather": saved(FRAME.to_feather),
    "old stata": saved(lambda buffer: FRAME.to_stata(buffer, write_index=False)),
    "stata": saved(lambda buffer: FRAME.to_stata(buffer, write_index=False, version=118)),
    "a header like tags": FRAME.rename(columns="<{}>".format).to_csv(index=False),
    "a header in brackets": FRAME.rename(columns="[{}]".format).to_csv(index=False),
    "a title of pairs": "Source: a survey, Year: 2024\n" + FRAME.to_csv(index=False),
}


@pytest.mark.parametrize("form", READ)
def test_formats_that_are_read(form, load):
    data, towns = load(READ[form]), pd.get_dummies(FRAME["town"])
    assert np.array_equal(data.X, np.c_[FRAME[["age", "rooms"]], towns])
    assert (data.task, data.y.tolist()) == ("regression", FRAME["score"].tolist())


def test_json_keeps_text_as_text_and_numbers_to_the_last_bit(load):
    rows = [{"seen_at": x, "code": code} for x, code in ((0.1 + 0.2, "01"), (1e15 / 3, "1"))]
    data = load(json.dumps(rows))
    assert (data.X.ravel().tolist(), data.classes.tolist()) == ([0.1 + 0.2, 1e15 / 3], ["01", "1"])


def test_stata_labels_count_only_where_every_value_has_one(load):
    frame = pd.DataFrame({"kids": [0, 1, 2, 0], "sex": [1, 2, 2, 1], "y": [0.5, 1, 2, 3]})
    labels = {"kids": {0: "none"}, "sex": {1: "f", 2: "m"}}
    data = load(saved(lambda file: frame.to_stata(file, write_index=False, value_labels=labels)))
    assert data.X.tolist() == [[0, 1, 0], [1, 0, 1], [2, 0, 1], [0, 1, 0]]


def archive(*names):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as file:
            for name in names:
                file.writestr(name, "0")

    return saved(write)


def tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w:gz") as file:
        file.add(TABLES / "features.csv")


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        FRAME.to_sql("rows", connection)
        return connection.serialize(), "\n".join(connection.iterdump())


def lines(pattern, separator):
    return "\n".join(separator.join(map(pattern.format, row, row.values())) for row in RECORDS)


REFUSED = {
    "a PyTorch file": archive("model/data.pkl", "model/version"),
    "OpenDocument": archive("mimetype", "content.xml"),
    "a tar archive": saved(tar),
    "SQLite": database()[0],
    "is SQL": database()[1],
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(99),
    "one JSON object": FRAME.to_json(),
    "is JSON, but": FRAME.to_json(orient="records")[:-9],
    "JSON": "\n".join(map(str, RECORDS)),
    "JSON below a title": "# Flats\n" + READ["json lines"],
    "lacks 'town'.*target": READ["json lines"].replace(',"town":"Ely"', "", 1),
    "XML": FRAME.to_xml(parser="etree"),
    "HTML": FRAME.to_html(),
    "YAML": "- " + lines("{}: {}", "\n  ").replace("\nage", "\n- age"),
    "TOML": "[[rows]]\n" + lines("{} = {!r}", "\n"),
    "Markdown": "| a | b |\n|---|---|\n" + "| x | p |\n| y | q |\n" * 9,
    "LaTeX": "\\begin{tabular}{ll}\n" + "x & p \\\\\ny & q \\\\\n" * 9 + "\\end{tabular}",
    "name=value": lines("{}={}", ","),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_formats_are_named(name, load):
    with pytest.raises(wl.InputError, match=name):
        load(REFUSED[name])


def test_a_reader_that_is_too_old_for_pandas_is_named(load, monkeypatch):
    content = saved(FRAME.to_excel)
    monkeypatch.setattr("openpyxl.__version__", "2.0.0")
    with pytest.raises(wl.BackendError, match=r"too old.*openpyxl") as caught:
        load(content)
    assert "save it again" not in str(caught.value)


HEAD = "@relation r\n@attribute a {}\n@attribute y real\n@data\n"


def test_arff_integers_are_read_as_written(load):
    data = load(HEAD.format("integer") + "0.9,1\n-0.7,2\n2.6,3\n")
    assert data.X.ravel().tolist() == [0.9, -0.7, 2.6]


def test_an_arff_list_may_end_in_a_value_with_a_space(load):
    towns = ", ".join([*(f"town{i}" for i in range(29)), "New York"])
    data = load(HEAD.format("{" + towns + "}") + "town3,1\nNew York,2\n'New York',3\n")
    assert data.X.tolist() == [[0, 1], [1, 0], [1, 0]]


def test_arff_escapes_and_quoted_marks(load):
    values = r"'it\'s'", '"a,b"', r"'50\%'", "'?'", r"'caf\u00e9'"
    rows = "".join(f"{value},{i}.5\n" for i, value in enumerate(values))
    data = load(HEAD.format("{" + ",".join(values) + "}") + rows, target="a")
    assert data.decode(data.y).tolist() == ["it's", "a,b", "50%", "?", "café"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2,3", "row 5 has 3 values"),
        ("1,2\n'3,4", "row 6 cannot be split"),
        ("1,2\n1_0,4", "row 6, column 'a' has '1_0'"),
        ("{7 1}", "row 5 has the index 7"),
        ("", "no rows"),
    ],
)
def test_a_faulty_arff_row_is_named(rows, message, load):
    with pytest.raises(wl.InputError, match=message):
        load(HEAD.format("real") + rows)


@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"quoting": 2}]
)
@pytest.mark.parametrize("features", [["age", "rooms"], ["age"]])
def test_features_and_labels_as_pandas_writes_them(features, options, load, tmp_path):
    X, labels = FRAME[features] + 0.5, tmp_path / "labels"
    FRAME["score"].to_csv(labels, **options)
    data = load(X.to_csv(**options), labels=labels)
    assert (data.X.tolist(), data.y.tolist()) == (X.to_numpy().tolist(), FRAME["score"].tolist())
    backwards = load(X[::-1].to_csv(**options), labels=labels)
    assert backwards.y.tolist() == FRAME["score"].tolist()[::-1]
    with pytest.raises(wl.InputError, match=r"differs from.*label_order='written'"):
        load(X.set_axis(X.index + 5).to_csv(**options), labels=labels)
    FRAME["score"][::-1].to_csv(labels, **options)
    given = {"labels": labels, "decimal": options.get("decimal")}
    no_index = FRAME[["age", "rooms"]].to_csv(index=False, **options)
    with pytest.raises(wl.InputError, match=r"is shuffled.*'written'.*'index'"):
        load(no_index, **given)
    assert np.array_equal(load(no_index, **given, label_order="index").y, data.y)
    assert np.array_equal(load(no_index, **given, label_order="written").y, backwards.y)


LONG = np.array([2**60 + 1, 2**60 + 2] * 6)
WITH_LONG = pd.DataFrame({"a": np.arange(12) / 7, "y": LONG})


@pytest.mark.parametrize(
    "content",
    [
        WITH_LONG.to_csv(index=False),
        WITH_LONG.to_json(orient="records"),
        saved(WITH_LONG.to_parquet),
        saved(lambda buffer: np.savez(buffer, X=WITH_LONG[["a"]], y=LONG)),
        "".join(f"{y} 1:{a}\n" for a, y in zip(WITH_LONG["a"], LONG, strict=True)),
        HEAD.format("real") + WITH_LONG.to_csv(index=False, header=False),
    ],
    ids=["csv", "json", "parquet", "npz", "libsvm", "arff"],
)
def test_long_labels_stay_apart(content, load):
    data = load(content, task="classification" if content[:1] == "@" else "auto")
    assert list(map(int, data.decode(data.y))) == LONG.tolist()


@pytest.mark.parametrize("form", ["json", "parquet", "feather", "csv"])
def test_long_labels_stay_apart_beside_a_null(form, load):
    codes = [None if i == 5 else 2**60 + [0, 1, 4096][i % 3] for i in range(20)]
    frame = pd.DataFrame({"a": np.arange(20) / 3, "code": pd.array(codes, "Int64")})
    records = [{"a": i / 3, "code": code} for i, code in enumerate(codes)]
    writers = {"parquet": frame.to_parquet, "feather": frame.to_feather, "csv": frame.to_csv}
    data = load(json.dumps(records) if form == "json" else saved(writers[form]), missing="drop")
    assert list(map(int, data.decode(data.y))) == [code for code in codes if code]


@pytest.mark.parametrize("keys", [("2020-01-01", "2020-01-02"), ("007", "1.50"), ("1e3", "20")])
def test_json_keys_stay_text(keys, load):
    data = load(json.dumps([{keys[0]: i / 3, keys[1]: i / 7} for i in range(20)]), target=keys[0])
    assert data.y.tolist() == [i / 3 for i in range(20)]
    assert data.encode({keys[1]: 0.5}).tolist() == [[0.5]]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_values_that_share_a_label_stay_apart(version, load):
    frame = pd.DataFrame({"a": [0.5, 1, 2, 3], "job": [1, 2, 3, 1]})
    labels = {"job": {1: "cook", 2: "other", 3: "other"}}
    options = {"write_index": False, "value_labels": labels, "version": version}
    data = load(saved(lambda file: frame.to_stata(file, **options)))
    assert data.decode(data.y).tolist() == ["cook", "other (2)", "other (3)", "cook"]


def test_arff_weights_that_differ_are_mentioned(load):
    data = load(HEAD.format("real") + "0.5,1,{2}\n1.5,2\n{0 2.5, 1 3}, {0.1}\n{1 4}\n")
    assert np.c_[data.X, data.y].tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [0, 4]]
    assert "weights are not used" in str(data.notes)


def test_long_numbers_in_a_frame_stay_apart():
    assert wl.Dataset.from_frame(WITH_LONG).classes.tolist() == LONG[:2].tolist()
    for codes in LONG, LONG % 2 + 10**15:
        frame = WITH_LONG.assign(y=codes)
        data = wl.Dataset.from_frame(frame, "a", categorical="y")
        assert data.p == 2
        assert np.array_equal(data.encode(frame), data.X)
