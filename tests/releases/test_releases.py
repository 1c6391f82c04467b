"""What each release answered still holds, and what it stored still opens."""

import gzip
import io
import json
import pickle
import shutil
from pathlib import Path

import programs
import pytest
from all_programs import NEED_TORCH, OBJECTS, PROGRAMS
from comparisons import assert_holds, assert_within_bars

RELEASES = sorted((Path(__file__).parents[1] / "data/releases").iterdir())
# A later version may warn of more than the release did.
pytestmark = pytest.mark.filterwarnings(
    "ignore::widelimit.RegimeWarning", "ignore::widelimit.AccuracyWarning"
)


def recorded(release, name):
    return json.loads(gzip.decompress((release / f"{name}.json.gz").read_bytes()))


def cases(name):
    return [
        pytest.param(release, key, value, id=f"{release.name} {key}")
        for release in RELEASES
        for key, value in recorded(release, name).items()
    ]


def skip_without_torch(name):
    if name in NEED_TORCH:
        pytest.importorskip("torch")


@pytest.mark.parametrize(("release", "name", "expected"), cases("answers"))
def test_programs_give_the_same_answers(release, name, expected):
    skip_without_torch(name)
    run, tolerance = PROGRAMS[name]
    if tolerance == programs.WITHIN_BARS:
        assert_within_bars(programs.plain(run()), expected)
    else:
        assert_holds(programs.plain(run()), expected, tolerance)


@pytest.mark.parametrize("state", ["fresh", "used"])
@pytest.mark.parametrize(("release", "name", "expected"), cases("uses"))
def test_pickles_open_whole(release, name, expected, state):
    skip_without_torch(name)
    path = release / "pickles" / f"{name.replace(' ', '_')}.{state}.pickle"
    value, use = pickle.loads(path.read_bytes()), OBJECTS[name][1]
    for copy in value, pickle.loads(pickle.dumps(value)):
        assert_holds(programs.plain(use(copy)), expected, programs.EXACT)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_pickled_functions_and_classes_are_found(release):
    names = pickle.loads((release / "names.pickle").read_bytes())
    assert names.items() <= programs.public_names().items()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_reproduce_resumes_from_saved_progress(release, tmp_path):
    def saved():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / ".progress").iterdir()}

    shutil.copytree(release / "progress", tmp_path / ".progress")
    before = saved()
    assert programs.run_command(f"{programs.REPRODUCE} {tmp_path}")[0] == 0
    assert saved() == before  # so nothing was simulated again
    for name, expected in recorded(release, "figures").items():
        assert_holds(programs.read_csv(tmp_path / name), expected, programs.EXACT)


def our_modules(pickled):
    """Those that loading the pickle imports."""
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickled)).load()
    return {module for module in modules if module.split(".")[0] == "widelimit"}


@pytest.mark.parametrize("name", OBJECTS)
def test_new_pickles_name_public_modules_and_hold_no_caches(name):
    skip_without_torch(name)
    make, use = OBJECTS[name]
    value = make()
    pickle.dumps(value)  # Dask pickles exceptions its own way, which makes their __dict__
    fresh = pickle.dumps(value)
    use(value)
    assert pickle.dumps(value) == fresh
    assert our_modules(fresh) <= {"widelimit", "widelimit.estimators", "widelimit.two_layer"}


def test_new_pickles_of_functions_and_classes_name_public_modules():
    for name, value in programs.public_names().items():
        assert our_modules(pickle.dumps(value)) == {name.rpartition(".")[0]}
