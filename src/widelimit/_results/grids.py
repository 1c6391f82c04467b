"""The settings of a search's candidates, each a table of values by name, seen as a grid."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from widelimit._results.curve import json_ready

Settings = Mapping[str, Any]  # whose values are the user's own
ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def varying_in(tables: Sequence[Settings]) -> list[str]:
    """The names of the settings in which the candidates differ."""
    firsts: dict[str, object] = {}
    for table in tables:
        firsts = dict(table) | firsts
    names = dict.fromkeys(name for table in tables for name in table)
    return [
        name
        for name in names
        if any(not _same(table[name], firsts[name]) for table in tables if name in table)
    ]


def _same(one: object, other: object) -> bool:
    return (
        one is other or (one == other) is True or (np.isscalar(one) and bool(np.all(one == other)))
    )


def plain_value(value: object) -> object:
    """A setting as JSON can hold it, alike in any process. Classes and functions become names."""
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if value is None or isinstance(value, str | int | float | np.generic):
        return json_ready(value)
    if isinstance(value, set | frozenset):
        return sorted(map(plain_value, value), key=repr)
    return getattr(value, "__name__", None) or ADDRESS.sub("", repr(value))


def plain_settings(tables: Sequence[Settings]) -> list[dict[str, object]]:
    """The tables as plain data. One that reads like an earlier one gets a number, under "#"."""
    plain = [{name: plain_value(value) for name, value in each.items()} for each in tables]
    return [
        each | {"#": twins + 1} if (twins := plain[:place].count(each)) else each
        for place, each in enumerate(plain)
    ]


def named_apart(ours: Mapping[str, object], users: Collection[str]) -> dict[str, Any]:
    """Return our columns, with an underscore after any name that the user has taken."""
    found = {}
    for name, value in ours.items():
        free = name
        while free in users:
            free += "_"
        found[free] = value
    return found


def label_of(table: Settings, names: Sequence[str]) -> str:
    return ", ".join(f"{name}={table[name]}" for name in names if name in table)


def line_through(tables: Sequence[Settings], centre: Settings, name: str) -> list[int]:
    """Return the indices of the candidates that differ from `centre` at most in this setting.

    They are sorted by its value. Of candidates with the same value, only the first is listed.
    """
    places: dict[Any, int] = {}
    for place, table in enumerate(tables):
        if table.keys() == centre.keys() and set(varying_in([centre, table])) <= {name}:
            places.setdefault(table[name], place)
    return [places[value] for value in sorted(places, key=np.max)]
