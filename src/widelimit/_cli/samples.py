"""The data that a command works on: a file's rows, split or folded and rescaled, or described."""

from __future__ import annotations

import argparse

import numpy as np

from widelimit._assessment.verdict import needs_target_scale
from widelimit._cli.described import chosen_kind, described
from widelimit._cli.prepared import Samples, Unlabelled
from widelimit._cli.spelling import flag, options_of, spelt
from widelimit._descriptions import dataset
from widelimit._descriptions.dataset import DEFAULT_TEST_FRACTION, Dataset
from widelimit._descriptions.described import Described
from widelimit._descriptions.losses import SquaredError
from widelimit._errors import InputError
from widelimit._runtime.config import settings
from widelimit._runtime.memory import ledger
from widelimit._tables.choices import Choices, checked_choices
from widelimit._tables.scaling import mean_and_scale
from widelimit._types import Array
from widelimit._wording import Lines

OF_SPLITTING = "test_fraction", "folds", "no_standardize", "common_scale", "standardize_target"
EITHER_OR = ("test_fraction", "folds"), ("no_standardize", "common_scale")


def file_choices(args: argparse.Namespace) -> Choices:
    return checked_choices(**{name: getattr(args, name) for name in Choices._fields})


def _read(args: argparse.Namespace) -> tuple[Dataset, list[Array]]:
    """Return the data set, and the numbers that its training and test rows have in their files."""
    from widelimit._tables.files.reading import read_tables
    from widelimit._tables.samples import encode_tables

    choices = file_choices(args)
    tables = read_tables(args.file, choices)
    splitting = [name for name in ("test_fraction", "folds") if getattr(args, name) is not None]
    testing = [name for name in ("test", "test_sheet") if getattr(args, name) is not None]
    if len(tables) > 1 and splitting and not testing:
        tables.pop()
        tables[0].notes.append("its own test arrays are not used")
    fields, rows = encode_tables(tables, choices)
    data = dataset.from_table(fields)
    if splitting and data.y_test is not None:
        raise InputError(f"Give {flag(testing[0])} or {flag(splitting[0])}, not both.")
    return data, rows


def _split(args: argparse.Namespace, data: Dataset, numbers: Array) -> Samples:
    """Draw test rows from the training rows, which have these `numbers` in their file."""
    rows = dataset.rows_to_split(data)
    how = f", shuffled{' and stratified' if data.classes is not None else ''} with seed {args.seed}"
    if args.folds is not None:
        parts = rows.folds(args.folds, args.seed)
        size = data.X.nbytes + data.y.nbytes
        ledger().require((args.folds + 2) * size, f"Making {args.folds} folds", "Use fewer")
        how = (
            f"{data.n} in {args.folds} folds{how}. Each is tested once, after training on the rest"
        )
    else:
        parts = [rows.split(args.test_fraction or DEFAULT_TEST_FRACTION, args.seed)]
        how = f"{len(parts[0][0])} to train, {len(parts[0][1])} to test{how}"
    if (units := rows.units.max() + 1) < data.n:
        together = "Each group stays" if rows.grouped else "Identical rows stay"
        how += f". {together} together, which leaves {units} to split"
    folds = [dataset.divided(data, *part) for part in parts]
    return Samples(folds, [("rows", how)], [numbers[test] for _, test in parts], was_split=True)


def _divide(args: argparse.Namespace) -> Samples:
    data, numbers = _read(args)
    if data.y_test is not None:
        how = f"{data.n} to train, {len(data.y_test)} to test"
        return Samples([data], [("rows", how)], numbers[1:])
    labelled = data.without_test_rows()
    if args.test_fraction == 0:
        found = Samples([labelled], [("rows", f"{data.n} to train, 0 to test")])
    else:
        found = _split(args, labelled, numbers[0])
    if data.X_test is None:
        return found
    text = f"predictions for the {len(numbers[1])} new rows come from training on all {data.n}"
    return found._replace(
        summary=[*found.summary, ("", text)], unlabelled=Unlabelled(data, numbers[1])
    )


def _loss_is_in_doubt(args: argparse.Namespace, data: Dataset | Described) -> bool:
    """Return whether a recipe must ask if the targets are classes, which scaling would hide."""
    given = vars(args)
    has_recipe = args.command == "tune" or given.get("optimizer") or given.get("epochs")
    like_classes = isinstance(data, Dataset) and dataset.looks_like_classes(data)
    return bool(has_recipe and like_classes and args.loss != SquaredError.name)


def _with_standard_targets(args: argparse.Namespace, found: Samples) -> Samples:
    """Standardise the targets if that was asked for, or by default if they need it."""
    folds, wanted = found.folds, args.standardize_target
    by_default = not (args.no_standardize or _loss_is_in_doubt(args, folds[0]))
    if not (by_default and needs_target_scale(folds[0]) if wanted is None else wanted):
        return found
    # The folds' losses are pooled, so they need one unit: the deviation of all the rows.
    targets = np.concatenate([fold.y_test for fold in folds]) if len(folds) > 1 else folds[0].y
    unit = mean_and_scale(targets)[1]
    found = found.mapped(lambda data: dataset.with_standard_targets(data, unit))
    note = "standardised, so losses are in units of their variance; predictions are scaled back"
    if not wanted and unit.size == 1:
        found = found._replace(loss_unit=unit.item() ** 2)
        note = "standardised for training; losses and predictions are in their own units"
    return found._replace(summary=[*found.summary, ("targets", note)], in_own_units=folds)


def _reading_notes(args: argparse.Namespace, data: Dataset) -> Lines:
    return [(heading, spelt(text, options_of(args))) for heading, text in dataset.note_lines(data)]


def load(args: argparse.Namespace) -> Samples:
    offered = "folds" in args
    vars(args).setdefault("folds", None)
    given = [name for name in (*Choices._fields, *OF_SPLITTING) if getattr(args, name) is not None]
    if kind := chosen_kind(args):
        if given:
            raise InputError(f"{flag(given[0])} is for a file, so leave it out with {flag(kind)}.")
        data, code = described(args)
        return Samples([data], [("data", repr(data))], code=code)
    for one, other in EITHER_OR:
        if one in given and other in given:
            raise InputError(f"Give {flag(one)} or {flag(other)}, not both.")
    found, scaling = _divide(args), "not rescaled"
    if not args.no_standardize:
        found = found.mapped(lambda data: data.standardized(common=bool(args.common_scale)))
        scaling = "centred, and given one scale," if args.common_scale else "standardised"
        scaling += " with the training rows' statistics"
    features = "features", f"{found.data.p}, {scaling}"
    found = found._replace(
        summary=[*_reading_notes(args, found.data), *found.summary, features],
        could_fold=offered and found.was_split and not {"folds", "test_fraction"} & set(given),
    )
    found = _with_standard_targets(args, found)
    if settings().memory:  # or else the budget is what is free from here on
        arrays = (a for data in found.data_sets for a in (data.X, data.y, data.X_test, data.y_test))
        size = sum(each.nbytes for each in arrays if each is not None)
        ledger().hold(size, "The table", "Use fewer rows")
    return found
