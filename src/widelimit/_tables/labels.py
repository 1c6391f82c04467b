"""Deciding whether labels are classes or regression targets, and encoding them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._types import Array
from widelimit._wording import named

MAX_INTEGER_CLASSES = 20  # with more distinct integer labels, the user must say what the task is
LARGEST_TARGET = 1e100  # a regression target of greater magnitude could overflow the loss
LONE_SHARE = 0.2  # whole numbers are amounts if this share of their distinct values occur only once
WHOLE_AMOUNTS = "the target's whole numbers repeat too little to be classes, so they are amounts"


def as_labels(value: Any, name: str, count: int) -> Array:
    """Return an array with one label, or one row of targets, for each of `count` samples.

    They must be all numbers or all text, with none missing.
    """
    labels = _checks.any_array(value, name)
    # NumPy would turn the NaN in a list of strings into the class "nan".
    if labels.dtype.kind == "T" or isinstance(value, list | tuple):
        labels = np.array(value, object)
    if labels.ndim not in (1, 2) or len(labels) != count or labels.size == 0:
        raise InputError(
            named(name)
            + f" must have one entry for each of the {count} rows of its features, in shape "
            f"({count},) or ({count}, outputs), not {labels.shape}."
        )
    if labels.dtype == object:
        is_text = np.array([isinstance(label, str) for label in labels.flat])
        for place, label in enumerate(labels.flat):
            is_number = isinstance(label, numbers.Real | np.bool_) and label == label
            if not (is_text[place] or (is_number and not is_text.any())):
                raise InputError(
                    named(name)
                    + f" has {label!r} at row {place * count // labels.size} (counting from 0). "
                    "Labels must be all numbers or all text, with none missing."
                )
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufUS":
        raise InputError(named(name) + f" must hold real numbers or text, not {labels.dtype}.")
    return _checks.finite(labels, name) if labels.dtype.kind == "f" else labels


def are_amounts(values: Array) -> bool:
    """Return whether whole numbers, with too many values to be plainly classes, are plainly not.

    Classes have several rows each, or at least are numbered without gaps from 0 or 1.
    """
    distinct, counts = np.unique(values, return_counts=True)
    numbered = distinct[0] in (0, 1) and len(distinct) >= 0.9 * distinct[-1]
    return not numbered and bool(np.mean(counts == 1) >= LONE_SHARE)


def look_like_classes(y: Array) -> bool:
    """Return whether amounts could well be classes.

    One column could if it repeats whole numbers that are few, or are counted from 0 or 1. Several
    could if they hold only 0 and 1, or a probability for each class.
    """
    if y.size > len(y):
        probabilities = y.min() >= 0 and np.allclose(y.sum(axis=1), 1, rtol=0, atol=1e-5)
        return bool(probabilities or ((y == 0) | (y == 1)).all())
    if (y[:100] % 1).any() or (y % 1).any():  # most amounts show a fraction at once
        return False
    count = len(np.unique(y))
    counted = y.min() in (0, 1) and count == y.max() - y.min() + 1
    return bool(1 < count <= len(y) / 2 and (counted or count <= MAX_INTEGER_CLASSES))


def infer_task(labels: Array) -> str:
    """Return "classification" or "regression", or raise if integer labels could mean either."""
    single = labels.size == len(labels)
    if labels.dtype.kind == "f":
        values = np.unique(labels).tolist() if single else None
        return "classification" if values in ([0, 1], [-1, 1]) else "regression"
    if labels.dtype.kind in "iu" and not (single and len(np.unique(labels)) <= MAX_INTEGER_CLASSES):
        if single and are_amounts(labels):
            return "regression"
        raise InputError(
            named("y")
            + f" holds integers, with {len(np.unique(labels))} values in shape {labels.shape}, "
            "which could be classes or amounts. Pass "
            + named("task", "classification")
            + " or "
            + named("task", "regression")
            + "."
        )
    return "classification"


def find_classes(labels: Array) -> Array:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise InputError(
            named("y")
            + f" has the single class {classes[0].item()!r}. Classification needs at least "
            "two; for amounts, pass " + named("task", "regression") + "."
        )
    return _checks.read_only(classes)


def encode(labels: Array, classes: Array | None, name: str) -> Array:
    """Return the training targets for these labels.

    They are ±1 for two classes, one-hot rows minus 1/K for K classes, and the labels themselves if
    `classes` is None.
    """
    if classes is None:
        amounts = _checks.finite(_checks.real_array(labels, name).copy(), name)
        if np.abs(amounts).max() > LARGEST_TARGET:
            raise InputError(
                named(name)
                + f" reaches {np.abs(amounts).max():.3g}, so its loss would overflow. Rescale it."
            )
        return amounts
    if labels.size != len(labels):
        raise InputError(
            named(name)
            + f" must have one class for each row, not shape {labels.shape}. Turn one-hot "
            "rows into classes with argmax, or pass " + named("task", "regression") + "."
        )
    places = {label: place for place, label in enumerate(classes.tolist())}
    given = labels.ravel().tolist()
    indices = np.array([places.get(label, -1) for label in given])
    if indices.min() < 0:
        row = int(indices.argmin())
        raise InputError(
            named(name)
            + f" has the class {given[row]!r} at row {row} (counting from 0), which the "
            f"training labels lack: they have {classes.tolist()[:20]}. Correct or drop that "
            "row."
        )
    return from_indices(indices, len(classes))


def from_indices(indices: Array, classes: int) -> Array:
    """Return the training targets, as in `encode`, for class indices from 0 to `classes` − 1."""
    if classes == 2:
        return np.where(indices, 1.0, -1.0)
    remedy = "Pass " + named("task", "regression") + " for amounts"
    ledger().require(9 * len(indices) * classes, f"Encoding {classes} classes", remedy)
    result: Array = (indices[:, None] == np.arange(classes)) - 1 / classes
    return result


def class_indices(outputs: Array) -> Array:
    """Return the index of the class that each row of targets or outputs stands for."""
    result: Array = (outputs > 0).astype(np.intp) if outputs.ndim == 1 else outputs.argmax(axis=1)
    return result
