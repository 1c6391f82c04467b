"""What the commands report by default: on random labels, and on public tables."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, data_file, sized

from widelimit._cli.main import main

ACTIVATIONS = "relu", "erf", "abs", "cos", "gelu"
FIRST_SEED = 1000
# For each table: its folder's variable, its options, and the score to beat. That is the least test
# score of the network without biases, on a split that ignores repeats and keeps ids as features.
PUBLIC = {
    "iris.csv": ("TABLES", "", 0.1331),
    "iris.data": ("TABLES", "", 0.1331),
    "sonar.csv": ("TABLES", "", 0.09072),
    "ionosphere.csv": ("TABLES", "", 0.07276),
    "heart_scale": ("TABLES", "", 0.2),
    # That split leaks on the 240 repeated wines, and scores 0.317. This is without them.
    "winequality-red.csv": ("TABLES", "", 0.4277),
    "breast-cancer-wisconsin.data": ("TABLES", "--missing drop", 0.02034),
    "diamonds.csv.gz": ("TABLES", "--target price", 2.05e05),
    "breast-cancer-wisc-diag/breast-cancer-wisc-diag_R.dat": ("UCI_FOLDS", "", 0.03447),
    "conn-bench-sonar-mines-rocks/conn-bench-sonar-mines-rocks_R.dat": ("UCI_FOLDS", "", 0.09072),
    "glass/glass_R.dat": ("UCI_FOLDS", "", 0.31),
    "wine/wine_R.dat": ("UCI_FOLDS", "", 0.05273),
    "mnist_5k.csv.gz": ("MNIST", "", 0.08874),
}


def random_table(rng):
    """A table with any of repeats, groups and a sorted id, and the error rate of chance."""
    classes, subjects = rng.choice([2, 2, 3]), 6 * rng.integers(10, 30)
    repeats, groups, numbered = rng.random(3) < 0.5
    X, y = rng.normal(size=(subjects, rng.integers(2, 12))), np.arange(subjects) % classes
    subject = np.repeat(np.arange(subjects), rng.integers(3, 6) if groups else 1)
    X = X[subject] + 0.05 * rng.normal(size=X[subject].shape)
    frame = pd.DataFrame(X.round(4)).add_prefix("x")
    if groups:
        frame["patient_id"] = 5000 + rng.permutation(subjects)[subject]
    frame["kind"] = np.array(list("abc"))[y[subject]]
    if repeats:
        frame = pd.concat([frame, frame.sample(frac=1, replace=True, random_state=rng)])
    frame = frame.sample(frac=1, random_state=rng)
    if numbered:
        frame = frame.sort_values("kind", kind="stable")
        frame.insert(0, "id", np.arange(len(frame)))
    return frame, 1 - 1 / classes


def random_command(rng):
    """A forecast of up to 30 networks, sometimes in folds, or else a search of up to 30."""
    activations = " ".join(ACTIVATIONS[: rng.integers(1, 6)])
    depths = " ".join(map(str, range(1, rng.integers(2, 8))))
    if rng.random() < 0.2:
        rates = f"0.003:0.1:{rng.integers(1, 7)}"
        return f"tune --activation {activations} --depth 1 --width 16 --epochs 8 --lr {rates}"
    folds = "--folds 3" if rng.random() < 0.25 else ""
    return f"forecast --activation {activations} --depth {depths} --subtract-init {folds}"


def reported(path, command):
    """The best score that a command reports, and its margin."""
    name, *options = command.split()
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = main([name, str(path), *options, "--json", "--no-trees"])
    assert status == 0, said.getvalue()
    found = json.loads(printed.getvalue())
    return tuple((found[0] if isinstance(found, list) else found)["best"].values())


def random_labels():
    gaps, margins = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + sized(200, 10)):
        rng = np.random.default_rng(seed)
        frame, chance = random_table(rng)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := Path(folder, "table.csv"), index=False)
            error, margin = reported(path, random_command(rng))
        gaps.append(error - chance)
        margins.append(margin)
    stderr = np.std(gaps, ddof=1) / len(gaps) ** 0.5
    detail = f"{100 * np.mean(gaps):+.2f} ± {100 * stderr:.2f} points, over {len(gaps)} tables"
    what = "Reported error on random labels: standard errors from chance"
    yield Row(what, abs(np.mean(gaps)) / stderr, "<= 2", detail)
    yield Row("Its margin covers chance, %", 100 * np.mean(np.abs(gaps) <= margins), ">= 90")


def public_tables():
    with tempfile.TemporaryDirectory() as folder:
        for name, (variable, options, to_beat) in list(PUBLIC.items())[: sized(None, 3)]:
            path = data_file(variable, ".", name)
            if name.startswith("diamonds"):  # all its rows take minutes
                frame, path = pd.read_csv(path), Path(folder, "diamonds.csv")
                frame.sample(4000, random_state=0).to_csv(path, index=False)
            score, margin = reported(path, f"forecast {options}")
            detail = f"{score:.3g} ± {margin:.2g}, against {to_beat:.3g}"
            what = f"{Path(name).name}: the default score's rise over the plain one's, in margins"
            yield Row(what, (score - to_beat) / margin, "<= 1", detail)


BENCHMARKS = [random_labels, public_tables]
