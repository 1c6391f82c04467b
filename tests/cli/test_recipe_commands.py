import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl

MIXTURE = "--mixture 60 8 2"


def test_options_name_the_arguments_of_the_network_and_the_recipe(run):
    options = "--optimizer SGD --lr 0.05 --momentum 0.9 --nesterov --weight-decay 0.01 --epochs 3 "
    options += "--batch-size 16 --schedule cosine --warmup 2 --loss mse --width 12 6 --init he "
    options += "--norm layer --dropout 0.1 --no-bias --activation elu --seed 4"
    net = wl.MLP("elu", width=[12, 6], init="he", norm="layer", dropout=0.1, bias=False)
    own = {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01, "schedule": "cosine"}
    recipe = wl.Recipe("sgd", lr=0.05, epochs=3, batch_size=16, warmup=2, loss="mse", **own)
    for command, function in ("train", wl.train), ("forecast", wl.forecast):
        expected = function(net, wl.GaussianMixture(60, 8, 2), recipe=recipe, seed=4).to_dict()
        found = json.loads(run(f"{command} {MIXTURE} {options} --json").out)
        assert found.pop("cost")["runs"] == expected.pop("cost")["runs"]  # the times differ
        assert found == expected


def test_defaults_summary_and_outputs(run):
    text = run("forecast IRIS --epochs 2 --rtol 0.3 --csv c.csv --plot p.png").out
    assert "MLP('relu', depth=3, width=1024)" in text
    assert "Recipe('adam', lr=0.001, epochs=2, batch_size=128)" in text
    assert "stop at epoch 2" in text
    assert [row["epoch"] for row in csv.DictReader(Path("c.csv").read_text().splitlines())] == list(
        "012"
    )
    command = "train IRIS --optimizer adam --lr 0.02 --width 32 --repeats 2 --forecast"
    assert "relu × 3, forecast" in run(f"{command} --predictions out.csv --plot p.png").out
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert np.mean([row["actual"] == row["predicted"] for row in rows]) > 0.85


def test_every_list_is_an_axis_of_tune(run):
    axes = "--lr 1e-2:1e-1 --width 16 12,6 --depth 1 3 --optimizer adam sgd --momentum 0.9"
    found = json.loads(run(f"tune IRIS {axes} --epochs 3 --json --csv c.csv --plot p.png").out)
    assert len(found) == len(Path("c.csv").read_text().splitlines()) - 1 == 3 * 3 * 2
    assert {each["lr"] for each in found} == {0.01, 0.03, 0.1}
    assert {(str(each["width"]), each["depth"]) for each in found} == {
        ("16", 1),
        ("16", 3),
        ("[12, 6]", 2),
    }
    losses = [each["test_loss"] for each in found]
    assert losses == sorted(losses)


@pytest.mark.parametrize(
    "options", ["", "--optimizer adamw --schedule cosine --warmup 3 --init he"]
)
def test_the_winner_is_pytorch_code_that_runs(options, run):
    torch = pytest.importorskip("torch")
    text, names = run(f"tune IRIS --width 32 --depth 1 --rtol 0.2 {options}").out, {}
    exec(text[text.index("# The best, in PyTorch") :], names)
    X = torch.randn(120, 4, generator=torch.Generator().manual_seed(0))
    names["train"](X, y := X[:, :3].argmax(1))
    assert (names["model"](X).argmax(1) == y).float().mean() > 0.8


@pytest.mark.parametrize(
    "options",
    [
        "IRIS --target a --standardize-target --drop b --seed 3 --lr 0.03 --epochs 30",
        "IRIS --target a --standardize-target --no-standardize --test-fraction 0.4 --lr 0.003",
        "IRIS --common-scale --loss mse --schedule cosine_after_warmup --warmup 9 --lr 0.01",
        "rows.csv --test new.csv --missing category --separator ; --dropout 0.3 --lr 0.01",
        "split.npz --test-fraction 0.3 --norm batch --lr 0.003",
    ],
)
def test_the_winners_code_goes_from_the_file_to_its_score(options, run, capsys, rng):
    torch = pytest.importorskip("torch")
    X = rng.normal(50, 20, (200, 3))
    y = X[:, 0] + rng.normal(0, 10, 200) > 50
    frame = pd.DataFrame({"u": X[:, 0], "town": rng.choice(["a", "b", None], 200), "y": y})
    frame.to_csv("rows.csv", sep=";", index=False)
    frame[::2].to_csv("new.csv", sep=";", index=False)
    np.savez("split.npz", X=X, y=y, X_test=X[:9], y_test=~y[:9])
    best = json.loads(
        run(f"tune {options} --width 64 --depth 1 --batch-size 32 --rtol 0.02 --json").out
    )[0]
    assert f"epochs={best['best_epoch']})" in best["code"]
    for seed in range(20):
        torch.manual_seed(seed)
        exec(best["code"], {"__name__": "__main__"})
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    noise = 2 * np.std(losses, ddof=1) / len(losses) ** 0.5
    assert abs(np.mean(losses) - best["test_loss"]) < 1.5 * np.hypot(best["error_bar"], noise)
    assert np.mean(losses) == pytest.approx(best["test_loss"], rel=0.1)


def test_the_table_of_tune_shows_the_error_bar_of_its_csv_and_names_both_margins(run):
    text = run("tune IRIS --target a --width 32 --depth 1 --lr 0.01 --rtol 0.02 --csv c.csv").out
    bar = float(next(csv.DictReader(Path("c.csv").read_text().splitlines()))["error_bar"])
    in_table, in_summary = map(float, re.findall(r"± ([\d.]+)", text)[:2])
    assert in_table == pytest.approx(bar, rel=0.25)
    assert in_summary > in_table
    assert "± is the forecast's own error" in " ".join(text.split())
    assert "Below the table, ±" in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forecast IRIS --dropout 0.1", "--dropout is for a recipe"),
        ("forecast IRIS --epochs 2 --bias-std 0", "--bias-std does not go with a recipe"),
        ("forecast IRIS --epochs 2 --steps 5", "--steps does not go with a recipe"),
        ("forecast IRIS --epochs 2 --bias-std 1", "--bias-std does not go"),
        ("forecast IRIS --epochs 2 --momentum 0.9", "--momentum is not a setting of adam"),
        ("forecast IRIS --epochs 2 --predictions p.csv", "widelimit train"),
        ("train IRIS --optimizer sgd --lr 100 --loss mse", "Try --lr 10"),
        ("tune IRIS --lr 0:1", "--lr must be"),
        ("tune IRIS --test-fraction 0", "--test-fraction"),
        ("tune IRIS --width 8,8 --depth 3", "fits no --width"),
    ],
)
def test_no_option_is_ignored(command, message, run):
    assert message in run(command, status=2).err
