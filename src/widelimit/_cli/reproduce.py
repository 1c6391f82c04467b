"""Redraw the two papers' figures, as theory beside simulation."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from widelimit import _checks
from widelimit._cli import options
from widelimit._errors import InputError
from widelimit._reproduce import deep, two_layer
from widelimit._reproduce.figure import Lab, save
from widelimit._runtime.extras import import_extra

FIGURES = deep.FIGURES | two_layer.FIGURES


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "figures", nargs="*", metavar="FIGURE", help=f"{', '.join(FIGURES)} (default: all)"
    )
    parser.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="for the pictures and CSV files; run again with it to resume",
    )
    parser.add_argument(
        "--full", action="store_true", help="use the papers' sizes, which takes a GPU or many hours"
    )
    options.add_running(parser)


def run(args: argparse.Namespace) -> None:
    names = [_checks.choice(name.lower(), "FIGURE", FIGURES) for name in args.figures] or list(
        FIGURES
    )
    import_extra("matplotlib", "plot", "widelimit reproduce")
    lab = Lab(Path(args.out), args.full, _checks.integer(args.seed, "--seed", 0))
    try:
        (lab.folder / ".progress").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"--out {args.out} cannot be made a folder: {error.strerror}. Choose another."
        ) from None
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", flush=True)
        start = time.perf_counter()
        save(FIGURES[name](lab), lab.folder / name)
        print(
            f"    {lab.folder / name}.png and .csv, in {time.perf_counter() - start:.0f} s",
            flush=True,
        )
