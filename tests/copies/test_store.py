"""`store=` and failing candidates in `wl.tune`. Programs are in pytorch/test_searches.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import widelimit as wl
from widelimit._copies.recipe_runner import RecipeRunner
from widelimit._results.grids import plain_settings

pytestmark = pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
FORMAT_1 = Path(__file__).parents[1] / "data" / "store-format-1.jsonl"
X = np.sin(np.arange(240.0) ** 2).reshape(60, 4)


def search(store, rates=(0.003, 0.03, 30), shift=0.0, **options):
    y = X[:, 0] + X[:, 1] ** 2 + shift
    data = wl.Dataset(X[:40], y[:40], X_test=X[40:], y_test=y[40:])
    recipes = [wl.Recipe("sgd", lr=lr, epochs=2, batch_size=20) for lr in rates]
    found = wl.tune(wl.MLP(width=[100]), data, recipes, store=store, **options)
    return found.to_frame()


class Runs(list):
    """The rate, width and number of each run that was made. Ctrl-C comes after `most` of them."""

    most = None


@pytest.fixture
def made(monkeypatch):
    run, made = RecipeRunner.run, Runs()

    def counted(self, wanted):
        for record in run(self, wanted):
            if len(made) == made.most:
                raise KeyboardInterrupt
            made.append((self.task.recipe.lr, *record.run))
            yield record

    monkeypatch.setattr(RecipeRunner, "run", counted)
    return made


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.jsonl"


def assert_alike(one, other):
    assert one["lr"].tolist() == other["lr"].tolist()
    np.testing.assert_allclose(one["test_loss"], other["test_loss"], rtol=1e-4)


def test_an_interrupted_search_makes_only_the_missing_runs(store, made):
    whole, every = search(None), sorted(made)
    made.clear()
    made.most = 5
    with pytest.raises(KeyboardInterrupt):
        search(store)
    made.most = None
    assert_alike(search(store), whole)
    assert search(store).equals(search(store))
    assert sorted(made) == every


@pytest.mark.parametrize("kept", [slice(-30), slice(-1), slice(10)], ids=["line", "end", "header"])
def test_a_half_written_line_costs_only_its_run(kept, store, made):
    whole = search(store)
    store.write_bytes(before := store.read_bytes()[kept])
    count = len(made)
    assert_alike(search(store), whole)
    assert len(made) - count == {-30: 1, -1: 0, 10: count}[kept.stop]
    count = len(made)
    search(store)
    assert len(made) == count
    assert store.read_bytes().startswith(before)


@pytest.mark.parametrize("change", [{"shift": 1.0}, {"seed": 1}])
def test_runs_of_other_data_or_another_seed_are_not_used(change, store):
    search(store)
    assert_alike(search(store, **change), search(None, **change))


def test_a_longer_grid_keeps_the_runs_of_the_shorter(store, made):
    search(store, rates=[0.03])
    search(store, rates=[0.003, 0.03])
    assert len(set(made)) == len(made)


def test_format_1_is_still_used(store, made):
    shutil.copy(FORMAT_1, store)
    found = search(store, rates=[0.03])
    assert len(made) <= 1  # which shows that this release still gives the stored scores
    assert_alike(found, search(None, rates=[0.03]))
    assert len(made) > 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"kind": "widelimit runs", "format": 2}\n', "has format 2.*Upgrade"),
        (b"a,b\n1,2\n", "something other than runs"),
        (b'{"loss": 1}', "something other than runs"),
        (b"\x80\x04\xff", "something other than runs"),
        (FORMAT_1.read_bytes().replace(b"on 4 features", b"on 9 features"), "another program"),
    ],
    ids=["later", "table", "log", "binary", "another program"],
)
def test_another_file_is_refused_and_left_alone(content, message, store, made):
    store.write_bytes(content)
    with pytest.raises(wl.InputError, match=message):
        search(store)
    assert (store.read_bytes(), made) == (content, [])


def test_a_store_that_cannot_serve_is_refused_before_any_run(store, made):
    for path, message in (store / "a", "cannot be written"), (store.parent, "not a file"):
        with pytest.raises(wl.InputError, match=message):
            search(path)
    with pytest.raises(wl.InputError, match="runs of a seed"):
        search(store, seed=None)
    assert made == []


def test_the_command_resumes(run, made):
    command = "tune IRIS --lr 1e-2 --width 32 --depth 1 --epochs 2 --store runs.jsonl"
    run(command)
    run(command)
    header, *lines = map(json.loads, Path("runs.jsonl").read_text().splitlines())
    assert (header["format"], len(lines)) == (1, len(made))


def test_an_exception_marks_its_recipe(monkeypatch):
    run = RecipeRunner.run

    def failing(self, wanted):
        if (lr := self.task.recipe.lr) < 0.01:
            raise MemoryError(f"at {lr}")
        return run(self, wanted)

    monkeypatch.setattr(RecipeRunner, "run", failing)
    found = search(None).set_index("lr")
    assert (found.index[0], found["error"][0.003]) == (0.03, "MemoryError: at 0.003")
    assert found["diverged"].to_dict() == {0.03: False, 0.003: False, 30: True}
    with pytest.raises(MemoryError, match=r"at 0\.002"):
        search(None, rates=[0.002, 0.001])


def test_settings_do_not_depend_on_the_process():
    tables = [{"a": object(), "b": {"y", "x"}} for _ in range(2)]
    plain = {"a": "<object object>", "b": ["x", "y"]}
    assert plain_settings(tables) == [plain, plain | {"#": 2}]
