import pickle

import pytest
from oracles import random_data

import widelimit as wl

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
    lines = found.plot().lines
    assert lines[0].get_xdata().tolist() == [r.lr for r in recipes[:-1]]


def test_edges_and_ties_are_told(data):
    with pytest.warns(wl.RegimeWarning, match="0.001, is the highest on the grid"):
        wl.tune(NET, data, rates(1e-5, 1e-4, 1e-3))
    with pytest.warns(wl.RegimeWarning, match="edge of stability: 10 diverges"):
        wl.tune(NET, data, rates(1e-4, 1e-2, 10))
    assert "cannot be told apart" in repr(wl.tune(NET, data, rates(0.01, 0.0101)))
    assert "cannot be told apart" not in repr(wl.tune(NET, data, rates(0.01, 1e-5)))


@quietly
def test_when_everything_diverges_there_is_no_best(data):
    found = wl.tune([NET, wl.MLP(width=[30])], data, rates(10, 30))
    assert [each.diverged for each in found] == [True] * 4
    with pytest.raises(wl.DivergenceError, match="even at lr=10"):
        assert found.best
