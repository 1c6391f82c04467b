"""Preparing each column alike in the training table and the test table, and finding its faults."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from widelimit._tables import amounts, features, gaps, matching
from widelimit._tables.cells import as_text
from widelimit._tables.choices import Choices
from widelimit._tables.faults import Faults
from widelimit._tables.identifiers import is_named_like_an_id
from widelimit._tables.roles import Roles
from widelimit._tables.sentinels import refuse_sentinels, sentinels_of
from widelimit._tables.spellings import match_spellings, merge_spellings
from widelimit._tables.table import Table
from widelimit._tables.targets import choose_task, drop_final_dots

MOST_NAMELESS = 60  # more nameless columns are pixels or counts, in which far values are usual


class Columns:
    """The columns of a training table and its test table, which the methods change in place.

    Attributes:
        faults: What is wrong with them. No method raises that, so that all of it is found.
        units: For each column of amounts, its unit and its decimal mark.
        as_written: The features whose categories are text.
    """

    def __init__(self, tables: Sequence[Table], roles: Roles, choices: Choices) -> None:
        self._tables, self._train = tables, tables[0]
        self._roles, self._choices = roles, choices
        self._categorical = {
            *roles.categorical,
            *filter(tables[0].is_declared_categorical, tables[0].names),
        }
        self.faults = Faults(self._train)
        self.units: dict[str, tuple[str, str]] = {}
        self.as_written: list[str] = []

    def _having(self, name: str) -> list[Table]:
        return [table for table in self._tables if name in table.frame]

    def settled(self) -> set[str]:
        """Return the columns that are features whatever they look like, unless they are faulty."""
        roles = self._roles
        return {*roles.kept, *roles.categorical, *self.units, *self.faults.columns}

    def _may_hold_amounts(self, name: str) -> bool:
        if not features.is_text_column(self._train, name):
            return False
        task = self._choices.task
        if name not in self._roles.targets:
            return name not in self._categorical and not is_named_like_an_id(name)
        if task == "auto":
            return name not in self._categorical and len(self._train[name].categories) > 2
        return task == "regression"

    def read_amounts(self) -> None:
        """Turn the columns of money, percentages and measures into numbers."""
        train, choices, targets = self._train, self._choices, self._roles.targets
        for name in filter(self._may_hold_amounts, [*self._roles.candidates, *targets]):
            unit = amounts.unit_of(train, name, name in targets and choices.task == "regression")
            if unit is None:
                continue
            with self.faults.gathered(name):
                mark = choices.decimal or amounts.decimal_mark_of(train, name, unit)
                for table in self._having(name):
                    amounts.read_amounts(table, name, unit, mark, choices.na_values)
                self.units[name] = unit, mark
                if unit:
                    train.notes.append(f"column {train.label(name)} read as numbers, in {unit}")
        for table in self._tables if self.units else ():
            matching.mask_numbers(table, choices.na_values)

    def _spell_alike(self, name: str) -> None:
        if name not in self._roles.kept:
            merge_spellings(self._train, name)
            for test in self._having(name)[1:]:
                match_spellings(test, name, self._train[name].categories)

    def _check_numbers(self, name: str) -> None:
        for table in self._having(name):
            features.numbers(table, name)

    def prepare_targets(self) -> bool:
        """Check the targets, and return whether they are classes."""
        train, targets, task = self._train, self._roles.targets, self._choices.task
        for name in targets:
            with self.faults.gathered(name):
                features.check_usable(train, name)
        if task == "auto" and targets[0] in self.units:
            task = "regression"
        if self.faults.columns.isdisjoint(targets):
            with self.faults.gathered(targets[0]):
                task = choose_task(train, targets, task)
        if not self.faults.columns.isdisjoint(targets):
            return False
        if task == "regression":
            for name in targets:
                with self.faults.gathered(name):
                    self._check_numbers(name)
        elif len(targets) == 1:
            name = targets[0]
            if features.keep_as_written(self._tables, name, False, self._choices.na_values):
                for test in self._having(name)[1:]:
                    drop_final_dots(train, test, name)
                self._spell_alike(name)
        return task == "classification"

    def _categories(self, name: str) -> tuple[str, ...]:
        train, missing, kept = self._train, self._choices.missing, name in self._roles.kept
        if name not in self._categorical and not kept:
            drop, one_hot = (train.option_for(each, name) for each in ("drop", "categorical"))
            features.check_really_text(train, name, "pass " + drop + " or " + one_hot)
        if features.keep_as_written(self._tables, name, True, self._choices.na_values):
            self.as_written.append(name)
            self._spell_alike(name)
        found = tuple(sorted(as_text(train[name]).categories))
        has_gaps = missing and pd.isna(train[name]).any()
        if has_gaps and (
            missing == "category" or (not kept and gaps.mean_none(train, name, found))
        ):
            found = (*found, features.GAP)
            train.notes.append(f"gaps in column {train.label(name)} kept as a category")
        train.notes.append(f"column {train.label(name)} one-hot encoded into {len(found)}")
        return found

    def prepare_features(self, used: Sequence[str]) -> dict[str, tuple[str, ...] | None]:
        """Check the features, and return each one's categories, or None if it is numeric."""
        known: dict[str, tuple[str, ...] | None] = dict.fromkeys(used)
        for name in used:
            if name in self.faults.columns:
                continue
            with self.faults.gathered(name):
                features.check_usable(self._train, name)
                if name in self._categorical or features.is_text_column(self._train, name):
                    known[name] = self._categories(name)
                else:
                    self._check_numbers(name)
        return known

    def check_for_codes(self, numeric: Sequence[str], is_classification: bool) -> None:
        """Look in the targets and these features for numbers that may mean a missing value."""
        train, targets = self._train, self._roles.targets
        names = list(numeric) if train.has_names or len(numeric) <= MOST_NAMELESS else []
        declared = self._choices.task == "classification" or targets[0] in self._categorical
        if not (is_classification and declared):
            names += targets
        codes = {}
        for name in names:
            parts = [table[name] for table in self._having(name)]
            if name not in self._roles.kept and all(isinstance(p, np.ndarray) for p in parts):
                column = np.concatenate(parts) if len(parts) > 1 else parts[0]
                codes[name] = sentinels_of(column, name in targets)
        for table in self._tables:
            own = {
                name: [code for code in found if (table[name] == code).any()]
                for name, found in codes.items()
                if name in table.frame
            }
            with self.faults.gathered():
                refuse_sentinels(table, own)
