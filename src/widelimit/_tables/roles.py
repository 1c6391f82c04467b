"""Deciding which columns are targets, which are features, and which group the rows."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables import features
from widelimit._tables.cells import sample_of, whole_numbers
from widelimit._tables.choices import Choices
from widelimit._tables.faults import Faults
from widelimit._tables.identifiers import (
    CODE,
    FEWEST_IDS,
    NEARLY_ALL,
    Identifies,
    identifies,
    is_named_like_an_id,
    share_of_columns_alike,
)
from widelimit._tables.table import ROW_NAMES, Table
from widelimit._tables.targets import default_targets
from widelimit._wording import named

MAX_CATEGORIES = 50  # a text column with more distinct values is taken for free text
DATE_NAME = re.compile(r"(.*[ _.])?(date|datetime|timestamp)([ _.].*)?|day|.*_at", re.I)
# Dates as numbers: a spreadsheet's days from 1927 to 2064, digits as in 20240131, and Unix times.
DATE_RANGES = (10_000, 60_000), (19000101, 21001231), (1e8, 1e19)

ID, DATES, TEXT, EMPTY = "ids", "dates", "free text or too many categories", "empty"


class Roles(NamedTuple):
    """The columns that the user's options name, and those that may be features.

    Attributes:
        groups: None, unless the user has chosen them.
    """

    targets: list[str]
    candidates: list[str]
    dropped: list[str]
    categorical: list[str]
    kept: list[str]
    groups: list[str] | None


def _named_columns(train: Table, choices: Choices) -> list[list[str]]:
    """Return the columns that drop, target, categorical, keep and group name."""
    faults, found = Faults(train), []
    for option in "drop", "target", "categorical", "keep", "group":
        names = []
        for wanted in getattr(choices, option) or ():
            holder = train.holder_of(wanted) if option == "group" else None
            with faults.gathered():
                names.append((holder or train).find(wanted, option))
        found.append(list(dict.fromkeys(names)))
    faults.refuse()
    return found


def given_roles(train: Table, choices: Choices) -> Roles:
    """Return the roles that follow from the options, before any column's values are judged."""
    dropped, targets, categorical, kept, groups = _named_columns(train, choices)
    if dropped:
        train.notes.append(f"dropped column(s) {train.label(*dropped)}")
    unused = {*dropped, *({*groups, ROW_NAMES} - {*kept, *categorical, *targets})}
    if ROW_NAMES in train.frame and ROW_NAMES in unused - {*dropped, *groups}:
        train.notes.append("skipped the first column, a nameless index of the rows")
    names = [name for name in train.names if name not in unused]
    targets = targets or list(default_targets(train, names))
    candidates = [name for name in names if name not in targets]
    if not candidates or set(targets) & {*dropped, *groups}:
        suspects = named("drop") + " and " + named("target")
        if groups:
            suspects += ", and " + named("group")
        if "separator" in train.applicable_options:
            suspects += ", and " + named("separator")
        raise InputError(
            f"{train.source} needs a target and at least one feature. Check " + suspects + "."
        )
    if idle := [name for name in categorical if name not in candidates]:
        raise InputError(
            train.option_for("categorical", *idle)
            + " does nothing, since that column is no feature. Leave it out. For a target of "
            "classes, pass " + named("task", "classification") + "."
        )
    if both := [name for name in kept if name in dropped]:
        raise InputError(
            train.option_for("keep", *both) + " contradicts " + named("drop") + ". Give only one."
        )
    chosen_groups = None if choices.group is None else groups
    return Roles(targets, candidates, dropped, categorical, kept, chosen_groups)


def _holds_dates(table: Table, name: str) -> bool:
    """Return whether a column holds dates or times, as text or as numbers under such a name."""
    if features.is_text_column(table, name):
        return features.mostly(table[name], features.DATE.fullmatch)
    if not DATE_NAME.fullmatch(name) or (values := whole_numbers(table[name])) is None:
        return False
    return any(low <= values.min() and values.max() <= high for low, high in DATE_RANGES)


def _is_free_text(table: Table, name: str) -> bool:
    words = table[name]
    if isinstance(words, np.ndarray) or features.is_mistyped_numbers(words):
        return False
    distinct = len(words.categories)
    nearly_unique = distinct >= NEARLY_ALL * (words.codes >= 0).sum()
    if table.is_declared_categorical(name):
        return bool(nearly_unique and distinct > MAX_CATEGORIES)
    if distinct > MAX_CATEGORIES:  # of which some may be spellings of one value
        return distinct > 4 * MAX_CATEGORIES or features.count_values(words) > MAX_CATEGORIES
    return bool(nearly_unique and distinct > FEWEST_IDS)


def _judge(table: Table, name: str) -> tuple[str | None, bool]:
    """Return why a column is no feature, or None if it is one, and whether it groups the rows."""
    if name in table.problems:
        return None, False
    column = table[name]
    if pd.isna(column[0]) and pd.isna(column).all():
        return (None if "" in table.problems else EMPTY), False
    if not table.is_declared_categorical(name) and _holds_dates(table, name):
        return DATES, False
    identified = identifies(table, name)
    if not identified and not _is_free_text(table, name):
        return None, False
    reason = ID if identified else TEXT
    if table.count_distinct(name) == pd.notna(column).sum():
        return reason, False
    coded = not identified and all(map(CODE.fullmatch, sample_of(column)))
    groups = identified is Identifies.GROUPS or coded or share_of_columns_alike(table, name) > 0
    return reason, groups


def _is_plain_count(table: Table, name: str) -> bool:
    return not is_named_like_an_id(name) and identifies(table, name) is Identifies.ROWS


def features_and_groups(
    train: Table, roles: Roles, settled: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the features and the grouping columns, and note what is left out.

    The columns `settled` are features whatever they look like.
    """
    judged = {name: _judge(train, name) for name in roles.candidates if name not in settled}
    left_out = {name: reason for name, (reason, _) in judged.items() if reason}
    if len(left_out) == len(roles.candidates):
        # With nothing else to learn from, a count that is not named like an id is the x of a curve.
        left_out = {name: why for name, why in left_out.items() if not _is_plain_count(train, name)}
        judged = {name: judged[name] for name in left_out}
    used = [name for name in roles.candidates if name not in left_out]
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    if not used:
        reasons = "; ".join(f"{why}: {train.label(*names)}" for why, names in by_reason.items())
        raise InputError(
            f"No column of {train.source} is left as a feature ({reasons}). To use them as they "
            "are, pass " + train.option_for("keep", *left_out) + ".",
            argument="keep",
        )
    for reason, names in by_reason.items():
        note = f"left out as {reason}: column(s) {train.label(*names)}"
        if reason != EMPTY:
            note += " (" + train.option_for("keep", names[0]) + " would use it)"
        train.notes.append(note)
    groups = roles.groups
    if groups is None:
        # A patient's rows belong together even if the id is dropped, or is the frame's index.
        unused = [name for name in train.names if name in (*roles.dropped, ROW_NAMES)]
        judged |= {n: _judge(train, n) for n in unused if n not in (*used, *roles.targets)}
        if index := train.saved_index:
            judged |= {name: _judge(index, name) for name in index.names if name not in train.frame}
        groups = [name for name, (_, repeats) in judged.items() if repeats]
    if groups:
        train.notes.append(
            f"column(s) {train.label(*groups)} group the rows: those with one value "
            "stay on one side of a split"
        )
    return used, groups
