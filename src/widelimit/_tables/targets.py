"""Choosing a table's targets and its task, and encoding them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._tables import features, labels
from widelimit._tables.cells import EXACT_INTEGERS, as_text, whole_numbers
from widelimit._tables.identifiers import identifies, is_named_like_an_id
from widelimit._tables.table import Table, name_key
from widelimit._types import Array
from widelimit._wording import named

TARGET_NAMES = "target", "label", "labels", "class", "outcome", "response", "y"
AS_CLASSES, AS_AMOUNTS = named("task", "classification"), named("task", "regression")


def default_targets(table: Table, names: Sequence[str]) -> Sequence[str]:
    """Return the default targets: those that the format marks, or else the last of `names`."""
    if table.targets or not names:
        return table.targets
    if not table.ordered:
        raise InputError(
            f"The first record of {table.source} lacks {table.names[-1]!r}, so it is unclear which "
            "key comes last. Name the target with " + named("target") + "."
        )
    by_key = {name_key(name): name for name in names}
    # Beside a column "x", a column "y" is more likely a coordinate than a target.
    likely = [
        by_key[key] for key in TARGET_NAMES if key in by_key and (key != "y" or "x" not in by_key)
    ]
    last = names[-1]
    if likely and last not in likely:
        raise InputError(
            f"The last column of {table.source} is {last!r}, but {likely[0]!r} is named like a "
            "target. Choose with "
            + table.option_for("target", likely[0])
            + " or "
            + table.option_for("target", last)
            + ".",
            argument="target",
        )
    if is_named_like_an_id(last) and identifies(table, last):
        raise InputError(
            f"The last column of {table.source}, {last!r}, looks like an id. Name the target with "
            + named("target")
            + ", or pass "
            + table.option_for("target", last)
            + " if that is it.",
            argument="target",
        )
    return names[-1:]


def _are_one_hot(table: Table, targets: Sequence[str]) -> bool:
    if any(features.is_text_column(table, name) for name in targets):
        return False
    values = table.frame[list(targets)].dropna().to_numpy()
    return bool(len(values) and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def choose_task(table: Table, targets: Sequence[str], task: str) -> str:
    """Return "classification" or "regression". If `task` is "auto", the targets decide."""
    if len(targets) > 1:
        one_hot = task != "regression" and _are_one_hot(table, targets)
        if task == "classification" and not one_hot:
            raise InputError(
                "Classification takes one " + named("target") + " column, or one-hot columns. For "
                "several labels in a row, pass " + AS_AMOUNTS + "."
            )
        if task == "auto" and one_hot:
            table.notes.append(
                "the targets look one-hot, and are taken as amounts; "
                + AS_CLASSES
                + f" makes them {len(targets)} classes, with an error rate"
            )
        return "regression" if task == "auto" else task
    name, column = targets[0], table[targets[0]]
    if task != "auto" or name in table.tasks:
        return table.tasks[name] if task == "auto" else task
    if features.is_text_column(table, name):
        features.check_really_text(table, name, "pass " + AS_CLASSES)
        if len(column.categories) > 2 and features.mostly(column, features.DATE.fullmatch):
            raise InputError(
                f"The target, column {table.label(name)}, holds dates. Choose another with "
                + named("target")
                + ", or pass "
                + AS_CLASSES
                + "."
            )
        if (count := features.count_values(column)) > max(
            labels.MAX_INTEGER_CLASSES, len(column) / 2
        ):
            raise InputError(
                f"The target, column {table.label(name)}, has {count} different texts. Choose "
                "another with " + named("target") + ", or pass " + AS_CLASSES + "."
            )
        return "classification"
    if (values := whole_numbers(column)) is None:
        return "regression"
    count = len(pd.unique(values))
    if features.loses_digits(table, name, EXACT_INTEGERS):
        count = table.count_distinct(name)
    if count > labels.MAX_INTEGER_CLASSES:
        if labels.are_amounts(values):
            table.notes.append(labels.WHOLE_AMOUNTS)
            return "regression"
        raise InputError(
            f"The target, column {table.label(name)}, has {count} whole numbers, which could be "
            "classes or amounts. Pass "
            + AS_AMOUNTS
            + " or "
            + AS_CLASSES
            + ", or choose another with "
            + named("target")
            + "."
        )
    return "classification"


def regression_targets(table: Table, targets: Sequence[str], rows: Array | slice) -> Array:
    """Return the regression targets of these rows, of shape (n,) or (n, k)."""
    y = np.column_stack([features.numbers(table, name)[rows] for name in targets])
    return labels.encode(y[:, 0] if len(targets) == 1 else y, None, "y")


def _distinct_labels(
    table: Table, targets: Sequence[str], text_labels: bool, rows: Array | slice
) -> tuple[Array, Array]:
    """Return the sorted distinct labels of these rows, and each row's index among them."""
    if len(targets) > 1:
        if not _are_one_hot(table, targets):
            raise InputError(
                f"The targets of {table.source} are not one-hot. Pass " + AS_AMOUNTS + "."
            )
        names = np.array(targets) if table.has_names else np.arange(len(targets))
        column = names[regression_targets(table, targets, rows).argmax(axis=1)]
    elif text_labels:
        column = as_text(table[targets[0]])[rows]
    else:
        column = features.numbers(table, targets[0])[rows]
    codes, distinct = pd.factorize(column)
    found, places = np.unique(np.array(list(distinct)), return_inverse=True)
    whole = found.dtype.kind == "f" and not (found % 1).any() and np.abs(found).max() < 2**53
    return found.astype(np.int64) if whole else found, places[codes]


def drop_final_dots(train: Table, test: Table, name: str) -> None:
    """Remove a dot that ends every class of the test table alone, as in the UCI's adult.test."""
    if features.is_text_column(test, name):
        words, classes = test[name].categories, train[name].categories
        if all(word.endswith(".") and word not in classes for word in words):
            test[name] = test[name].rename_categories([word[:-1] for word in words])
            test.notes.append("dropped the dot that ends each of its classes")


def class_targets(
    tables: Sequence[Table], targets: Sequence[str], rows: Sequence[Array | slice]
) -> tuple[Array, list[Array]]:
    """Return the training table's classes, and the encoded targets of each table's `rows`."""
    train, text_labels = tables[0], features.is_text_column(tables[0], targets[0])
    classes, places = _distinct_labels(train, targets, text_labels, rows[0])
    if len(classes) < 2 and train.frame[targets[0]].nunique() > 1:
        raise InputError(
            f"Only the class {classes[0].item()!r} is left once the rows with gaps are dropped. "
            "Pass " + named("missing", "mean") + ", or " + named("drop") + " with the columns "
            "that have the gaps."
        )
    if len(classes) < 2:
        raise InputError(
            f"The target, column {train.label(targets[0])}, has a single value. Choose another "
            "with " + named("target") + ", or pass " + AS_AMOUNTS + " if it is a number."
        )
    if (counts := np.bincount(places)).min() == 1 and np.median(counts) >= 5:
        warn(
            RegimeWarning,
            f"The class {classes[counts.argmin()].item()!r} has a single training row. Check that "
            "it is not a typo.",
        )
    found = [places]
    for test, kept in zip(tables[1:], rows[1:], strict=False):
        test_classes, places = _distinct_labels(test, targets, text_labels, kept)
        found.append(pd.Index(classes).get_indexer(test_classes)[places])
        if found[1][row := found[1].argmin()] < 0:
            raise InputError(
                f"{test.source}, row {test.frame.index[kept][row]} has the class "
                f"{test_classes[places[row]].item()!r}, which training lacks: it has "
                f"{classes.tolist()[:20]}. "
                "Correct or remove that row."
            )
    return classes, [labels.from_indices(each, len(classes)) for each in found]
