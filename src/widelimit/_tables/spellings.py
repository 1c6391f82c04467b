"""Making one value of the spellings that differ only in letter case, width or spacing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from widelimit._tables.cells import as_text, text_from_codes
from widelimit._tables.table import Table, name_key


def _replace(table: Table, name: str, words: list[str]) -> None:
    """Put these words in place of a column's distinct values."""
    table[name] = text_from_codes([*words, None], as_text(table[name]).codes)


def merge_spellings(table: Table, name: str) -> None:
    """Give each value of a text column its commonest spelling."""
    column = table[name]
    words = column.categories.tolist()
    keys = list(map(name_key, words))
    if len(set(keys)) == len(keys):
        return
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(words))
    usual: dict[str, str] = {}
    for _, word, key in sorted(zip(-counts, words, keys, strict=True)):
        usual.setdefault(key, word)
    merged = [usual[key] for key in keys]
    rare, common = next(pair for pair in zip(words, merged, strict=True) if pair[0] != pair[1])
    table.notes.append(
        f"in column {table.label(name)}, spellings such as {rare!r} and {common!r} are one value ("
        + table.option_for("keep", name)
        + " tells them apart)"
    )
    _replace(table, name, merged)


def match_spellings(table: Table, name: str, known: Iterable[str]) -> None:
    """Spell a column of test rows or new rows as the `known` values of training are spelt.

    A code that has lost its leading zeros gets them back, if only one known code fits.
    """
    by_key = {name_key(word): word for word in known}
    padded: dict[str, list[str]] = {}
    for word in filter(str.isdecimal, by_key.values()):
        padded.setdefault(word.lstrip("0") or "0", []).append(word)
    by_key = {bare: words[0] for bare, words in padded.items() if len(words) == 1} | by_key
    words = as_text(table[name]).categories.tolist()
    if (matched := [by_key.get(name_key(word), word) for word in words]) != words:
        _replace(table, name, matched)
