"""Have the installed release store every public object: python record.py FOLDER

Beside the pickles go the answers that it reads from them. Pickles that are there already stay.
"""

import gzip
import json
import pickle
import sys
import warnings
from pathlib import Path

from held_answers import held


def write_pickles(folder):
    from public_objects import OBJECTS, public_names

    folder.mkdir(parents=True)
    for name, make in OBJECTS.items():
        value = make()
        held(value)  # which fills its caches
        (folder / f"{name.replace(' ', '_')}.pickle").write_bytes(pickle.dumps(value))
    (folder / "names.pickle").write_bytes(pickle.dumps(public_names()))


def write_answers(folder):
    paths = [path for path in sorted(folder.glob("*.pickle")) if path.stem != "names"]
    answers = {path.name: held(pickle.loads(path.read_bytes())) for path in paths}
    (folder / "answers.json.gz").write_bytes(gzip.compress(json.dumps(answers).encode(), mtime=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    if not folder.exists():
        write_pickles(folder)
    write_answers(folder)
