import json
import pickle

import pytest
from oracles import random_data

import widelimit as wl
from widelimit._copies.forecast import Forecast

NET = wl.MLP(width=[600])
quietly = pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")


def rates(*values, **options):
    return [wl.Recipe("sgd", lr=lr, epochs=5, batch_size=20, **options) for lr in values]


@pytest.fixture
def data(rng):
    return random_data(rng, n=100, m=100, outputs=1)


@quietly
def test_the_ranking_is_that_of_real_training(data):
    recipes = rates(1e-5, 1e-4, 3e-4, 1e-3, 1e-2, 10)
    found = wl.tune(NET, data, recipes)
    real = {r: wl.train(NET, data, recipe=r, repeats=8).test_loss.min() for r in recipes[:-1]}
    assert [each.recipe for each in found] == [*sorted(real, key=real.get), recipes[-1]]
    assert found.best is found[0]
    assert found.best.test_loss == pytest.approx(min(real.values()), rel=0.1)
    assert (found.best.dropped, found[-2].dropped) == (False, True)
    assert (found[-1].diverged, found[-1].curve) == (True, None)
    assert found.to_frame()["lr"].tolist() == [each.recipe.lr for each in found]
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    plain = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert plain["candidates"][0]["curve"]["test_loss"] == found.best.curve.test_loss.tolist()
    lines = found.plot().lines
    assert lines[0].get_xdata().tolist() == [r.lr for r in recipes[:-1]]


def test_edges_and_ties_are_told(data):
    with pytest.warns(wl.RegimeWarning, match="0.001, is the highest on the grid"):
        wl.tune(NET, data, rates(1e-5, 1e-4, 1e-3))
    with pytest.warns(wl.RegimeWarning, match="edge of stability: 10 diverges"):
        wl.tune(NET, data, rates(1e-4, 1e-2, 10))
    assert "cannot be told apart" in repr(wl.tune(NET, data, rates(0.01, 0.0101)))
    assert "cannot be told apart" not in repr(wl.tune(NET, data, rates(0.01, 1e-5)))


def test_a_tie_at_the_edge_gives_no_advice(data):
    assert "Try" not in repr(wl.tune(NET, data, rates(0.01, 0.0101, 0.0102)))


def test_when_everything_diverges_there_is_no_ranking(data):
    with pytest.raises(wl.DivergenceError, match="even at lr=10"):
        wl.tune([NET, wl.MLP(width=[30])], data, rates(10, 30))


def test_two_lambdas_are_two_settings(data):
    recipes = [*rates(0.01, schedule=lambda share: 1), *rates(0.01, schedule=lambda share: 0.001)]
    found = wl.tune(NET, data, recipes)
    assert found.notes == ()
    labels = found.plot().get_legend_handles_labels()[1]
    assert {"schedule=<lambda>", "schedule=<lambda> #2"} <= set(labels)


@pytest.fixture
def ctrl_c_at_the_third(monkeypatch):
    improve, calls = Forecast.improve, []

    def interrupted(self, *arguments):
        calls.append(self)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return improve(self, *arguments)

    monkeypatch.setattr(Forecast, "improve", interrupted)


@pytest.mark.usefixtures("ctrl_c_at_the_third")
def test_ctrl_c_keeps_the_ranking_so_far(data):
    with pytest.raises(KeyboardInterrupt) as caught:
        wl.tune(NET, data, rates(1e-5, 1e-3, 1e-2))
    assert [each.recipe.lr for each in caught.value.ranking] == [1e-3, 1e-5]
    assert "2 of 3 candidates" in caught.value.ranking.notes[0]


@pytest.mark.usefixtures("ctrl_c_at_the_third")
def test_the_command_prints_the_ranking_so_far(run):
    printed = run("tune IRIS --lr 1e-4 1e-3 1e-2 --width 32 --depth 1 --epochs 2", status=130)
    assert "interrupted, with 2 of 3" in printed.out
