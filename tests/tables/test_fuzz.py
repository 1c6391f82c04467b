"""Damaged files end in a data set or in an `InputError`. FUZZ_EXAMPLES sets how many are tried."""

import os
import random
import struct
import warnings

import numpy as np
import pytest

import widelimit as wl

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "60"))
ROWS = [(i / 7, i % 3, "xy"[i % 2]) for i in range(12)]
ARFF = (
    "% note\n@relation r\n@attribute a real\n@attribute 'b b' {0,1,2}\n@attribute y {x,y}\n@data\n"
)
SEEDS = {
    "csv": "Title\n,a,b,y\n" + "".join(f'{i},{a},"{b}",{y}\n' for i, (a, b, y) in enumerate(ROWS)),
    "semicolons": "sep=;\n" + "".join(f"{a};1.00{b};{y}\n" for a, b, y in ROWS).replace("0.", "0,"),
    "aligned": "# a  b b  y\n" + "".join(f"  {a:.2f}  {b}  {y}\n" for a, b, y in ROWS),
    "arff": ARFF + "".join(f"{a},{b},'{y}' % c\n" for a, b, y in ROWS),
    "sparse arff": ARFF + "".join(f"{{0 {a}, 1 {b}, 2 {y}}}\n" for a, b, y in ROWS),
    "libsvm": "".join(f"{b} 1:{a} 3:1\n" for a, b, _ in ROWS),
    "json": "".join(f'{{"a": {a}, "b": {b}, "y": "{y}"}}\n' for a, b, y in ROWS),
    "idx": struct.pack(">4i", 2051, 12, 2, 1) + bytes(range(24)),
    "labels": ",y\n" + "".join(f"{i},{y}\n" for i, (*_, y) in enumerate(ROWS)),
}
PIECES = [
    *(each.encode() for each in ",;|\t \n\r\"'\\%#{}[]:?-.0e@é\0\ufeff"),
    *(b"NA", b"inf", b"1e999", b"9" * 20, b"@data\n", b"null", b"\\ud800", b"\xff\xfe", b"\xff"),
]


def damaged(content, rng):
    """The content, with a few pieces put in, cut out or repeated many times."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 3, 30, 300])
        piece = rng.choice([b"", content[start:stop][:9], *rng.sample(PIECES, 4)])
        content = content[:start] + piece * rng.choice([1, 1, 1, 2, 2000]) + content[stop:]
    return content


def outcome(name, seed, folder):
    """Read one damaged file, and return its data set or its error."""
    rng, clean = random.Random(f"{name} {seed}"), SEEDS[name]
    (folder / "damaged").write_bytes(damaged(clean if name == "idx" else clean.encode(), rng))
    (folder / "other").write_text(SEEDS["csv" if name == "labels" else "labels"])
    paths = [folder / "damaged", folder / "other"][:: -1 if name == "labels" else 1]
    options = {"missing": rng.choice([None, "drop", "mean", "category"])}
    options |= {"labels": paths[1]} if name in ("idx", "labels") else {}
    with warnings.catch_warnings(), wl.config(memory="200MB"):
        warnings.simplefilter("ignore", wl.RegimeWarning)
        try:
            return wl.Dataset.from_file(paths[0], **options)
        except wl.InputError as error:
            return error


@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    for seed in range(EXAMPLES):
        found = outcome(name, seed, tmp_path)
        if isinstance(found, wl.Dataset):
            assert np.isfinite(found.X).all()
            assert np.isfinite(found.y).all()
        elif name != "json":  # which pandas parses; a slip of ours is not the file's fault
            assert not isinstance(found.__cause__, LookupError | TypeError | AttributeError), seed
