"""What a forecast reports of its cost, and how it keeps to a limit on the time."""

import json
import logging
import types

import numpy as np
import pytest
from oracles import random_data

import widelimit as wl
from widelimit._copies import timer
from widelimit._copies.recipe_runner import RecipeRunner
from widelimit._runtime import threads
from widelimit._training.recipe_runs import RecipeTraining

NET, RECIPE = wl.MLP(depth=2, width=8192), wl.Recipe(lr=2e-5, epochs=3, batch_size=16)


@pytest.fixture
def data(rng):
    return random_data(rng, n=64, classes=3)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in training, at a billion operations a second, on one thread."""
    now, curves = types.SimpleNamespace(seconds=0.0, slowdown=1), RecipeTraining.curves
    for module in timer, threads:
        monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=lambda: now.seconds))

    def timed_curves(self, numbers):
        found = curves(self, numbers)
        now.seconds += now.slowdown * self.arithmetic.of_stack(len(numbers)) / 1e9
        return found

    monkeypatch.setattr(RecipeTraining, "curves", timed_curves)
    with wl.config(threads=1):
        yield now


def test_cost_has_the_time_the_runs_and_one_real_run(data, clock):
    cost = wl.forecast(NET, data, recipe=RECIPE).cost
    assert cost.seconds == clock.seconds
    assert list(cost.runs)[:3] == [64, 128, 256]
    assert cost.real_seconds > 2 * cost.seconds
    assert json.loads(json.dumps(cost.to_dict()))["runs"]["64"] == cost.runs[64]


def test_a_narrow_copy_may_diverge_where_wider_ones_do_not(data, monkeypatch):
    curves = RecipeTraining.curves

    def fragile(self, numbers):
        if self.task.width == 64:
            raise wl.DivergenceError("too narrow")
        return curves(self, numbers)

    expected = wl.forecast(NET, data, recipe=RECIPE, rtol=0.5)
    monkeypatch.setattr(RecipeTraining, "curves", fragile)
    curve = wl.forecast(NET, data, recipe=RECIPE, rtol=0.5)
    assert curve.cost.real_seconds > 0
    assert np.all(np.abs(curve.test_loss - expected.test_loss) < curve.error_bar["test_loss"])


def test_only_runs_have_a_cost(data):
    net, mixture = wl.Network("erf", 1, width=130), wl.GaussianMixture(130, 130, 1)
    assert wl.forecast(wl.Network("erf", 1), mixture, 3).cost is None
    assert wl.train(net, mixture, 3, repeats=2).cost.runs == {130: 2}
    assert len(wl.forecast(net, mixture, 3, method="scale_model", rtol=0.5).cost.runs) == 2


def test_seconds_bound_a_forecast_whose_rtol_would_not(data, clock):
    short = wl.forecast(NET, data, recipe=RECIPE, rtol=1e-4, seconds=8)
    long = wl.forecast(NET, data, recipe=RECIPE, rtol=1e-4, seconds=60)
    assert short.cost.seconds <= 8 < 30 < long.cost.seconds <= 60
    assert long.error_bar["test_loss"][1:].mean() < short.error_bar["test_loss"][1:].mean()


def test_runs_stop_at_the_deadline_when_the_machine_slows(data, clock, monkeypatch, caplog):
    run = RecipeRunner.run

    def slowing(self, wanted):
        yield from run(self, wanted)
        clock.slowdown = 30

    monkeypatch.setattr(RecipeRunner, "run", slowing)
    monkeypatch.setattr("widelimit._copies.planner.WIDEN_ABOVE", 9)
    with caplog.at_level(logging.INFO, "widelimit"):
        curve = wl.forecast(NET, data, recipe=RECIPE, rtol=1e-4, seconds=30)
    assert "The time is up" in caplog.text
    assert np.isfinite(curve.test_loss).all()


def test_too_few_seconds_are_refused_before_any_run(data, clock, monkeypatch):
    monkeypatch.setattr(RecipeRunner, "run", None)
    with pytest.raises(
        wl.InputError, match=r"seconds=0.5 is too short.* would take about \d"
    ) as caught:
        wl.forecast(NET, data, recipe=RECIPE, seconds=0.5)
    assert caught.value.argument == "seconds"
    with pytest.raises(wl.InputError, match="each of 9 candidates would take about"):
        wl.tune(NET, data, [RECIPE] * 9, seconds=5)


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
def test_seconds_bound_a_search(data, clock):
    recipes = [wl.Recipe(lr=lr, epochs=3, batch_size=16) for lr in (1e-7, 1e-6, 2e-5)]
    found = wl.tune(NET, data, recipes, rtol=1e-4, seconds=40)
    assert 20 < found.cost.seconds <= 40
    assert found.best.recipe.lr == 2e-5


def test_seconds_bound_the_copies_of_a_mixture():
    problem = wl.Network("erf", 1, width=130), wl.GaussianMixture(130, 130, 1), 5
    curve = wl.forecast(*problem, method="scale_model", rtol=1e-5, seconds=2)
    assert 4 <= min(curve.cost.runs.values()) < 2000


@pytest.mark.parametrize("options", [{}, {"method": "kernel"}])
def test_seconds_are_refused_where_no_copies_train(options):
    with pytest.raises(wl.InputError, match="seconds limits the training of copies"):
        wl.forecast(wl.Network("erf", 1), wl.GaussianMixture(130, 130, 1), seconds=5, **options)


def test_the_progress_bar_has_an_end(data, capsys):
    with wl.config(progress=True):
        wl.forecast(NET, data, recipe=RECIPE)
    assert "Forecast:   0%" in capsys.readouterr().err


def test_the_command_shows_its_cost_and_with_verbose_its_reasons(run):
    command = "forecast IRIS --optimizer adam --lr 1e-5 --epochs 2 --width 8192 --depth 2"
    printed = run(f"{command} --verbose --seconds 600")
    assert "where one real run would take about" in " ".join(printed.out.split())
    assert "Runs: 12 of width 64, 8 of width 128, 4 of width 256, for a first" in printed.err
    assert "Dense solver on 120 rows" in run("forecast IRIS --verbose").err
    assert "solver" not in run("forecast IRIS").err
    assert "--seconds 1e-06 is too short" in run(f"{command} --seconds 1e-6", status=2).err
