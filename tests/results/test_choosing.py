"""No reported score comes from the rows that chose it."""

import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl
from widelimit._descriptions.dataset import held_out_rows
from widelimit._results.curve import halves_of

NET = wl.Network("relu", 2, bias_std=0.5, width=2000)
STEPS = [0, 3, 30, 300]


def noise(rng, n=60, m=24):
    X, X_test = rng.normal(size=(n, 4)), rng.normal(size=(m, 4))
    return wl.Dataset(X, np.arange(n) % 2, X_test, np.arange(m) % 2)


def on_rows(data, rows):
    return wl.Dataset(
        data.X, data.decode(data.y), data.X_test[rows], data.decode(data.y_test[rows])
    )


RECIPE = wl.Recipe(lr=0.01, epochs=3, batch_size=16)
CURVES = {
    "dense": lambda data: wl.forecast(NET, data, STEPS, subtract_init=True),
    "lanczos": lambda data: wl.forecast(
        NET, data, STEPS, subtract_init=True, solver="lanczos", rtol=1e-9
    ),
    "descent": lambda data: wl.train(
        wl.Network("erf", 1, width=9, bias_std=1), data, STEPS, repeats=2
    ),
    "recipe": lambda data: wl.train(wl.MLP(width=[9]), data, recipe=RECIPE, repeats=2),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_score_is_that_of_each_half_at_the_step_that_the_other_chose(name, rng):
    data = noise(rng)
    first = held_out_rows(data).halves() > 0
    one, other = (CURVES[name](on_rows(data, rows)) for rows in (first, ~first))
    whole = CURVES[name](data)
    for field in "test_loss", "test_error":
        assert_near(2 * halves_of(whole, field)[0], [getattr(c, field) for c in (one, other)], 1e-5)
    expected = one.test_error[other.test_loss.argmin()] + other.test_error[one.test_loss.argmin()]
    assert wl.assess(whole, data, trees=False).score == pytest.approx(expected / 2)


def test_the_halves_of_one_networks_error_are_exact_too(rng):
    data = noise(rng)
    half = wl.forecast(NET, on_rows(data, held_out_rows(data).halves() > 0), STEPS)
    assert_near(
        2 * halves_of(wl.forecast(NET, data, STEPS), "test_error")[0, 0], half.test_error, 1e-6
    )


def test_the_best_of_many_networks_scores_chance_on_random_labels(rng):
    names = "relu", "erf", "abs", "cos"
    nets = [
        wl.Network(name, depth, bias_std=0.5, weight_std=2) for name in names for depth in (1, 4)
    ]
    reported, least = [], []
    for _ in range(40):
        data = noise(rng)
        curves = [wl.forecast(net, data, [1, 10, 100, 1000], subtract_init=True) for net in nets]
        reported.append(wl.assess(curves, data, trees=False).score)
        least.append(min(each.test_error[each.test_loss.argmin()] for each in curves))
    stderr = np.std(reported) / len(reported) ** 0.5
    assert np.mean(least) < 0.5 - 3 * stderr < np.mean(reported) < 0.5 + 3 * stderr


def test_the_winner_of_tune_is_scored_on_the_other_halfs_candidate_and_epoch(rng):
    nets = [wl.MLP(name, 1, width=8) for name in ("relu", "tanh", "sin", "abs")]
    ranking = wl.tune(nets, noise(rng, m=12), wl.Recipe(lr=0.1, epochs=8), rtol=0.3)
    one, other = np.hstack([halves_of(each.curve, "test_loss")[0] for each in ranking])
    assert ranking.best.test_loss == pytest.approx(one[other.argmin()] + other[one.argmin()])
    assert ranking.best.test_loss > ranking.best.curve.test_loss.min()
    assert ranking.to_frame()["test_loss"].is_monotonic_increasing


def test_one_test_row_chooses_nothing_for_itself(rng):
    X = rng.normal(size=(31, 3))
    data = wl.Dataset(X[:30], rng.normal(size=30), X[30:], [0.0])
    curve = wl.forecast(NET, data, STEPS, subtract_init=True)
    assert wl.assess(curve, data, trees=False).score == pytest.approx(curve.test_loss[-1])


@pytest.mark.parametrize("options", [{}, {"discrete": True}, {"reduction": "mean", "lr": 0.3}])
def test_predict_stops_before_it_fits_noise(options, rng):
    X, new = rng.normal(size=(200, 3)), rng.normal(size=(200, 3))
    data = wl.Dataset(X, X[:, 0] + rng.normal(size=200))
    chosen, last = (wl.predict(NET, data, new, step, **options) for step in (None, np.inf))
    assert np.mean((chosen - new[:, 0]) ** 2) < 0.15 < np.mean((last - new[:, 0]) ** 2) / 2


def test_predict_says_when_an_offset_swamps_the_targets(rng):
    X = rng.normal(size=(60, 3))
    data = wl.Dataset(X, 1000 + X[:, 0])
    with pytest.warns(wl.RegimeWarning, match="standardized"):
        wl.predict(NET, data, X)
    centred = data.standardized(targets=True)
    assert_near(centred.decode(wl.predict(NET, centred, centred.X)) - 1000, X[:, 0], 0.05)
