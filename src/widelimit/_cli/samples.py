"""The data that a command works on: a file's rows, split or folded and rescaled, or a mixture."""

from __future__ import annotations

import argparse

import numpy as np

from widelimit._cli.prepared import Samples
from widelimit._cli.spelling import flag, options_of, spelt
from widelimit._descriptions import dataset
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import InputError
from widelimit._runtime.config import settings
from widelimit._runtime.memory import ledger
from widelimit._tables.choices import Choices, checked_choices
from widelimit._types import Array

DEFAULT_TEST_FRACTION = 0.2
OF_SPLITTING = "test_fraction", "folds", "no_standardize", "common_scale", "standardize_target"
EITHER_OR = (
    *((name, other) for name in ("test", "test_sheet") for other in ("test_fraction", "folds")),
    ("test_fraction", "folds"),
    ("no_standardize", "common_scale"),
)


def file_choices(args: argparse.Namespace) -> Choices:
    return checked_choices(**{name: getattr(args, name) for name in Choices._fields})


def _read(args: argparse.Namespace) -> tuple[Dataset, list[Array]]:
    from widelimit._tables.files.reading import read_tables
    from widelimit._tables.samples import encode_tables

    choices = file_choices(args)
    tables = read_tables(args.file, choices)
    if len(tables) > 1 and (args.test_fraction is not None or args.folds is not None):
        tables.pop()
        tables[0].notes.append("its own test arrays are not used")
    fields, rows = encode_tables(tables, choices)
    return dataset.from_table(fields), rows


def _divide(args: argparse.Namespace) -> tuple[list[Dataset], list[Array], str]:
    """The folds, their test rows' numbers, and how they were made."""
    data, rows = _read(args)
    how = f", shuffled{' and stratified' if data.classes is not None else ''} with seed {args.seed}"
    if data.X_test is not None or args.test_fraction == 0:
        tests = sum(map(len, rows[1:]))
        return [data], rows[1:], f"{data.n} to train, {tests} to test"
    if args.folds is not None:
        parts = dataset.fold_rows(data, args.folds, args.seed)
        size = data.X.nbytes + data.y.nbytes
        ledger().require((args.folds + 2) * size, f"Making {args.folds} folds", "Use fewer")
        how = (
            f"{data.n} in {args.folds} folds{how}. Each is tested once, after training on the rest"
        )
    else:
        parts = [dataset.split_rows(data, args.test_fraction or DEFAULT_TEST_FRACTION, args.seed)]
        how = f"{len(parts[0][0])} to train, {len(parts[0][1])} to test{how}"
    return (
        [dataset.divided(data, *part) for part in parts],
        [rows[0][test] for _, test in parts],
        how,
    )


def load(args: argparse.Namespace) -> Samples:
    offered = "folds" in args
    vars(args).setdefault("folds", None)
    given = [name for name in (*Choices._fields, *OF_SPLITTING) if getattr(args, name) is not None]
    if (args.file is None) == (args.mixture is None):
        raise InputError("Give either a data file, named first, or --mixture N P SNR.")
    if args.mixture is not None:
        if given:
            raise InputError(f"{flag(given[0])} is for a file, so leave it out with --mixture.")
        return Samples([mixture := GaussianMixture(*args.mixture)], [("data", repr(mixture))])
    for one, other in EITHER_OR:
        if one in given and other in given:
            raise InputError(f"Give {flag(one)} or {flag(other)}, not both.")
    folds, rows, how = _divide(args)
    for place in () if args.no_standardize else range(len(folds)):
        folds[place] = folds[place].standardized(common=bool(args.common_scale))
    in_own_units = folds
    if args.standardize_target:
        # The folds' losses are pooled, so they need one unit: the deviation of all the rows.
        every = np.concatenate([fold.y_test for fold in folds]) if len(folds) > 1 else None
        folds = [dataset.with_standard_targets(fold, every) for fold in folds]
    if settings().memory:  # or else the budget is what is free from here on
        arrays = (each for fold in folds for each in (fold.X, fold.y, fold.X_test, fold.y_test))
        ledger().hold(
            sum(each.nbytes for each in arrays if each is not None), "The table", "Use fewer rows"
        )
    scaling = "centred, and given one scale," if args.common_scale else "standardised"
    scaling = (
        "not rescaled" if args.no_standardize else f"{scaling} with the training rows' statistics"
    )
    summary = [
        (heading, spelt(text, options_of(args)))
        for heading, text in dataset.encoding_of(folds[0]).notes
    ]
    summary += [("rows", how), ("features", f"{folds[0].p}, {scaling}")]
    if args.standardize_target:
        note = "standardised, so losses are in units of their variance; predictions are scaled back"
        summary.append(("targets", note))
    was_split = "shuffled" in how
    by_default = was_split and not {"folds", "test_fraction"} & set(given)
    return Samples(folds, summary, rows, offered and by_default, in_own_units, was_split)
