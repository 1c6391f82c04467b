import csv
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import AWKWARD_NAMES
from sklearn.datasets import load_iris

import widelimit as wl


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_mixture_json_is_the_library_curve(run):
    printed = run(
        "forecast --mixture 5200 5000 32 --activation sin --depth 3 --centered --steps 0,50 inf "
        "--lr 0.01 --json --plot p.png"
    )
    expected = wl.forecast(
        wl.Network("sin", 3, centered=True),
        wl.GaussianMixture(5200, 5000, 32),
        [0, 50, np.inf],
        lr=0.01,
    )
    assert json.loads(printed.out, parse_constant=pytest.fail) == expected.to_dict()
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_file_summary_and_outputs(run):
    text = " ".join(
        run("forecast IRIS --bias-std 0.5 --csv c.csv --predictions y.csv --plot p.svg").out.split()
    )
    for fact in (
        "150 rows",
        "120 to train, 30 to test",
        "3 classes",
        "standardised",
        "NTK parameterisation",
        "largest stable",
        "the other half's choice",
        "falls to 1%",
    ):
        assert fact in text
    data = (
        wl.Dataset(load_iris().data, AWKWARD_NAMES[load_iris().target]).split(0.2, 0).standardized()
    )
    curve = wl.forecast(wl.Network("relu", 3, bias_std=0.5), data)
    np.testing.assert_allclose(
        [float(row["test_loss"]) for row in rows("c.csv")], curve.test_loss, rtol=1e-9
    )
    predictions = rows("y.csv")
    assert [row["actual"].lstrip("'") for row in predictions] == [
        AWKWARD_NAMES[load_iris().target[int(row["row"]) - 2]] for row in predictions
    ]
    assert {row["predicted"] for row in predictions} == {"'=1+1", "$a_$", "plain"}
    assert np.mean([row["actual"] != row["predicted"] for row in predictions]) == pytest.approx(
        curve.ensemble_error[curve.test_loss.argmin()]
    )


def test_comparison_and_blind_network(run):
    printed = run(
        "forecast --mixture 300 200 4 --activation cos leaky_relu:0.1 --depth 1 2 --centered "
        "--plot p.png"
    )
    assert [
        printed.out.count(f"{name} × {depth}")
        for name in ("cos", "leaky_relu(0.1)")
        for depth in (1, 2)
    ] == [1] * 4
    assert printed.err.count("cannot learn") == 2


def test_train_beside_its_forecast(run):
    real, expected = json.loads(
        run(
            "train IRIS --depth 1 --width 2048 --steps 40 --repeats 2 --subtract-init --forecast "
            "--json --plot p.png --predictions y.csv"
        ).out
    )
    assert (real["method"], expected["method"]) == ("train", "kernel")
    np.testing.assert_allclose(real["train_loss"], expected["train_loss"], rtol=0.1)
    assert len(rows("y.csv")) == 30


def test_a_dependencys_notice_is_neither_shown_nor_raised(run, monkeypatch):
    def notice(_):
        warnings.warn("This will change", FutureWarning, stacklevel=1)

    monkeypatch.setattr("widelimit._cli.info.run", notice)
    for action in "always", "error":
        with warnings.catch_warnings(action=action):
            assert run("info").err == ""


def test_risk(run):
    assert "inf" in run("risk").out
    run(
        "risk second_layer --gamma1 0.5 2 --gamma2 0.2:3:15 --ridge best --simulate 100 --csv "
        "r.csv --plot r.png"
    )
    table = pd.read_csv("r.csv")
    np.testing.assert_allclose(
        table["total"],
        wl.two_layer.risk(
            "second_layer", "relu", table["gamma1"], table["gamma2"], ridge=table["ridge"]
        ).total,
    )
    simulated = table.dropna()
    assert len(simulated) == 20
    np.testing.assert_allclose(simulated["simulated_total"], simulated["total"], rtol=0.2)
    found = json.loads(
        run("risk lazy_paired --time 0.1:100:4:log --simulate 40 --repeats 2 --json").out
    )
    assert found["total"] == pytest.approx(
        wl.two_layer.risk("lazy_paired", "relu", 0.5, time=[0.1, 1, 10, 100]).total
    )
    assert len(found["simulated"]["total"]) == 4


def test_info(run):
    text = run("info").out
    assert wl.__version__ in text
    assert wl._core.instruction_set() in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast", "either a data file"),
        ("forecast absent.csv", "Cannot read absent.csv"),
        ("forecast IRIS --target e", "one of: a, b, c, d, kind"),
        ("forecast IRIS --steps -3", "steps"),
        ("forecast IRIS --depth deep", "--depth takes numbers"),
        ("forecast IRIS --method asymptotic", "--method kernel"),
        ("forecast IRIS --csv IRIS", "would overwrite"),
        ("forecast IRIS --plot nowhere/p.png", "cannot be written"),
        ("forecast IRIS --plot p.txt", "must end in"),
        ("forecast IRIS --memory 1kB", "--memory"),
        ("forecast IRIS --colour red", "unrecognized"),
        ("forecast --mixture 10 10 1 --target a", "is for a file"),
        ("train IRIS --lr 1000", "diverged at step"),
        ("risk vanishing", "simulate"),
        ("risk --repeats 3", "Add --simulate"),
        ("forecast IRIS --sheet one", "--sheet does nothing"),
        ("forecast IRIS --categorical kind", "--categorical kind does nothing"),
        ("risk --gamma1 1:inf", "not a range"),
        ("reproduce ba-10 --out figures", "'du-1a'"),
    ],
)
def test_bad_input_is_one_message_and_status_2(command, message, run):
    printed = run(command, status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_a_missing_extra_is_explained(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in run("forecast IRIS --plot p.png", status=2).err


def test_a_failed_write_leaves_the_old_file(run, monkeypatch):
    Path("c.csv").write_text("old")

    def full_disk(self, content):
        self.write_text("part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert "No space" in run("forecast IRIS --csv c.csv", status=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["$x_$.csv", "c.csv"]
    assert Path("c.csv").read_text() == "old"


def test_standardised_targets_let_large_ones_train(run):
    X = np.random.default_rng(0).standard_normal((100, 3))
    np.savetxt("prices.csv", np.c_[X, 5e4 + 1e3 * X[:, 0]], delimiter=",")
    command = "train prices.csv --depth 1 --predictions out.csv"
    assert "--standardize-target" in run(f"{command} --no-standardize-target", 2).err
    run(command)
    places, actual, predicted = np.loadtxt("out.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(actual, 5e4 + 1e3 * X[places.astype(int) - 1, 0])
    assert np.abs(predicted - actual).mean() < 200


def test_risk_simulates_where_no_formula_applies(run):
    command = "risk vanishing --gamma1 0.5 --json"
    assert "--simulate" in run(command, 2).err
    assert list(json.loads(run(f"{command} --simulate 20 --repeats 2").out)) == ["simulated"]


def test_arguments_are_named_as_options_and_the_users_text_is_left_alone(run):
    assert "--weight-std must be" in run("forecast IRIS --weight-std -1", 2).err
    assert "use --forecast kernel" in run("train IRIS --forecast asymptotic", 2).err
    assert "--target weight_std is not" in run("forecast IRIS --target weight_std", 2).err


def test_scales_for_each_layer_and_the_readout_alone(run):
    command = "forecast --mixture 300 200 4 --depth 2 --weight-std 1,2,3 --kernel ck --json"
    net = wl.Network("relu", weight_std=[1, 2, 3])
    expected = wl.forecast(net, wl.GaussianMixture(300, 200, 4), kernel="ck")
    assert json.loads(run(command).out) == expected.to_dict()
