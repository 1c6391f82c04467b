from pathlib import Path

import pandas as pd
import pytest

import widelimit as wl
from widelimit._reproduce import deep, two_layer


def test_reproduce_draws_everything_and_resumes(run, monkeypatch):
    monkeypatch.setitem(deep.SIZES, False, (40, 500, 30))
    monkeypatch.setitem(two_layer.SIZES, False, two_layer.Sizes(40, 2, 20, 2, (4,)))
    simulate, calls = two_layer.simulate, []

    def interrupted(*args, **kwargs):
        calls.append((args[:4], kwargs))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return simulate(*args, **kwargs | ({} if args[0] == "second_layer" else {"time": 1}))

    monkeypatch.setattr(two_layer, "simulate", interrupted)
    run("reproduce --out figures", status=130)
    run("reproduce --out figures")
    assert calls[3] == calls[2]
    assert calls.count(calls[0]) == 1
    assert (
        len(list(Path("figures").glob("*.png"))) == len(list(Path("figures").glob("*.csv"))) == 13
    )
    theory = pd.read_csv("figures/ba-5.csv").query(
        "kind == 'theory' and series == 'γ₁ = 0.5' and x == 2"
    )
    assert theory["y"].tolist() == pytest.approx([16 / 25])


def test_the_vanishing_paths_stay_in_the_linear_regime(run, monkeypatch):
    ratios = []

    def compared(model, activation, *sizes, **options):
        found = wl.two_layer.simulate(model, activation, *sizes, **options)
        if model == "vanishing":  # on the same draw, since one draw scatters about the formula
            linear = wl.two_layer.simulate(model, "linear", *sizes, **options)
            ratios.append(float(found.total / linear.total))
        return found

    monkeypatch.setattr(two_layer, "simulate", compared)
    run("reproduce ba-4 --out figures")
    assert ratios == pytest.approx([1], rel=0.02)


def test_the_cosine_network_that_is_meant_not_to_learn_draws_no_warning(run, monkeypatch):
    monkeypatch.setitem(deep.SIZES, False, (160, 500, 30))
    assert "biases" not in run("reproduce du-1a --out figures").err
