"""A small file that holds a large table is refused before it takes more than the memory budget."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from helpers import traced_peak
from scipy.io import savemat

import widelimit as wl

BUDGET = 10**7
LABELS = np.arange(2000) % 2


def zeros():
    return pd.DataFrame(np.zeros((500_000, 4)), columns=list("abcy"))


def long_texts(distinct):
    return pd.DataFrame({"text": [f"{i % distinct:a>9000}" for i in range(2000)], "y": LABELS})


def far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ5000"] = 1
    book.save(path)


EXPANDING = {
    "sparse records": lambda path: path.write_text(
        "".join(json.dumps({f"w{i}": 1, "y": i % 2}) + "\n" for i in range(2000))
    ),
    "feather with lz4": lambda path: zeros().to_feather(path, compression="lz4"),
    "feather in one batch": lambda path: zeros().to_feather(
        path, compression="zstd", chunksize=10**6
    ),
    "feather of text": lambda path: long_texts(2).to_feather(path, compression="zstd"),
    "parquet": lambda path: zeros().to_parquet(path),
    "parquet of text": lambda path: long_texts(2000).to_parquet(path, compression="zstd"),
    "parquet of lists": lambda path: pd.DataFrame(
        {"a": list(np.zeros((2000, 1000))), "y": LABELS}
    ).to_parquet(path),
    "names": lambda path: pd.DataFrame({"name": [f"n{i}" for i in range(40_000)], "y": 1}).to_csv(
        path, index=False
    ),
    "matlab": lambda path: savemat(path, {"X": zeros().to_numpy()}, do_compression=True),
    "npz": lambda path: np.savez_compressed(path, zeros()),
    "a workbook with a far cell": far_cell,
}


def peak_with_arrow(work):
    """Return the result, and Python's peak memory plus all that Arrow has allocated meanwhile."""
    pool = pyarrow.default_memory_pool()
    before = pool.total_bytes_allocated()
    result, peak = traced_peak(work)
    return result, peak + pool.total_bytes_allocated() - before


@pytest.mark.parametrize("form", EXPANDING)
def test_a_file_that_expands_is_refused_within_the_budget(form, tmp_path):
    path = tmp_path / "table.npz"
    EXPANDING[form](path)
    assert path.stat().st_size < BUDGET / 20
    wl.Dataset.from_frame(pd.DataFrame({"a": [0.5, 1], "y": [0, 1]}))  # which loads the modules

    def refuse():
        with wl.config(memory=BUDGET), pytest.raises(wl.MemoryBudgetError):
            wl.Dataset.from_file(path, missing="mean")

    assert peak_with_arrow(refuse)[1] < BUDGET


def test_a_text_that_parquet_stores_once_is_held_once(tmp_path):
    long_texts(2).to_parquet(tmp_path / "table")
    with wl.config(memory=BUDGET):
        data, peak = peak_with_arrow(lambda: wl.Dataset.from_file(tmp_path / "table"))
    assert np.array_equal(data.X, np.eye(2)[LABELS])
    assert peak < BUDGET
