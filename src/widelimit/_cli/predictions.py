"""The file of predictions, each made at a step that other rows chose."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from widelimit import _output
from widelimit._cli.prepared import Samples
from widelimit._descriptions.dataset import Dataset, encoding_of, held_out_rows
from widelimit._errors import InputError
from widelimit._results.choosing import best_choice
from widelimit._results.curve import Curve
from widelimit._types import Array

HELP = "a CSV of the mean predictions, at the step that held-out rows choose"


def check_predictable(args: argparse.Namespace, samples: Samples) -> None:
    if args.predictions and not (samples.rows or samples.unlabelled):
        raise InputError(
            "--predictions needs test rows from a file. Give a file, with --test or a "
            "--test-fraction above 0."
        )


def best_place(curve: Curve) -> int:
    """Return the index of the step for new rows: the best, or the last if no row was held out."""
    return int(curve.steps.argmax() if curve.test_loss is None else curve.test_loss.argmin())


def rate_for_all_rows(args: argparse.Namespace, samples: Samples, curve: Curve) -> float | None:
    """Return the rate of full-batch descent on all the labelled rows, for the same steps.

    The summed loss grows with the rows, so a default rate falls in proportion, to stay stable.
    """
    assert samples.unlabelled
    if args.lr is None and args.reduction == "sum":
        return float(curve.lr * samples.data.n / samples.unlabelled.data.n)
    return curve.lr


def on_test_rows(
    samples: Samples, curve: Curve, outputs_at: Callable[[int, int], Array]
) -> list[Array]:
    """Return each fold's outputs, with each half of its rows at the step that the other chose.

    `outputs_at` takes the index of a fold and that of a step.
    """
    found = []
    for index, places in enumerate(best_choice([curve]).place.tolist()):
        outputs = {place: outputs_at(index, place) for place in set(places)}
        in_first = held_out_rows(samples.folds[index]).halves() > 0
        found.append(np.where(in_first, outputs[places[0]].T, outputs[places[1]].T).T)
    return found


def write(path: str, samples: Samples, outputs: dict[str, Sequence[Array]]) -> None:
    """A row for each test sample, in the file's order, from each network's outputs on each fold."""
    layout = encoding_of(samples.data).layout
    several = (
        layout.targets
        if layout and samples.data.classes is None and len(layout.targets) > 1
        else ()
    )

    def named_columns(heading: str, by_fold: Iterable[Array]) -> dict[str, Any]:
        values = np.concatenate(list(by_fold))
        names = [f"{heading} {name}" for name in several] or [heading]
        return dict(zip(names, values.reshape(len(values), -1).T, strict=True))

    if samples.unlabelled:
        folds, columns = [samples.unlabelled.data], {"row": samples.unlabelled.rows}
    else:
        folds, columns = list(samples.folds), {"row": np.concatenate(samples.rows)}
        actual = (fold.decode(fold.y_test) for fold in samples.in_own_units or folds)
        columns |= named_columns("actual", actual)
    for name, by_fold in outputs.items():
        heading = f"predicted by {name}" if len(outputs) > 1 else "predicted"
        columns |= named_columns(heading, map(Dataset.decode, folds, by_fold))
    _output.write_csv(path, sorted(_output.rows_of(columns), key=lambda row: row["row"]))
