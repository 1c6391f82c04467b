"""Deciding which columns are targets, which are features, and which group the rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from widelimit._errors import InputError
from widelimit._tables import features
from widelimit._tables.cells import sample_of, whole_numbers
from widelimit._tables.choices import Choices
from widelimit._tables.faults import Faults
from widelimit._tables.groups import has_repeats
from widelimit._tables.identifiers import (
    CODE,
    FEWEST_IDS,
    NEARLY_ALL,
    Identifies,
    identifies,
    is_named_for_individuals,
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


class Verdict(NamedTuple):
    """What a column's name and values say of it.

    Attributes:
        reason: Why it is no feature, or None if it is one.
        groups: Whether rows with one value belong together.
    """

    reason: str | None = None
    groups: bool = False


def _is_numbered_afresh(tables: Sequence[Table], name: str) -> bool:
    """Return whether each table counts its own rows from the same start."""
    columns = [holder[name] for table in tables if (holder := table.holder_of(name))]
    return not is_named_for_individuals(name) and all(
        isinstance(column, np.ndarray)
        and column[0] == columns[0][0]
        and (np.diff(column) == 1).all()
        for column in columns
    )


def _judge(table: Table, name: str, tests: Sequence[Table]) -> Verdict:
    """Judge a training column. An id groups the rows if it repeats, there or in `tests`."""
    if name in table.problems:
        return Verdict()
    column = table[name]
    if pd.isna(column[0]) and pd.isna(column).all():
        return Verdict(None if "" in table.problems else EMPTY)
    if not table.is_declared_categorical(name) and _holds_dates(table, name):
        return Verdict(DATES)
    identified = identifies(table, name)
    if identified is Identifies.TRAIT:
        return Verdict(groups=True)
    if not identified and not _is_free_text(table, name):
        return Verdict()
    reason = ID if identified else TEXT
    coded = not identified and all(map(CODE.fullmatch, sample_of(column)))
    of_individuals = identified is Identifies.GROUPS or coded
    if table.count_distinct(name) < pd.notna(column).sum():
        return Verdict(reason, of_individuals or share_of_columns_alike(table, name) > 0)
    if not (tests and of_individuals) or _is_numbered_afresh([table, *tests], name):
        return Verdict(reason)
    return Verdict(reason, has_repeats([table, *tests], name))


def _default_groups(
    train: Table, tests: Sequence[Table], roles: Roles, judged: dict[str, Verdict]
) -> list[str]:
    """Return the columns that group the rows, given the verdicts on the undecided candidates."""
    # A patient's rows belong together even if the id is dropped or kept, or is the frame's index.
    decided = {*roles.dropped, *roles.kept, *roles.categorical, ROW_NAMES} - {*roles.targets}
    judged = judged | {name: _judge(train, name, tests) for name in train.names if name in decided}
    if index := train.saved_index:
        judged |= {n: _judge(index, n, tests) for n in index.names if n not in train.frame}
    ids = [name for name, verdict in judged.items() if verdict.groups and verdict.reason]
    traits = [name for name, verdict in judged.items() if verdict.groups and name in train.frame]
    # Strangers may share a trait, so several of those would chain all the groups together.
    return ids or sorted(traits, key=train.count_distinct)[-1:]


def _is_plain_count(table: Table, name: str) -> bool:
    return not is_named_like_an_id(name) and identifies(table, name) is Identifies.ROWS


def features_and_groups(
    tables: Sequence[Table], roles: Roles, settled: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the features and the grouping columns, and note what is left out.

    The columns `settled` are features whatever they look like.
    """
    train, tests = tables[0], [test for test in tables[1:] if roles.targets[0] in test.frame]
    judged = {name: _judge(train, name, tests) for name in roles.candidates if name not in settled}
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
    groups = _default_groups(train, tests, roles, judged) if roles.groups is None else roles.groups
    if groups:
        train.notes.append(
            f"column(s) {train.label(*groups)} group the rows: those with one value "
            "stay on one side of a split"
        )
    return used, groups
