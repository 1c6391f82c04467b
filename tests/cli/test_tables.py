"""Files that were misread or refused, and messages whose advice must work when it is followed."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit._cli.main import main

TABLES = Path(__file__).parents[1] / "data" / "tables"


@pytest.fixture
def forecast(run):
    """Gives what the command prints and warns of, each on one line."""
    shutil.copytree(TABLES, ".", dirs_exist_ok=True)

    def call(options, status=0):
        return [" ".join(text.split()) for text in run(f"forecast {options}", status)]

    return call


@pytest.mark.parametrize(
    ("options", "facts"),
    [
        ("features.npy --labels labels.npy", ["features 4,", "3 classes"]),
        ("test_data_keys.npz", ["45 to train, 15 to test"]),
        ("test_data_keys.npz --folds 3", ["45 in 3 folds", "test arrays are not used"]),
        ("label_first.csv --target pixel3", ["column 'pixel3'"]),
        ("pandas_default.csv", ["nameless index"]),
        ("onehot.npz", [": regression", "--task classification makes them 3 classes"]),
        ("onehot.npz --task classification", ["3 classes (0, 1, 2)", "test error"]),
        ("nfd_category.csv", ["one-hot encoded into 2"]),
        ("dots.data --test dots.test", ["45 to train, 15 to test", "2 classes", "the dot"]),
        ("commented.arff", ["60 rows", "features 3,", "2 classes"]),
        ("features.csv --labels labels.csv", ["12 rows", ": regression"]),
        ("table.mat", ["60 rows"]),
    ],
)
def test_the_summary_says_what_was_read(options, facts, forecast):
    summary = forecast(options)[0]
    assert [fact for fact in facts if fact not in summary] == []


def test_unused_arrays_are_named(forecast):
    np.savez("more.npz", **np.load("test_data_keys.npz"), weights=np.ones(45))
    assert "arrays not used: weights" in forecast("more.npz")[0]


def test_the_index_is_no_feature(forecast):
    pd.read_csv("pandas_default.csv", index_col=0).to_csv("plain.csv", index=False)
    pd.read_csv("plain.csv").set_axis(list("abcy"), axis=1).to_csv("named.csv")
    files = "plain.csv", "pandas_default.csv", "named.csv", "named.csv --drop 1"
    assert len({forecast(f"{file} --json")[0] for file in files}) == 1


def test_a_rare_pixel_is_not_magnified(forecast):
    apart, said = forecast("rare_pixel.npz --json")
    common, _ = forecast("rare_pixel.npz --json --common-scale")
    assert "held at that distance" in " ".join(said.split())
    assert max(json.loads(each)["test_loss"][-1] for each in (apart, common)) < 1


@pytest.mark.parametrize("steer", ["\x1b[2J", "\x9b2J", "\u202e", "\x7f"])
def test_the_users_text_cannot_steer_the_terminal(steer, run):
    name = f"t{steer}.csv"
    frame = FRAME.assign(y=[f"{steer}good", "bad"] * 20, b=list("uuvv") * 10)
    frame = frame.rename(columns={"a": f"a{steer}"})
    frame.to_csv(name, index=False)
    frame.assign(b=f"w{steer}", **{f"c{steer}": 1}).to_csv("test.csv", index=False)
    for options, status in ("--test test.csv", 0), ("--target none", 2), (f"--{steer}", 2):
        printed = "".join(run(f"forecast {name} --depth 1 --steps 2 {options}", status))
        assert steer[0] not in printed
        assert ascii(steer)[1:-1] in printed
    data = wl.Dataset.from_file(name)
    with pytest.raises(wl.InputError) as error:
        wl.Dataset.from_file(name, "none")
    with pytest.warns(wl.RegimeWarning) as caught:
        data.encode(frame.assign(b=steer + "w"))
    assert steer[0] not in " ".join([*data.notes, str(error.value), str(caught[0].message)])


RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(40, 2)).round(2), columns=["a", "b"]).assign(
    y=["p", "q"] * 20
)
IDS, WORDS = np.arange(40) + 1, [f"word {i}" for i in range(40)]
# Each has a fault, which is named in these words.
FAULTS = {
    "named like a target": FRAME.rename(columns={"y": "label"})[["label", "a", "b"]],
    "looks like an id": FRAME.rename(columns={"y": "kind"}).assign(id=IDS % 14),
    "left out as ids": FRAME.assign(a=IDS),
    "column(s) 'customer id'": FRAME.assign(a=IDS).rename(columns={"a": "customer id"}),
    "column(s) '-n'": FRAME.assign(a=IDS).rename(columns={"a": "-n"}),
    'column(s) "it\'s"': FRAME.assign(a=IDS).rename(columns={"a": "it's"}),
    "column(s) '2'": FRAME.assign(a=IDS).rename(columns={"a": "2"}),
    "column(s) 'b' (": FRAME.assign(a=IDS).rename(columns={"a": "b"}),
    "column(s) 'b (2)'": FRAME.assign(b=IDS).rename(columns={"a": "b"}),
    "column(s) 'a\\x1b'": FRAME.assign(a=IDS).rename(columns={"a": "a\x1b"}),
    "free text": FRAME.assign(a=WORDS),
    "one unit": FRAME.assign(a=[f"{i % 7} {'kg' if i % 3 else 'lb'}" for i in IDS]),
    "looks like a total": FRAME.assign(a=[*FRAME.a[:-1].abs(), FRAME.a[:-1].abs().sum()]),
    "where numbers are expected": FRAME.assign(a=[*FRAME.a[:-1], "1..5"]),
    "is missing": FRAME.assign(a=[*FRAME.a[:-1], None]),
    "classes or amounts": FRAME.assign(y=IDS % 21),
    "different texts. Choose": FRAME.assign(y=WORDS),
    "has a single value": FRAME.assign(y=1),
    "decimals or thousands": FRAME.assign(a=["1,234", "2,500"] * 20, b=IDS % 7),
    "header or data": FRAME.set_axis(["1.5", "2.5", "kind"], axis=1),
    "gives the target away": FRAME.assign(a=[0.5, 1.5] * 20),
}
OFFER = re.compile(
    r"--(?:drop|keep|total-row|categorical|target|task|missing|decimal|header)[ =]"
    r"(?!and\b|or\b)((?:'[^']*'|\"[^\"]*\")+|[^\s,]*[^\s,.]|[.,])"
)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_piece_of_advice_removes_its_message(fault, run, capsys):
    FAULTS[fault].to_csv("t.csv", index=False)
    command = "forecast t.csv --depth 1 --bias-std 1 --steps 2"
    if fault == "column(s) '2'":
        command += " --header yes"
    main(shlex.split(command))
    printed = capsys.readouterr()
    messages = re.split(r"\n(?=\S)", printed.err + printed.out)
    (message,) = [text for each in messages if fault in (text := " ".join(each.split()))][:1]
    offers = [found[0] for found in OFFER.finditer(message)]
    assert offers
    for offer in offers:
        assert message not in " ".join("".join(run(f"{command} {offer}")).split())
