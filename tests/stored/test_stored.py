"""What any release stored opens whole, and what this version stores is fit to be kept."""

import copy
import copyreg
import csv
import functools
import gzip
import json
import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from held_answers import held, rows
from public_objects import OBJECTS, TORCH, public_names

import widelimit as wl
from widelimit import _stored

DATA = Path(__file__).parents[1] / "data/stored"
FORMATS = sorted(DATA.glob("format-*"))
# Of a list's largest value. Rounding differs between processors, and PyTorch computes in float32.
TOLERANCE, TORCH_TOLERANCE = 1e-9, 1e-5
# The objects here are tiny, so the theory does not fit them.
pytestmark = pytest.mark.filterwarnings(
    "ignore::widelimit.RegimeWarning", "ignore::widelimit.AccuracyWarning"
)


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def opened(path):
    if path.name.startswith(TORCH):
        pytest.importorskip("torch")
    return pickle.loads(path.read_bytes())


@functools.cache
def made(name):
    if name.startswith(TORCH):
        pytest.importorskip("torch")
    return OBJECTS[name]()


def assert_holds(found, expected, tolerance=TOLERANCE, place="answer"):
    """Dicts may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list) and not all(type(item) is float for item in expected):
        assert len(found) == len(expected), place
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, tolerance, f"{place}[{i}]")
    elif isinstance(expected, list | float):
        assert np.shape(found) == np.shape(expected), place
        size = np.abs(expected).max(where=np.isfinite(expected), initial=0)
        np.testing.assert_allclose(found, expected, 0, tolerance * size + 1e-13, err_msg=place)
    else:
        assert found == expected, place


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        pytest.param(folder / name, answers, id=f"{folder.name} {name}")
        for folder in FORMATS
        for name, answers in read_json(folder / "answers.json.gz").items()
    ],
)
def test_a_stored_file_gives_the_answers_that_it_held(path, expected):
    value = opened(path)
    tolerance = TORCH_TOLERANCE if path.name.startswith(TORCH) else TOLERANCE
    for each in value, pickle.loads(pickle.dumps(value)):
        assert_holds(held(each), expected, tolerance)


def test_every_released_format_has_files():
    assert len(FORMATS) >= _stored.FORMAT - 1 == len(_stored.UPGRADES)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda path: path.name)
def test_stored_functions_and_classes_are_found(folder):
    assert opened(folder / "names.pickle").items() <= public_names().items()


@pytest.mark.parametrize("name", ["curve", "law", "classifier"])
def test_an_old_file_opens_before_widelimit_is_imported(name):
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__module__)"
    with (DATA / f"format-1/{name}.fresh.pickle").open("rb") as file:
        assert subprocess.check_output([sys.executable, "-c", code], stdin=file)[:9] == b"widelimit"


def test_what_the_first_format_lacks_is_refused_and_not_made_up():
    data, model = (opened(DATA / f"format-1/{n}.fresh.pickle") for n in ("data_set", "classifier"))
    for each in data, data.standardized(), pickle.loads(pickle.dumps(data)):
        with pytest.raises(wl.InputError, match="Build it again"):
            each.encode(data.X)
    with pytest.raises(wl.InputError, match="Fit it again"):
        model.predict_proba(rows(model.n_features_in_))


def test_reproduce_resumes_from_saved_progress(run, tmp_path):
    def saved():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / ".progress").iterdir()}

    shutil.copytree(DATA / "progress", tmp_path / ".progress")
    before = saved()
    run("reproduce du-1c ba-1 --backend cpu --out .")
    assert saved() == before  # so nothing was simulated again
    for name, expected in read_json(DATA / "progress_figures.json.gz").items():
        found = list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))
        for column, values in expected.items():
            cells = [type(value)(row[column]) for row, value in zip(found, values, strict=True)]
            assert_holds(cells, values)


def texts_in(pickled):
    return [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]


@pytest.mark.parametrize("name", OBJECTS)
def test_a_new_pickle_is_numbered_and_holds_no_private_path_and_no_cache(name, monkeypatch):
    # Once Dask is imported, it has errors pickled with their tracebacks, which name our modules.
    monkeypatch.delitem(copyreg.dispatch_table, type(made(name)), raising=False)
    value = made(name)
    fresh = pickle.dumps(value)
    assert "_unpickle" in texts_in(fresh)
    assert not [text for text in texts_in(fresh) if text.startswith("widelimit.")]
    answers = held(value)
    assert texts_in(pickle.dumps(value)) == texts_in(fresh)
    for again in pickle.loads(fresh), copy.deepcopy(value), pickle.loads(pickle.dumps(value, 2)):
        assert_holds(held(again), answers)


@pytest.mark.parametrize("name", OBJECTS)
def test_a_later_format_is_refused_whatever_it_holds(name, monkeypatch):
    value, today = made(name), _stored.FORMAT
    with monkeypatch.context() as later:
        later.setattr(_stored, "FORMAT", today + 1)
        pickled = pickle.dumps(value)
    monkeypatch.setattr(_stored, "_HOMES", {"InputError": "widelimit"})  # so no part is known
    with pytest.raises(wl.InputError, match=rf"format {today + 1}, .* up to {today}\. Upgrade"):
        pickle.loads(pickled)


def test_new_pickles_of_functions_and_classes_name_public_modules():
    for name, value in public_names().items():
        assert texts_in(pickle.dumps(value)) == name.rsplit(".", 1)


class Tagged(wl.Network):
    pass


def test_a_subclass_keeps_its_own_attributes():
    net = Tagged("relu", 2)
    net.tag = "mine"
    again = pickle.loads(pickle.dumps(net))
    assert (type(again), again.tag, again) == (Tagged, "mine", net)


def test_a_memory_error_survives_dasks_way_of_pickling():
    import distributed  # noqa: F401 (which changes how errors are pickled)

    error = pickle.loads(pickle.dumps(wl.MemoryBudgetError("Too large.", needed=2, budget=1)))
    assert (type(error), str(error), error.needed) == (wl.MemoryBudgetError, "Too large.", 2)
