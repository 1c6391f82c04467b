"""Reading tables, as the command line does."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, check, in_fresh_process, peak_bytes, race, ratio, sized

import widelimit as wl
from widelimit._cli.main import main

# A forecast whose own cost is slight, since its kernel is linear in the rows.
TRIVIAL = "--method equivalent --depth 1 --activation linear --subtract-init --steps 0 1"
# One that needs next to no memory, so that the budget goes to the table.
FEW_TRAINING_ROWS = "--test-fraction 0.9999 --depth 1 --steps 0 1"


def forecast(path, options=TRIVIAL):
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        assert main(["forecast", str(path), *options.split(), "--task=regression", "--json"]) == 0
    return json.loads(printed.getvalue())


def reading():
    rows = sized(300_000, 30_000)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 12))).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for digits, table in (6, frame.round(6)), (17, frame):
            table.to_csv(path, index=False)
            data = wl.Dataset.from_file(path)
            check(np.c_[data.X, data.y], pd.read_csv(path).to_numpy(), 1e-15)
            check(forecast(path)["train_loss"][0], np.square(data.split().y).mean() / 2, 1e-12)
            peer, read, with_trees, whole = race(
                lambda: pd.read_csv(path),
                lambda: wl.Dataset.from_file(path),
                lambda: forecast(path),
                lambda: forecast(path, TRIVIAL + " --no-trees"),
            )
            what = f"{rows:,} rows of 12 numbers with {digits} digits"
            yield ratio(f"{what}: `from_file` / `read_csv`", read, peer)
            yield ratio(f"{what}: a trivial forecast / `read_csv`", with_trees, peer, "<= 5")
            yield ratio(f"{what}: the same with `--no-trees`", whole, peer, "<= 5")


def growth_within_budget(path, options, budget):
    """The peak's rise over a process that has already forecast from a tiny table."""
    forecast(Path(path).with_name("tiny.csv"), "--depth 1 --steps 0 1")
    before = peak_bytes()
    forecast(path, f"{options} --memory {budget}MB")
    return peak_bytes() - before


def reading_memory():
    rng = np.random.default_rng(0)
    integers = rng.integers(100, size=(sized(475_000, 50_000), 4))
    numbers = rng.normal(size=(sized(300_000, 30_000), 12)).round(3)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, table, options, budget in (
            ("four integer columns, few for training", integers, FEW_TRAINING_ROWS, 120),
            ("12 numbers a row, few for training", numbers, FEW_TRAINING_ROWS, 120),
            ("12 numbers a row, the trivial forecast", numbers, TRIVIAL, 200),
        ):
            frame = pd.DataFrame(table).add_prefix("x")
            frame.to_csv(path, index=False)
            frame[:400].to_csv(path.with_name("tiny.csv"), index=False)
            used = in_fresh_process(growth_within_budget, str(path), options, budget)
            what = f"{path.stat().st_size / 1e6:.1f} MB of {name}: memory / a budget of {budget} MB"
            yield Row(what, used / 1e6 / budget, "<= 1", f"{used / 1e6:.0f} MB")


def write_arff(frame, path):
    head = "".join(f"@attribute {name} real\n" for name in frame)
    path.write_text(f"@relation r\n{head}@data\n" + frame.to_csv(index=False, header=False))


def write_matlab(frame, path):
    from scipy.io import savemat

    savemat(path, {"X": frame.to_numpy()}, do_compression=True)


def write_libsvm(frame, path):
    from sklearn.datasets import dump_svmlight_file

    dump_svmlight_file(frame.iloc[:, :-1], frame.iloc[:, -1], str(path), zero_based=False)


def write_with_text(frame, path):
    towns = np.array(["Ayr", "Ely", "Rye"])[frame.index % 3]
    frame.assign(x0=towns, x1=frame.index * 7919 % 80).to_csv(path, index=False)


def write_with_names(frame, path):
    names = "Customer " + frame.index.astype(str)
    few = frame.iloc[:, :2]
    few.assign(name=names, street=names + " Road")[["name", "street", *few]].to_csv(
        path, index=False
    )


# For each file, its writer, and its rows: ten times as many as such a file usually has.
FORMATS = {
    "numbers.csv": (lambda frame, path: frame.to_csv(path, index=False), 1_000_000),
    "text.csv": (write_with_text, 1_000_000),
    "names.csv": (write_with_names, 300_000),
    "table.parquet": (lambda frame, path: frame.to_parquet(path), 1_000_000),
    "table.feather": (lambda frame, path: frame.to_feather(path, compression="zstd"), 1_000_000),
    "table.npz": (lambda frame, path: np.savez_compressed(path, frame), 1_000_000),
    "table.mat": (write_matlab, 1_000_000),
    "table.dta": (lambda frame, path: frame.to_stata(path, write_index=False), 200_000),
    "table.jsonl": (lambda frame, path: frame.to_json(path, orient="records", lines=True), 100_000),
    "table.libsvm": (write_libsvm, 100_000),
    "table.arff": (write_arff, 50_000),
    "table.xlsx": (lambda frame, path: frame.to_excel(path, index=False), 10_000),
}


def read_once(path, budget):
    """The CPU time of reading, or None if it is refused, and the rise of the peak memory."""
    wl.Dataset.from_file(Path(path).with_stem("tiny"))
    before, start = peak_bytes(), time.process_time()
    try:
        with wl.config(memory=budget):
            wl.Dataset.from_file(path)
    except wl.MemoryBudgetError:
        return None, peak_bytes() - before
    return time.process_time() - start, peak_bytes() - before


def every_format():
    """A budget below what reading takes unbounded must be kept, or else be refused within it."""
    numbers = np.random.default_rng(0).normal(size=(sized(1_000_000, 50_000), 12)).round(3)
    frame = pd.DataFrame(numbers).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        for name, (write, most) in FORMATS.items():
            path, rows = Path(folder) / name, sized(most, most // 20)
            write(frame[:rows], path)
            write(frame[:400], path.with_stem("tiny"))
            cpu, peak = in_fresh_process(read_once, str(path), "100GB")
            what = f"{name}, {rows:,} rows"
            yield Row(f"{what}: CPU seconds", cpu, "", f"{peak / 1e6:.0f} MB")
            budget = max(int(0.85 * peak), 10**7)
            cpu, peak = in_fresh_process(read_once, str(path), budget)
            outcome = "refused" if cpu is None else "read"
            yield Row(f"{what}: memory / a tight budget", peak / budget, "<= 1", outcome)


BENCHMARKS = [reading, reading_memory, every_format]
