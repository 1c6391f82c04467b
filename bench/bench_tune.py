"""The rates that `tune` picks, against real PyTorch runs at every rate."""

import subprocess
import sys
import warnings

import numpy as np
import real_runs
from harness import Row, data_file, seconds, sized, timed
from recipe_cases import problem, seconds_of_real_run, some

import widelimit as wl

TABLES = {
    "breast-cancer-wisconsin.data": ["--missing", "drop", "--drop", "1"],
    **{
        name: [] for name in ("heart_scale", "ionosphere.csv", "iris.csv", "iris.data", "sonar.csv")
    },
    "winequality-red.csv": [],
}


def tune_choice():
    for name, real in some(real_runs.saved("rate"), 1):
        case = real_runs.DEFAULTS | real["case"]
        problems = [problem(case | {"lr": lr}) for lr in real["rates"]]
        (module, data, _), recipes = problems[0], [each[2] for each in problems]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [timed(wl.tune, module, data, recipes, seed=s) for s in range(sized(5, 1))]
        lowest = (loss or np.inf for loss in real["lowest_test_loss"])
        losses = dict(zip(real["rates"], lowest, strict=True))
        picked, best = [ranking.best.recipe.lr for _, ranking in found], min(losses, key=losses.get)
        slowest = max(took for took, _ in found)
        detail = f"picked {picked}; the best is {best:g}; at most {seconds(slowest)}"
        excess = 100 * (max(losses[lr] for lr in picked) / losses[best] - 1)
        yield Row(f"tune, {name}: real loss above the best rate's, in %", excess, "<= 5", detail)
        if name == "diamonds":
            one_run = seconds_of_real_run("reference", name)
            detail = f"{seconds(slowest)} / {seconds(one_run)}"
            yield Row(f"tune, {name}: its time / one real run", slowest / one_run, "<= 0.5", detail)


def tune_tables():
    for name, options in some(TABLES, 1):
        command = [
            sys.executable,
            "-m",
            "widelimit",
            "tune",
            data_file("TABLES", ".", name),
            *options,
        ]
        took, done = timed(subprocess.run, command, check=True, capture_output=True, text=True)
        if "model = nn.Sequential(" not in done.stdout:
            raise AssertionError(f"no winner was printed for {name}")
        yield Row(f"widelimit tune {name}: seconds", took, "<= 60")


BENCHMARKS = [tune_choice, tune_tables]
