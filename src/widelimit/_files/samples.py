"""From a user's files to a data set, with a record of every choice made on the way."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset, altered, split_rows
from widelimit._descriptions.labels import MAX_INTEGER_CLASSES
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._files import features
from widelimit._files.formats import read_tables
from widelimit._files.matching import match_columns, pad_sparse
from widelimit._files.table import ReadOptions, Table
from widelimit._types import Array


class SampleOptions(NamedTuple):
    test: str | None = None
    test_labels: str | None = None
    test_fraction: float | None = None
    task: str = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: str | None = None
    test_sheet: str | None = None
    standardize_target: bool | None = None
    standardize: bool = True
    seed: int = 0


class Samples(NamedTuple):
    data: Dataset
    targets: Sequence[str]
    test_rows: Array  # where each test sample is in its file
    summary: list[tuple[str, str]]
    target_mean: Array | float = 0.0  # the file's targets are mean + scale × the data set's
    target_scale: Array | float = 1.0


class _Part(NamedTuple):
    X: Array
    y: Array | None
    rows: Array

    def take(self, kept: Array) -> _Part:
        return _Part(self.X[kept], None if self.y is None else self.y[kept], self.rows[kept])


def _choose_task(table: Table, targets: Sequence[str], task: str) -> str:
    column, label = table.columns[targets[0]], table.label(targets[0])
    if len(targets) > 1:
        if task == "classification":
            raise InputError("Classification takes one --target column.")
        return "regression"
    if task != "auto":
        return task
    if isinstance(column, list):
        features.check_really_text(table, targets[0], "pass --task classification")
        distinct = sorted({cell for cell in column if cell is not None})
        if len(distinct) > max(MAX_INTEGER_CLASSES, len(column) / 2):
            raise InputError(
                f"The target, column {label}, has {len(distinct)} different texts. Choose another "
                "with --target, or pass --task classification."
            )
        features.warn_of_near_twins(table, targets[0], distinct)
        return "classification"
    values = np.unique(column[~np.isnan(column)])
    if (values != values.round()).any():
        return "regression"
    if len(values) > MAX_INTEGER_CLASSES:
        raise InputError(
            f"The target, column {label}, has {len(values)} whole numbers, which could be classes "
            "or amounts. Pass --task regression or --task classification, or choose another with "
            "--target."
        )
    return "classification"


def _complete_rows(
    table: Table, used: Sequence[str], targets: Sequence[str], missing: str | None, training: bool
) -> Array:
    """Which rows to keep, after refusing missing values unless told what to do with them."""
    names = [name for name in table.columns if name in {*used, *targets}]
    gaps = np.array([features.missing_rows(table.columns[name]) for name in names])
    if gaps.any() and missing is None:
        row, column = np.argwhere(gaps.T)[0]
        raise InputError(
            f"{table.place(row, names[column])} is missing ({gaps.any(axis=0).sum()} row(s) have "
            "gaps). Pass --missing drop to leave those rows out, or --missing mean to fill them "
            "in. If it is a real value, pass --na-values with the marks that do mean missing."
        )
    dropped = (gaps if missing == "drop" else gaps[[name in targets for name in names]]).any(axis=0)
    if dropped.all():
        worst = names[gaps.sum(axis=1).argmax()]
        raise InputError(
            f"Every row of {table.source} has a missing value, most often in column "
            f"{table.label(worst)}. Leave it out with --drop."
        )
    if dropped.any():
        table.notes.append(
            f"dropped {dropped.sum()} row(s) with a missing "
            f"{'value' if missing == 'drop' else 'target'}"
        )
    unknown = gaps[:, ~dropped].all(axis=1)
    if training and unknown.any():
        raise InputError(
            f"Column {table.label(names[unknown.argmax()])} of {table.source} has no values, so it "
            "has no mean. Leave it out with --drop."
        )
    if filled := gaps[:, ~dropped].sum():
        table.notes.append(f"filled {filled} missing value(s) with training means")
    return np.flatnonzero(~dropped)


def _encode(
    table: Table,
    encodings: dict[str, list[str] | None],
    targets: Sequence[str],
    text_labels: bool,
    missing: str | None,
    training: bool,
) -> _Part:
    kept = _complete_rows(table, list(encodings), targets, missing, training)
    X = np.vstack(
        [
            features.numbers(table, n) if known is None else features.one_hot(table, n, known)
            for n, known in encodings.items()
        ]
    ).T
    y: Any = None
    if all(name in table.columns for name in targets):
        if text_labels:
            y = np.array([cell or "" for cell in features.as_text(table.columns[targets[0]])])
        else:
            y = np.column_stack([features.numbers(table, name) for name in targets])
            y = y[:, 0] if len(targets) == 1 else y
    return _Part(X, y, np.array(table.row_numbers)).take(kept)


def _encodings(
    train: Table, used: Sequence[str], categorical: Sequence[str]
) -> dict[str, list[str] | None]:
    """For each feature, its categories, or None if it is a number."""
    encodings: dict[str, list[str] | None] = {}
    for name in used:
        column = train.columns[name]
        if isinstance(column, list) or name in categorical:
            known = encodings[name] = features.categories(train, name, name in categorical)
            train.notes.append(f"column {train.label(name)} one-hot encoded into {len(known)}")
        else:
            encodings[name] = None
            features.warn_if_id(train, name, column)
    return encodings


def _split(whole: _Part, task: str, options: SampleOptions) -> list[_Part]:
    fraction = 0.2 if options.test_fraction is None else options.test_fraction
    if fraction == 0:
        return [whole]
    labels = Dataset(np.zeros((len(whole.X), 1)), whole.y, task=task)
    train, test = split_rows(labels, fraction, options.seed)
    return [whole.take(train), whole.take(test)]


def _fill_with_training_means(parts: Sequence[_Part]) -> None:
    gaps = np.isnan(parts[0].X)
    if gaps.all(axis=0).any():
        raise InputError(
            "A column has all its values in the test rows, so it has no training mean. Leave it "
            "out with --drop, or change --seed."
        )
    means = np.nanmean(parts[0].X, axis=0)
    for part in parts:
        np.copyto(part.X, means, where=np.isnan(part.X))


def _check_classes(parts: Sequence[_Part], test: Table | None) -> None:
    labels: Any = parts[0].y
    classes, counts = np.unique(labels, return_counts=True)
    if counts.min() == 1 and np.median(counts) >= 5:
        warn(
            RegimeWarning,
            f"The class {classes[counts.argmin()].item()!r} has a single training row. Check that "
            "it is not a typo or a total.",
        )
    if (
        test is not None
        and parts[1].y is not None
        and not (known := np.isin(parts[1].y, classes)).all()
    ):
        row = int(known.argmin())
        raise InputError(
            f"{test.source}, row {parts[1].rows[row]} has the class {parts[1].y[row].item()!r}, "
            f"which training lacks: it has {classes.tolist()[:20]}. Correct or remove that row."
        )


def load_samples(path: str, reading: ReadOptions, options: SampleOptions) -> Samples:
    tables = read_tables(path, reading)
    if len(tables) > 1 and (options.test or options.test_fraction is not None):
        raise InputError(f"{path} holds its own test set, so leave out --test and --test-fraction.")
    if options.test:
        sheet = options.test_sheet or reading.sheet
        if sheet == reading.sheet and Path(options.test).resolve() == Path(path).resolve():
            warn(
                RegimeWarning,
                "--test names the training table, so the test figures say nothing of new data. "
                "For another sheet of a workbook, pass --test-sheet.",
            )
        changes = reading._replace(
            labels=options.test_labels, sheet=sheet, usual_decimal=tables[0].decimal
        )
        tables += read_tables(options.test, changes)[:1]
    if all(table.sparse for table in tables):
        pad_sparse(tables)
    train, test = tables[0], tables[1] if len(tables) > 1 else None
    dropped = [train.find(name, "--drop") for name in options.drop]
    names = [name for name in train.columns if name not in dropped]
    targets = (
        [train.find(name, "--target") for name in reading.target] or train.targets or names[-1:]
    )
    used = [name for name in names if name not in targets]
    if not used or set(targets) & set(dropped):
        raise InputError(
            f"{path} needs a target and at least one feature. Check --drop, --target and "
            "--separator."
        )
    if dropped:
        train.notes.append(f"dropped column(s) {', '.join(map(train.label, dropped))}")
    if test is not None:
        match_columns(train, test, used, targets)
    task = _choose_task(train, targets, options.task)
    categorical = [train.find(name, "--categorical") for name in options.categorical]
    worded = [name for name in used if isinstance(train.columns[name], list)]
    for name in {*categorical, *worded, *(targets if task == "classification" else ())}:
        features.keep_as_written(tables, name, name in used, reading.na_values)
    encodings = _encodings(train, used, categorical)
    text_labels = task == "classification" and isinstance(train.columns[targets[0]], list)
    parts = [
        _encode(table, encodings, targets, text_labels, options.missing, table is train)
        for table in tables
    ]
    if task == "classification" and len(np.unique(np.asarray(parts[0].y))) < 2:
        raise InputError(
            f"The target, column {train.label(targets[0])}, has a single value. Choose another "
            "with --target, or pass --task regression."
        )
    if test is None:
        parts = _split(parts[0], task, options)
    if options.missing == "mean":
        _fill_with_training_means(parts)
    if task == "classification":
        _check_classes(parts, test)
    data = Dataset(*(array for part in parts for array in part[:2]), task=task)
    summary = _summary(tables, data, targets, options)
    samples = Samples(
        data.standardized() if options.standardize else data, targets, parts[-1].rows, summary
    )
    return _with_standard_targets(samples) if options.standardize_target else samples


def _with_standard_targets(samples: Samples) -> Samples:
    data = samples.data
    if data.classes is not None:
        raise InputError("--standardize-target is for regression. Leave it out, or change --task.")
    mean, scale = data.y.mean(axis=0), data.y.std(axis=0)
    scale = np.where(scale > 0, scale, 1.0)
    y_test = None if data.y_test is None else (data.y_test - mean) / scale
    note = "standardised, so losses are in units of their variance; predictions are scaled back"
    return samples._replace(
        data=altered(data, y=(data.y - mean) / scale, y_test=y_test),
        summary=[*samples.summary, ("targets", note)],
        target_mean=mean,
        target_scale=scale,
    )


def _summary(
    tables: Sequence[Table], data: Dataset, targets: Sequence[str], options: SampleOptions
) -> list[tuple[str, str]]:
    lines = []
    for table in tables:
        header = "" if table.targets else " with a header" if table.named else " with no header"
        lines.append(("read", f"{table.source}: {len(table.row_numbers)} rows{header}"))
        lines += [("", note) for note in table.notes]
    task = "regression"
    if data.classes is not None:
        shown = ", ".join(
            f"{c:.15g}" if isinstance(c, float) else c for c in data.classes.tolist()[:10]
        )
        shown += ", …" * (len(data.classes) > 10)
        task = f"classification into {len(data.classes)} classes ({shown})"
    split = f"{data.n} to train, {0 if data.X_test is None else len(data.X_test)} to test"
    if len(tables) == 1 and data.X_test is not None:
        split += (
            f", shuffled{' and stratified' * (data.classes is not None)} with seed {options.seed}"
        )
    scaling = (
        "standardised with the training rows' statistics" if options.standardize else "not rescaled"
    )
    return [
        *lines,
        ("target", f"column {', '.join(map(tables[0].label, targets))}: {task}"),
        ("rows", split),
        ("features", f"{data.p}, {scaling}"),
    ]
