"""Save the installed release's answers and stored files: python record.py FOLDER

setup_helpers/pin_release.sh runs it in an environment of the release's own.
"""

import gzip
import json
import pickle
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import programs
from all_programs import OBJECTS, PROGRAMS


def write_json(path, value):
    path.write_bytes(gzip.compress(json.dumps(programs.plain(value)).encode(), mtime=0))


def record(folder):
    (folder / "pickles").mkdir(parents=True)
    write_json(folder / "answers.json.gz", {k: run() for k, (run, _) in PROGRAMS.items()})
    uses = {}
    for name, (make, use) in OBJECTS.items():
        value, stem = make(), folder / "pickles" / name.replace(" ", "_")
        stem.with_suffix(".fresh.pickle").write_bytes(pickle.dumps(value))
        uses[name] = use(value)
        stem.with_suffix(".used.pickle").write_bytes(pickle.dumps(value))
    write_json(folder / "uses.json.gz", uses)
    (folder / "names.pickle").write_bytes(pickle.dumps(programs.public_names()))
    with tempfile.TemporaryDirectory() as out:
        assert programs.run_command(f"{programs.REPRODUCE} {out}")[0] == 0
        shutil.copytree(Path(out, ".progress"), folder / "progress")
        figures = {path.name: programs.read_csv(path) for path in Path(out).glob("*.csv")}
        write_json(folder / "figures.json.gz", figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record(Path(sys.argv[1]))
