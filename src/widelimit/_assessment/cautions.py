"""Reasons why a test score may mislead: leaks and unequal classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._assessment import leaks
from widelimit._descriptions.dataset import Dataset, encoding_of, rows_in_shared_groups
from widelimit._tables.labels import class_indices
from widelimit._wording import named

DOMINANT_SHARE = 0.8  # classes are imbalanced if the commonest has at least this share of the rows,
RARE_RATIO = 0.1  # or if the rarest has fewer rows than this times the commonest's


def _imbalance(data: Dataset) -> list[str]:
    """Return a caution if the classes are so imbalanced that the error rate misleads."""
    if data.classes is None:
        return []
    counts = np.bincount(class_indices(data.y), minlength=len(data.classes))
    (rare, common), names = counts.argsort()[[0, -1]], data.classes.tolist()
    if counts[common] < DOMINANT_SHARE * data.n and counts[rare] >= RARE_RATIO * counts[common]:
        return []
    shares = 100 * counts / data.n
    return [
        f"The classes are so unequal that the error rate misleads: class {names[common]!r} has "
        f"{shares[common]:.3g}% of the rows, and missing all of class {names[rare]!r} would cost "
        f"only {shares[rare]:.2g}%. Look at each class's own errors, in "
        + named("predictions", spelt="the predictions")
        + "."
    ]


def cautions(folds: Sequence[Dataset]) -> list[str]:
    """Return a sentence or two for each cause. All but repeated rows are judged on one fold."""
    data = folds[0]
    found, layout = [], encoding_of(data).layout
    if data.y_test is not None and (count := sum(map(leaks.repeated_test_rows, folds))):
        tested = sum(len(fold.y_test) for fold in folds if fold.y_test is not None)
        found.append(
            f"{count} of the {tested} test rows duplicate a training row's features, so "
            "the test scores partly measure memory. Remove the repeats, unless new rows will "
            "repeat too."
        )
    if count := rows_in_shared_groups(data):
        columns = f", by column(s) {', '.join(map(repr, layout.groups))}" if layout else ""
        found.append(
            f"{count} test rows are of groups that training has too{columns}, so the test scores "
            "partly measure memory. Remove them, unless new rows will be of known groups too."
        )
    if names := leaks.telltale_features(data):
        which = (
            f"Column {names[0]!r} alone gives"
            if len(names) == 1
            else f"{len(names)} columns each give"
        )
        advice = f"leave out column(s) {', '.join(names[:5])}, counting from 0"
        if layout:
            given = [layout.names.index(n) + 1 if f"{n} (2)" in layout.names else n for n in names]
            advice = "pass " + named("drop", given[0] if len(given) == 1 else given[:5])
        found.append(
            f"{which} the target away. If that would not be known in advance, it is a leak: "
            + advice
            + "."
        )
    return found + _imbalance(data)
