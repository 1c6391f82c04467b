"""The options that settle how a table is read and encoded."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._wording import named

TASKS = ("auto", "classification", "regression")
MISSING = ("drop", "mean", "category")
LABEL_ORDERS = ("index", "written")
SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


class Choices(NamedTuple):
    """The checked options of `Dataset.from_file`, whose docstring describes them."""

    target: tuple[str, ...] = ()
    task: str = "auto"
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: tuple[str, ...] | None = None
    total_row: bool | None = None
    missing: str | None = None
    na_values: tuple[str, ...] | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    labels: str | None = None
    label_order: str | None = None
    test: str | None = None
    test_sheet: str | None = None
    test_labels: str | None = None


def _texts(value: Any, name: str) -> tuple[str, ...]:
    """Return one value, or an iterable of them, as a tuple of strings."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(value) if several else [value]
    if hasattr(value, "iloc"):
        raise InputError(named(name) + " takes names, not a column's values. Put it in the frame.")
    return tuple(map(str, values))


def path_of(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(named(name) + f" must be a file's path, not {type(value).__name__}.")
    return os.fsdecode(value)


def _separator(value: Any, name: str) -> str:
    separator = SEPARATORS.get(str(value).lower(), str(value))
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(named(name) + f" must be one character, 'tab' or 'space', not {value!r}.")
    return separator


def _yes_or_no(value: Any, name: str) -> bool:
    return value == "yes" if value in ("yes", "no") else _checks.flag(value, name)


def checked_choices(**given: Any) -> Choices:
    """Check the given options and return them as `Choices`. One that is None keeps its default."""
    checks: dict[str, Any] = {
        "task": lambda value, name: _checks.choice(value, name, TASKS),
        "missing": lambda value, name: _checks.choice(value, name, MISSING),
        "decimal": lambda value, name: _checks.choice(value, name, (".", ",")),
        "separator": _separator,
        "label_order": lambda value, name: _checks.choice(value, name, LABEL_ORDERS),
        **dict.fromkeys(("header", "total_row"), _yes_or_no),
        **dict.fromkeys(("target", "drop", "categorical", "keep", "group", "na_values"), _texts),
        **dict.fromkeys(
            ("encoding", "sheet", "test_sheet"), lambda v, name: _checks.instance(v, name, str)
        ),
        **dict.fromkeys(("labels", "test", "test_labels"), path_of),
    }
    return Choices(
        **{name: checks[name](value, name) for name, value in given.items() if value is not None}
    )
