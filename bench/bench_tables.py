"""Reading tables, as the command line does."""

import contextlib
import io
import json
import tempfile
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


BENCHMARKS = [reading, reading_memory]
