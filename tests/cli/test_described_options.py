import json
from pathlib import Path

import numpy as np
import pytest

import widelimit as wl

NET, MEANS = wl.Network("relu", 3), 2 * np.eye(3, 60)
VARIANCES = np.arange(1.0, 101) ** -0.3


def printed_losses(run, options):
    return json.loads(run(f"forecast {options} --steps 0 10 inf --json").out)["test_loss"]


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ("--classes c.npz", wl.GaussianClasses(200, MEANS, [1, 1, 1.2], [0.5, 0.3, 0.2])),
        ("--sphere 1e6 30 0 0.5 0.5 --noise-var 0.1", wl.Sphere(10**6, 30, [0, 0.5, 0.5], 0.1)),
        (
            "--power-law 200 100 0.3",
            wl.GaussianRegression(200, VARIANCES / VARIANCES.mean(), np.full(100, 0.1)),
        ),
    ],
)
def test_each_option_gives_the_librarys_curve(run, options, data):
    np.savez("c.npz", N=[200], Means=MEANS, covariances=[1, 1, 1.2], priors=[0.5, 0.3, 0.2])
    expected = wl.forecast(NET, data, [0, 10, np.inf]).test_loss
    assert printed_losses(run, options) == pytest.approx(expected)


def test_scaling_has_no_limit_on_the_rows(run):
    found = json.loads(run("scaling --sphere 200 30 0 1 --rows 1e9 --widths 50 --json").out)
    assert found["learning_curve"]["method"] == "asymptotic"
    assert found["learning_curve"]["test_loss"][0] < 1e-6


def test_a_counted_width_is_not_called_infinite(run):
    printed = run("forecast --sphere 200 30 0 1 --depth 1 --width 50 --kernel ck").out
    assert "width=50" in printed
    assert "infinitely wide" not in printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--sphere 100 30", "at least one power"),
        ("--sphere 100 30 0 -1", "degree 1"),
        ("--sphere 100 30 1 --mixture 100 100 1", "one of --mixture"),
        ("--sphere 100 30 1 --target y", "leave it out with --sphere"),
        ("--mixture 100 100 1 --noise-var 1", "leave it out with --mixture"),
        ("IRIS --noise-var 1", "leave it out with a file"),
        ("--power-law 100 10.5 1", "P must be a whole number"),
        ("--power-law 100 10 -1", "ALPHA"),
        ("--classes IRIS", "not an .npz file"),
        ("--classes missing.npz", "missing.npz"),
        ("--classes misspelt.npz", "has an unknown array 'prior'"),
        ("--classes ragged.npz", "all the covariances one shape"),
    ],
)
def test_bad_descriptions(run, options, words):
    np.savez("misspelt.npz", n=9, means=MEANS, prior=[0.5, 0.3, 0.2])
    np.savez("ragged.npz", n=9, means=MEANS, covariances=np.array([1, [1, 2], 1], object))
    assert words in " ".join(run(f"forecast {options}", status=2).err.split())


def test_the_file_of_classes_is_never_overwritten(run):
    with Path("c.csv").open("wb") as file:
        np.savez(file, n=200, means=MEANS)
    run("forecast --classes c.csv --csv c.csv", status=2)
    assert np.load("c.csv")["n"] == 200


@pytest.mark.parametrize("options", ["--classes c.npz", "--power-law 60 9 1", "--sphere 60 9 0 1"])
def test_the_winners_code_makes_the_same_data(run, options, capsys):
    pytest.importorskip("torch")
    np.savez("c.npz", n=60, means=MEANS)
    printed = run(f"tune {options} --width 8 --depth 1 --epochs 1 --lr 0.001 0.01").out
    names = {"__name__": "__main__"}
    exec(printed[printed.index("import torch") :], names)
    assert names["data"].n == 60
    assert "test loss:" in capsys.readouterr().out
