import importlib
import os
import shlex
import warnings
from pathlib import Path
from unittest import mock

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from helpers import AWKWARD_NAMES
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits, load_iris

import widelimit as wl
from widelimit._cli.main import main
from widelimit._copies import planner
from widelimit._runtime.notices import NOTICES
from widelimit._theory import validity

# CONTRIBUTING.md gives the long run, which sets HYPOTHESIS_EXAMPLES.
settings.register_profile(
    "widelimit",
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("widelimit")
os.environ["MPLBACKEND"] = "Agg"
os.environ.pop("WIDELIMIT_BACKEND", None)


@pytest.fixture(scope="session", autouse=True)
def record_no_notices():
    """`pytest.warns` and `recwarn` would list a dependency's notices among our own warnings."""
    start_recording = pytest.WarningsRecorder.__enter__

    def start_without_notices(recorder):
        start_recording(recorder)
        for category in NOTICES:
            warnings.simplefilter("ignore", category)
        return recorder

    with mock.patch.object(pytest.WarningsRecorder, "__enter__", start_without_notices):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    return wl.Dataset(*load_digits(return_X_y=True)).split(0.2, seed=0).standardized()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Calls the command in an empty folder, where IRIS stands for a table with awkward names."""
    iris = load_iris()
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(iris.data, columns=list("abcd")).assign(kind=AWKWARD_NAMES[iris.target]).to_csv(
        "$x_$.csv", index=False
    )

    def call(command, status=0):
        found = main(shlex.split(command.replace("IRIS", "$x_$.csv")))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


@pytest.fixture
def bench_module(monkeypatch):
    """Imports a module of the benchmarks by its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    return importlib.import_module


@pytest.fixture(scope="module")
def closed_form_anywhere():
    """For tests of the closed form's arithmetic, at sizes where it is no good as a forecast."""
    limits = {"DIMENSION": 0, "ROWS_PER_SQUARE": np.inf, "SNR": np.inf, "SATURATION": np.inf}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in limits.items():
            patch.setattr(validity, "CLOSED_" + name, value)
        patch.setattr(validity, "FEWEST_ROWS", 0)
        patch.setattr(validity, "is_steep", lambda state, p: False)
        yield


@pytest.fixture
def high_precision():
    with mp.workdps(30):
        yield


@pytest.fixture
def only_copies(monkeypatch):
    """Problems small enough for a test would otherwise be trained for real, which is cheaper."""
    monkeypatch.setattr(planner, "FEWEST_REAL_RUNS", 10_000)
