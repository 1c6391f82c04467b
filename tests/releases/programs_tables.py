"""Data sets from files and data frames, and the way to and from a network's numbers."""

import contextlib
import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from programs import add_objects, program, table, write_tables

import widelimit as wl


def flats():
    return pd.DataFrame(
        {
            "area": [40, 55, None, 80, 95, 62, 48, 70],
            "town": ["Ayr", "Ely", "Ely", "Ayr", "Ely", "Ayr", "Ely", "Ayr"],
            "floor": [1, 3, 2, 1, 2, 3, 1, 2],
            "rent": [500.5, 900, 950, 880, 1400, 720, 810, 790],
        }
    )


def write_files():
    """Beside `write_tables`'s, one table in each form that needs options of its own."""
    write_tables()
    data = table(40, 30, 2)
    frames = {}
    for name, X, y in ("fit", data.X, data.y), ("check", data.X_test, data.y_test):
        frame = pd.DataFrame(X.round(3), columns=["u", "v"])
        frame = frames[name] = frame.assign(site=np.arange(len(y)) % 3, y=(5 + 2 * y).round(3))
        np.save(f"{name}_rows.npy", X)
        np.save(f"{name}_labels.npy", y)
        awkward = frame.assign(site=frame["site"].map({0: "é", 1: "è", 2: "e"}))
        awkward.loc[3, "u"] = -999
        awkward.to_csv(
            f"{name}.txt", sep="|", decimal=",", header=False, index=False, encoding="cp850"
        )
    with pd.ExcelWriter("book.xlsx") as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False)
    frames["fit"].to_parquet("fit.parquet")
    Path("train.csv.gz").write_bytes(gzip.compress(Path("train.csv").read_bytes()))
    Path("rows.svm").write_text("1 1:0.5 3:2\n-1 2:1.5\n1 1:-1 2:0.25\n-1 3:4\n")
    Path("rows.arff").write_text(
        "@relation pets\n@attribute age numeric\n@attribute coat {white,black}\n"
        "@attribute pet {dog,cat}\n@data\n3,black,cat\n5.5,white,dog\n1,black,dog\n"
    )


def describe_data(data):
    names = "task", "classes", "X", "y", "X_test", "y_test"
    found = {name: getattr(data, name) for name in names}
    return found | {"notes are text": all(isinstance(note, str) for note in data.notes)}


FILES = {
    "text": {"path": "train.csv", "test": "test.csv"},
    "compressed": {"path": "train.csv.gz", "target": ["a", "B"], "drop": "colour"},
    "awkward": {
        "path": "fit.txt",
        "target": 4,
        "separator": "|",
        "decimal": ",",
        "encoding": "cp850",
        "header": False,
        "na_values": ["-999"],
        "missing": "drop",
    },
    "workbook": {"path": "book.xlsx", "sheet": "fit", "test_sheet": "check", "categorical": "site"},
    "parquet": {"path": "fit.parquet", "target": "site", "task": "regression"},
    "arrays": {
        "path": "fit_rows.npy",
        "labels": "fit_labels.npy",
        "test": "check_rows.npy",
        "test_labels": "check_labels.npy",
    },
    "libsvm": {"path": "rows.svm"},
    "arff": {"path": "rows.arff"},
}


@program(**FILES)
def from_file(**options):
    return describe_data(_read(**options))


def _read(path, **options):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files()
        return wl.Dataset.from_file(path, **options)


@program()
def from_frame():
    typed = pd.DataFrame({"x": ["1,5", "gone", "2,25", "4,0"], "y": [1, 2, 3, 5]})
    read = wl.Dataset.from_frame
    found = [
        read(flats(), missing="mean"),
        read(flats(), missing="mean").split(0.25, seed=1),
        read(flats(), "town", missing="drop", categorical="floor", test=flats().iloc[:2, ::-1]),
        read(flats(), ["rent", "floor"], drop=["area"], task="regression"),
        read(typed, na_values=["gone"], decimal=",", missing="mean", task="regression"),
    ]
    return [describe_data(data) for data in found]


def _rents():
    return wl.Dataset.from_frame(flats(), "rent", missing="mean").standardized(targets=True)


def _use_rents(data):
    new = pd.DataFrame({"floor": [2, 1], "town": ["Ely", "Rye"], "area": [None, 75]})
    return describe_data(data), data.encode(new), data.decode([0.5, -1]), data.split(0.25).X


def _use_kinds(data):
    new = pd.DataFrame({"colour": ["red"], "c": [0.5], "b": [1.0], "a": [-1.0]})
    return describe_data(data), data.encode(new), data.decode([[0.1, 0.7, 0.2], [2, 0, 1]])


def _use_scaled(data):
    return describe_data(data), data.encode(table(2).X), data.decode([[1, -1], [0, 0.5]])


def _scaled():
    return table(8, 3, outputs=2).standardized(common=True, targets=True)


@program()
def encode_and_decode():
    pets = wl.Dataset(table(4).X, ["dog", "cat", "cat", "dog"])
    return [
        _use_rents(_rents()),
        _use_kinds(_read("train.csv").standardized()),
        _use_scaled(_scaled()),
        [pets.decode([0.9, -0.4]), pets.decode([[2, 1], [0, 3]])],
    ]


add_objects(
    {
        "data set with gaps": (_rents, _use_rents),
        "data set from a file": (lambda: _read("test.csv").standardized(), _use_kinds),
        "rescaled data set": (_scaled, _use_scaled),
    }
)
